# The user, alice, and her logins. A login is one ssh connection, which logind sees as a session.
# shellcheck shell=bash disable=SC2034

ALICE_HOME=/home/alice
RUNTIME_DIRECTORY=/run/user/1000
LOGIN_SOCKET=/run/login.sock

# Sets `session` to logind's id.
log_in() {
    ssh -f -N -M -S "$LOGIN_SOCKET" alice@localhost 3>&-
    session=$(as_alice printenv XDG_SESSION_ID)
}

log_out() {
    ssh -S "$LOGIN_SOCKET" -O exit alice@localhost
    eventually session_has_ended
}

# logind keeps a session as "closing" while it has processes.
session_has_ended() {
    [[ $(loginctl show-session "$session" --property=State --value 2>/dev/null) != @(active|online) ]]
}

# As logind's KillUserProcesses does. They would keep the session, and so the runtime directory.
kill_session_leftovers() {
    systemctl stop "session-$session.scope" || true
}

# Runs a command in the current login.
as_alice() {
    ssh -S "$LOGIN_SOCKET" -o ProxyCommand=false alice@localhost "${@@Q}" 3>&-
}

litterbox() {
    as_alice litterbox "$@"
}

# Writes standard input to a path in the home.
write_file() {
    # shellcheck disable=SC2016
    as_alice sh -c 'mkdir -p "$(dirname "$1")" && cat >"$1"' - "$1"
}

# Leaves only the images in Podman's store.
clear_account() {
    loginctl disable-linger alice
    systemctl stop user-1000.slice user-runtime-dir@1000.service
    systemctl kill --signal=KILL 'alice-*' || true
    eventually test ! -e "$RUNTIME_DIRECTORY"
    rm -rf "$LOGIN_SOCKET" "$ALICE_HOME"/{.config,.ssh,.local/*/litterbox}
    log_in
    as_alice podman rm --all --force --time 0
}
