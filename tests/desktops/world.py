"""Litterbox in a session: two boxes, their keys, and a git server on the peer."""

import json
import os
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

from session import Session
from waiting import DEADLINE_SECONDS, wait_for

SERVER: str = "git.example.test"
PASSPHRASE: str = "catnip"
BOXES: tuple[str, str] = ("myproj", "installer")

# sshd can only log in to its own account, so it gets a passwd file that names that account `git`.
SERVE: str = """
echo "git:x:$(id -u):$(id -g)::$HOME/server:/bin/sh" >server/passwd
exec in-peer bwrap --dev-bind / / --ro-bind server/passwd /etc/passwd --die-with-parent \\
    /usr/sbin/sshd -D -e -f /dev/null -h ~/server/key -o ListenAddress=203.0.113.10 -o PidFile=none \\
    -o StrictModes=no -o AuthenticationMethods=publickey -o AuthorizedKeysFile=authorized
"""
PREPARE: str = f"""
git config --global user.name Tester
git config --global user.email tester@example.test
git config --global init.defaultBranch main
mkdir -p server .ssh
ssh-keygen -q -t ed25519 -N '' -f server/key
echo "{SERVER} $(cat server/key.pub)" >.ssh/known_hosts
litterbox keys generate work --no-passphrase >server/authorized
echo {PASSPHRASE} | litterbox keys generate personal --passphrase-stdin >>server/authorized
litterbox define myproj --image localhost/litterbox-base
litterbox define installer --image localhost/litterbox-base --network ask
litterbox net installer allow {SERVER}
for box in {" ".join(BOXES)}; do
    litterbox keys attach work $box
    litterbox enter $box -- true
done
"""


class Job:
    """A shell script that runs while its prompt is answered."""

    def __init__(self, command: list[str], session: Session) -> None:
        descriptor, name = tempfile.mkstemp(dir=session.home)
        self.transcript = Path(name)
        self.process = subprocess.Popen(
            command, env=session.env, cwd=session.home, stdin=subprocess.DEVNULL, stdout=descriptor, stderr=descriptor
        )
        os.close(descriptor)

    def output(self) -> str:
        return self.transcript.read_text(errors="replace")

    def is_running(self) -> bool:
        return self.process.poll() is None

    def succeeds(self, seconds: int = DEADLINE_SECONDS) -> str:
        assert self.process.wait(seconds) == 0, f"the command failed: {self.output()}"
        return self.output()

    def fails(self) -> str:
        assert self.process.wait(DEADLINE_SECONDS) != 0, f"the command succeeded: {self.output()}"
        return self.output()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def accepts_connections(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class World:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.jobs: list[Job] = []
        session.add_tool("xdg-open", 'echo "$1" >>~/opened')
        # A store's first container costs a copy of the image.
        self.on_host(PREPARE).succeeds(seconds=600)
        self.sshd = Job(["sh", "-ec", SERVE], session)
        wait_for("sshd", lambda: accepts_connections(SERVER, 22))

    def start(self, *command: str) -> Job:
        self.jobs.append(Job(list(command), self.session))
        return self.jobs[-1]

    def on_host(self, script: str) -> Job:
        return self.start("sh", "-ec", script)

    def in_box(self, script: str, box: str = "myproj") -> Job:
        return self.start("litterbox", "enter", box, "--", "bash", "-ec", script)

    def on_terminal_of_box(self, script: str) -> Job:
        enter = shlex.join(["litterbox", "enter", "myproj", "--", "bash", "-ec", script])
        return self.start("script", "--quiet", "--return", "--command", enter, "/dev/null")

    def pending(self) -> list[dict[str, object]]:
        return list(json.loads(self.on_host("litterbox pending --json").succeeds()))

    def reset(self) -> None:
        """Keeps what one check left behind from failing the next."""
        while self.jobs:
            self.jobs.pop().stop()
        wait_for("the requests to be withdrawn", lambda: not self.pending(), seconds=70)
        self.on_host("litterbox revoke --all").succeeds()

    def end(self) -> None:
        self.sshd.stop()
        for box in BOXES:
            self.on_host(f"litterbox delete {box} --yes --home").succeeds()
