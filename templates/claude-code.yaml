# Claude Code, on Debian's Node.js. Give it a project with `define --project DIR`: it works on a copy that you review.
# The API key stays on the host, and serves only for reading and inference:
# litterbox secret set NAME ANTHROPIC_API_KEY --host api.anthropic.com --header x-api-key --writes deny --allow-write 'POST /v1/messages' --allow-write 'POST /v1/messages/count_tokens'
version: 1
template: claude-code

setup: ["npm install --global @anthropic-ai/claude-code"]   # once per home; asks for your registry
env:   # without these it raises prompts for more hosts
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
network:
  mode: ask   # a connection to any other host waits for your answer
  allow: ["api.anthropic.com:443", "platform.claude.com:443"]   # the first start ends unless both answer
