# The base, with Debian's Go and a C compiler. `go install` installs in ~/.local/bin.
version: 1
template: go

# packages: [gopls, delve]
# setup: ["go env -w GOFLAGS=-trimpath"]   # once per home
