# The base, with Debian's Node.js and npm. `npm install --global` installs in the home.
version: 1
template: node

# packages: [build-essential, python3]
# setup: ["npm install --global typescript"]   # once per home
