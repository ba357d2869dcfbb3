# Codex, on Debian's Node.js. Give it a project with `define --project DIR`: it works on a copy that you review.
# The API key stays on the host, and serves only for reading and inference:
# litterbox secret set NAME OPENAI_API_KEY --host api.openai.com --writes deny --allow-write 'POST /v1/responses' --allow-write 'WEBSOCKET /v1/responses' --allow-write 'POST /v1/responses/compact'
version: 1
template: codex

setup:   # once per home
  - npm install --global @openai/codex   # asks for your registry
  - |
    mkdir -p ~/.codex
    test -e ~/.codex/config.toml || cat >~/.codex/config.toml <<END
    # The box is the sandbox. Codex's own cannot start in a box that shares its project.
    sandbox_mode = "danger-full-access"
    # Each of these would raise prompts for more hosts.
    check_for_update_on_startup = false
    analytics.enabled = false
    features.plugins = false
    features.api_key_model_discovery = false
    # Its daemon would keep the box from stopping.
    features.daemon_auto_start = false
    END
on_start:   # Codex takes its key from a login, not from the variable
  - test -z "$OPENAI_API_KEY" || printenv OPENAI_API_KEY | codex login --with-api-key
network:
  mode: ask   # a connection to any other host waits for your answer
  allow: ["api.openai.com:443"]
  # deny: [raw.githubusercontent.com]   # Codex asks it for announcements at each start, and works without them
