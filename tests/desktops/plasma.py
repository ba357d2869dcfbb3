"""Plasma 6, in a full-screen window of GNOME and on a bus of its own."""

from jeepney import DBusAddress, DBusErrorResponse

from desktop import Prompt
from screen import WHOLE, Screen
from session import Session
from waiting import wait_for
from widgets import Widget

WINDOW_SEARCH: DBusAddress = DBusAddress("/WindowsRunner", "org.kde.KWin", "org.kde.krunner1")
# Of the default font, Noto Sans 10.
LINE_PIXELS: int = 18


class Plasma:
    name: str = "plasma"

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.session = session = Session("KDE", screen.session.log)
        session.env |= {"KDE_FULL_SESSION": "true", "KDE_SESSION_VERSION": "6", "QT_QUICK_BACKEND": "software"}
        session.offer("pinentry", "pinentry-qt")

        session.start(
            *f"kwin_wayland --no-lockscreen --socket wayland-0 --width {WHOLE.width} --height {WHOLE.height}".split(),
            f"--wayland-display={screen.session.runtime_dir}/wayland-0",
            KWIN_COMPOSE="Q",
        )
        session.wait_for_service("org.kde.KWin")
        wait_for("KWin's window", lambda: screen.evaluate("suite.fillScreenWithWindow()"))
        session.start("sh", "-c", "exec /usr/lib/*/libexec/kactivitymanagerd")
        session.wait_for_service("org.kde.ActivityManager")
        bus = session.env["DBUS_SESSION_BUS_ADDRESS"]
        session.start("plasmashell", AT_SPI_BUS_ADDRESS=bus, QT_LINUX_ACCESSIBILITY_ALWAYS_ON="1")
        session.wait_for_service("org.freedesktop.Notifications")
        self.shell: Widget = wait_for("plasmashell's widgets", self.find_shell)

    def find_shell(self) -> Widget | None:
        """Qt serves its widgets on a second connection, which has no well-known name."""
        programs = (Widget(self.session, connection) for connection in self.session.connections())
        return next(filter(Widget.is_showing, programs), None)

    def notifications(self) -> list[Widget]:
        return list(self.shell.find("notification", depth=3))

    def prompt(self) -> Prompt | None:
        try:
            return next(map(read_notification, self.notifications()), None)
        except (DBusErrorResponse, ValueError):
            # It closed while it was being read.
            return None

    def notification_count(self) -> int:
        return len(self.notifications())

    def asks_for_passphrase(self) -> bool:
        return bool(self.session.call(WINDOW_SEARCH, "Match", "s", "Litterbox key")[0])


def read_notification(notification: Widget) -> Prompt:
    [viewport] = notification.find("panel", depth=1)
    [body] = viewport.find("text")
    return Prompt(
        title=notification.name(),
        body=body.text(),
        area=notification.area(),
        buttons={
            button.name(): button.area()
            for row in notification.find("layered pane", depth=1)
            for button in row.find("push button")
        },
        text_width=body.area().width,
        lines=round(body.area().height / LINE_PIXELS),
        # The rest is then behind a scroll bar.
        is_cut_off=body.area().height > viewport.area().height,
        # Plasma does not look for links in plain text.
        links=[],
    )
