# Debian with git, ssh, curl, sudo, nano and man pages.
version: 1
template: base

# packages: [ripgrep]
# setup: ["mkdir -p ~/notes"]   # once per home
# env: { EDITOR: nano }
# sudo: false      # also stops every other way to gain privileges
# stop_after: 3m   # how long the box stays up after its last process ends
