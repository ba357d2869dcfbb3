"""GNOME 48, whose banners are read from inside the shell."""

from desktop import Prompt
from screen import Area, Screen
from session import Session


class Gnome:
    name: str = "gnome"

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.session: Session = screen.session
        self.session.start("gjs", "-m", "/usr/share/gnome-shell/org.gnome.Shell.Notifications")
        self.session.wait_for_service("org.freedesktop.Notifications")
        self.session.offer("pinentry", "pinentry-gnome3")

    def prompt(self) -> Prompt | None:
        banner = self.screen.evaluate("suite.banner()")
        if not banner:
            return None
        buttons = {label: Area(*area) for label, area in banner["buttons"].items()}
        return Prompt(**banner | {"area": Area(*banner["area"]), "buttons": buttons})

    def notification_count(self) -> int:
        return int(self.screen.evaluate("suite.notifications().length"))

    def asks_for_passphrase(self) -> bool:
        return bool(self.screen.evaluate("suite.asksForPassphrase()"))
