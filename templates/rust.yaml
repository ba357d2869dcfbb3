# The base, with Debian's rustc, cargo, clippy, rustfmt and a C compiler.
version: 1
template: rust

# packages: [libssl-dev, gdb]
# setup: ["git config --global pull.rebase true"]   # once per home
