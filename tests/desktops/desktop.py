"""What the checks need of a desktop."""

from dataclasses import dataclass
from typing import Protocol

from screen import Area, Screen
from session import Session


@dataclass
class Prompt:
    """A notification, as the desktop has drawn it."""

    title: str
    body: str
    area: Area
    buttons: dict[str, Area]
    text_width: int
    lines: int
    is_cut_off: bool
    links: list[str]


class Desktop(Protocol):
    name: str
    session: Session
    screen: Screen

    def prompt(self) -> Prompt | None: ...

    def notification_count(self) -> int:
        """Counts also those that are queued out of sight."""

    def asks_for_passphrase(self) -> bool: ...
