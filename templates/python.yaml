# The base, with Debian's Python, pip, venv, pipx and a C compiler.
version: 1
template: python

# packages: [libpq-dev]
# setup: ["pipx install ruff"]   # once per home
