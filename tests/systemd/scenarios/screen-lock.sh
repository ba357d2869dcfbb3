# With `lock_with_screen`, a key locks when the desktop tells logind that the screen has.
# shellcheck shell=bash

set_locked_hint() {
    as_alice busctl call org.freedesktop.login1 /org/freedesktop/login1/session/self \
        org.freedesktop.login1.Session SetLockedHint b "$1"
}

# The keeper gets time to lock the key wrongly.
key_stays_unlocked() {
    sleep 5
    request_has '.locked_key == null'
}

define_box 'image: localhost/debian'
attach_key
unlock_key
set_locked_hint true
ask_for_signature
check "by default the key stays unlocked" key_stays_unlocked
deny
set_locked_hint false

printf '%s\n' 'version: 1' 'lock_with_screen: true' | write_file .config/litterbox/config.yaml
ask_for_signature
check "the setting alone does not lock it" key_stays_unlocked
deny

set_locked_hint true
ask_for_signature
check "with the setting, the key locks with the screen" eventually request_has '.locked_key == "work"'
set_locked_hint false
check "its passphrase unlocks it again" approve
