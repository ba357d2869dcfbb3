# The base, with Debian's Python, pip, venv and pipx.
version: 1
template: python

# packages: [build-essential, python3-dev]
# setup: ["pipx install ruff"]   # once per home
