# A check of the machine, a build, and a push that is denied and then allowed.
# shellcheck shell=bash

check "doctor passes" litterbox doctor

write_file app/Containerfile <<'END'
FROM localhost/busybox
RUN wget -q -O /fetched http://www.example.test/
END
define_box 'containerfile: ~/app/Containerfile'
check "a Containerfile builds, with a network" litterbox build box
check "the box has what the build fetched" prints hello in_box 'cat /fetched'
litterbox delete box --yes --home

as_git() {
    runuser -u git -- env --chdir=/home/git "$@"
}

commits_on_server() {
    as_git git -C repo.git log --all --format=%s
}

define_box 'image: localhost/debian'
attach_key
as_git sh -c 'rm -rf repo.git && git init -q --bare -b main repo.git && mkdir -p .ssh'
litterbox keys print work | as_git tee .ssh/authorized_keys
echo "git.example.test $(</etc/ssh/ssh_host_ed25519_key.pub)" | write_file .ssh/known_hosts
in_box 'cd && git init -q -b main && git -c user.name=A -c user.email=a@example.test commit -q --allow-empty -m first'
push='cd && git push git@git.example.test:repo.git main'

ask "$push"
check "the request names the server and the branch" request_has 'tostring | test("git.example.test") and test("main")'
check "a denied push fails" deny
check "the server has no commit" prints '' commits_on_server

ask "$push"
check "an allowed push succeeds" approve
check "the server has the commit" prints first commits_on_server
