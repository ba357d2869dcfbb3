# Codex, on Debian's Node.js. Give it a project with `define --project DIR`: it works on a copy that you review.
# The API key stays on the host: litterbox secret set NAME OPENAI_API_KEY --host api.openai.com
# Then, in the box: printenv OPENAI_API_KEY | codex login --with-api-key
version: 1
template: codex

setup: ["npm install --global @openai/codex"]   # once per home; asks for your registry
network:
  mode: ask   # a connection to any other host waits for your answer
  allow: ["api.openai.com:443"]
