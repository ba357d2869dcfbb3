"""A Qt program's widgets, read through its accessibility interface (AT-SPI)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse

from screen import Area
from session import Session

ATSPI: str = "org.a11y.atspi"
SHOWING: int = 1 << 25
SCREEN_COORDINATES: int = 0


@dataclass
class Widget:
    session: Session
    program: str
    path: str = "/org/a11y/atspi/accessible/root"

    def call(self, interface: str, method: str, signature: str | None = None, *arguments: object) -> Any:
        return self.session.call(DBusAddress(self.path, self.program, interface), method, signature, *arguments)

    def name(self) -> str:
        return str(self.call("org.freedesktop.DBus.Properties", "Get", "ss", f"{ATSPI}.Accessible", "Name")[0][1])

    def role(self) -> str:
        return str(self.call(f"{ATSPI}.Accessible", "GetRoleName")[0])

    def text(self) -> str:
        return str(self.call(f"{ATSPI}.Text", "GetText", "ii", 0, -1)[0])

    def area(self) -> Area:
        return Area(*self.call(f"{ATSPI}.Component", "GetExtents", "u", SCREEN_COORDINATES)[0])

    def is_showing(self) -> bool:
        try:
            return bool(self.call(f"{ATSPI}.Accessible", "GetState")[0][0] & SHOWING)
        except DBusErrorResponse:
            # It has gone away, or was never a widget.
            return False

    def children(self) -> list["Widget"]:
        """Only those on the screen."""
        children = [Widget(self.session, *child) for child in self.call(f"{ATSPI}.Accessible", "GetChildren")[0]]
        return [child for child in children if child.is_showing()]

    def find(self, role: str, depth: int = 2) -> Iterator["Widget"]:
        for child in self.children():
            # A widget can go away at any time.
            with suppress(DBusErrorResponse):
                if child.role() == role:
                    yield child
                elif depth > 1:
                    yield from child.find(role, depth - 1)
