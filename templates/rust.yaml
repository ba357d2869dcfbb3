# The base, with Debian's rustc, cargo, clippy, rustfmt and a C compiler.
version: 1
template: rust

# packages: [gdb]
# setup: ["cargo install just"]   # once per home
