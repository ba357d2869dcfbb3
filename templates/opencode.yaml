# OpenCode, on Debian's Node.js. Give it a project with `define --project DIR`: it works on a copy that you review.
# The API key stays on the host, and serves only for reading and inference:
# litterbox secret set NAME OPENAI_API_KEY --host api.openai.com --writes deny --allow-write 'POST /v1/responses' --allow-write 'POST /v1/chat/completions'
version: 1
template: opencode

setup: ["npm install --global opencode-ai"]   # once per home; asks for your registry
env:   # without these it raises prompts at each start
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_AUTOUPDATE: "1"
network:
  mode: ask   # a connection to any other host waits for your answer
  allow: ["api.openai.com:443"]
