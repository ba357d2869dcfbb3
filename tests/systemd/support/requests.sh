# A key, and what the box asks for with it.
# shellcheck shell=bash

PASSPHRASE='correct horse'
SIGN='cd && ssh-add -L >key.pub && echo text | ssh-keygen -Y sign -n test -f key.pub'

attach_key() {
    litterbox keys generate work --passphrase-stdin <<<"$PASSPHRASE"
    litterbox keys attach work box
}

# Starts a script in the box, and waits until it asks for something. Sets `asker` to the job and `request` to the id.
ask() {
    in_box "$1" 3>&- &
    asker=$!
    eventually read_request
}

ask_for_signature() {
    ask "$SIGN"
}

read_request() {
    request=$(litterbox pending --json | jq --exit-status --raw-output '.[0].id')
}

# Whether the waiting request meets a jq condition.
request_has() {
    litterbox pending --json | jq --exit-status ".[0] | . != null and ($1)"
}

allow_request() {
    litterbox approve "$request" --passphrase-stdin <<<"$PASSPHRASE"
}

# Fails unless the script that asked then succeeds.
approve() {
    allow_request && wait "$asker"
}

# Fails unless the script that asked then fails.
deny() {
    litterbox deny "$request" && ! wait "$asker"
}

unlock_key() {
    ask_for_signature
    approve
}
