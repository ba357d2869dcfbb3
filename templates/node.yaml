# The base, with Debian's Node.js, npm and a C++ compiler. `npm install --global` installs in the home.
version: 1
template: node

# packages: [postgresql-client]
# setup: ["npm install --global typescript"]   # once per home
