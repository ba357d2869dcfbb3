"""A login session: a home, a runtime directory, a bus, and the programs that run there."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from waiting import DEADLINE_SECONDS, wait_for

HERE: Path = Path(__file__).resolve().parent
IN_TREE: str = str(HERE / "in-tree.sh")
BUS_DAEMON: DBusAddress = DBusAddress("/org/freedesktop/DBus", "org.freedesktop.DBus", "org.freedesktop.DBus")
STARTUP_SECONDS: int = 180


class Session:
    def __init__(self, name: str, log: Path) -> None:
        self.log = log
        self.home = Path(tempfile.mkdtemp(prefix=name))
        self.runtime_dir = Path(tempfile.mkdtemp(dir=os.environ["XDG_RUNTIME_DIR"]))
        self.programs: list[subprocess.Popen[bytes]] = []
        self.env = os.environ | {
            "HOME": str(self.home),
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            "XDG_RUNTIME_DIR": str(self.runtime_dir),
            "XDG_CURRENT_DESKTOP": name,
            "XDG_SESSION_TYPE": "wayland",
            "WAYLAND_DISPLAY": "wayland-0",
        }
        # The desktops need a system bus to start, but nothing on it.
        self.env["DBUS_SYSTEM_BUS_ADDRESS"] = self.start_bus("system-bus")
        self.env["DBUS_SESSION_BUS_ADDRESS"] = self.start_bus("bus")
        self.bus = open_dbus_connection(self.env["DBUS_SESSION_BUS_ADDRESS"])

    def start_bus(self, name: str) -> str:
        socket = self.runtime_dir / name
        address = f"unix:path={socket}"
        self.start("dbus-daemon", "--address", address, "--config-file", str(HERE / "bus.conf"))
        wait_for(name, socket.exists)
        return address

    def start(self, *command: str, **env: str) -> None:
        """Starts a program of the Debian 13 tree."""
        with self.log.open("a") as log:
            program = subprocess.Popen(
                [IN_TREE, *command], env=self.env | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.programs.append(program)

    def end(self) -> None:
        while self.programs:
            program = self.programs.pop()
            program.terminate()
            program.wait()

    def add_tool(self, name: str, script: str) -> None:
        tool = self.home / "bin" / name
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)

    def offer(self, name: str, program: str) -> None:
        """Puts a program of the Debian 13 tree on the session's PATH."""
        self.add_tool(name, f'LITTERBOX_TEST_TREE={self.env["LITTERBOX_TEST_TREE"]} exec {IN_TREE} {program} "$@"')

    def call(self, to: DBusAddress, method: str, signature: str | None = None, *arguments: object) -> Any:
        message = new_method_call(to, method, signature, arguments)
        return unwrap_msg(self.bus.send_and_get_reply(message, timeout=DEADLINE_SECONDS))

    def wait_for_service(self, name: str) -> None:
        wait_for(name, lambda: self.call(BUS_DAEMON, "NameHasOwner", "s", name)[0], STARTUP_SECONDS)

    def connections(self) -> list[str]:
        """Those of the other programs on the bus."""
        names = self.call(BUS_DAEMON, "ListNames")[0]
        return [name for name in names if name.startswith(":") and name != self.bus.unique_name]
