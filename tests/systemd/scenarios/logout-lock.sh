# A key locks when the user logs out, even though the box and the keeper stay.
# shellcheck shell=bash

loginctl enable-linger alice
define_box 'image: localhost/debian'
attach_key
unlock_key
ask_for_signature
check "the key stays unlocked during the login" request_has '.locked_key == null'
deny
instance=$(instances)

log_out
log_in
check "the box has outlasted the login" prints "$instance" instances
ask_for_signature
check "the key is locked after the logout" eventually request_has '.locked_key == "work"'
check "its passphrase unlocks it again" approve
