"""The screen, pointer and keyboard of a headless GNOME Shell. Plasma uses them too, from a window."""

import json
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

from jeepney import DBusAddress, DBusErrorResponse

from session import HERE, STARTUP_SECONDS, Session
from waiting import wait_for


class Area(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def with_margin(self, pixels: int) -> "Area":
        return Area(self.x - pixels, self.y - pixels, self.width + 2 * pixels, self.height + 2 * pixels)


WHOLE: Area = Area(0, 0, 1280, 800)
SHELL: DBusAddress = DBusAddress("/org/gnome/Shell", "org.gnome.Shell", "org.gnome.Shell")
CAMERA: DBusAddress = DBusAddress("/org/gnome/Shell/Screenshot", "org.gnome.Shell", "org.gnome.Shell.Screenshot")
HOVER_SECONDS: float = 0.3
IDLE_STEPS: int = 8


class Screen:
    def __init__(self, session: Session) -> None:
        self.session = session
        monitor = f"--virtual-monitor={WHOLE.width}x{WHOLE.height}"
        # Unsafe mode opens Eval and screenshots to the session's programs.
        session.start("gnome-shell", "--headless", "--wayland", "--no-x11", monitor, "--unsafe-mode")
        wait_for("GNOME Shell", self.has_started, STARTUP_SECONDS)
        self.evaluate((HERE / "shell.js").read_text())

    def has_started(self) -> bool:
        try:
            return bool(self.evaluate("Main.layoutManager._startingUp === false"))
        except (DBusErrorResponse, RuntimeError):
            return False

    def evaluate(self, script: str) -> Any:
        succeeded, result = self.session.call(SHELL, "Eval", "s", script)
        if not succeeded:
            raise RuntimeError(f"GNOME Shell: {result}")
        return json.loads(result or "null")

    def hover(self, area: Area) -> None:
        x, y = area.x + area.width // 2, area.y + area.height // 2
        # In two steps, since the first may only enter the surface.
        for offset in (1, 0):
            self.evaluate(f"suite.movePointer({x + offset}, {y})")
            time.sleep(HOVER_SECONDS / 2)

    def idle(self, seconds: float) -> None:
        """Drifts the pointer clear of any prompt. Without input, a headless shell stops drawing Plasma's window."""
        for step in range(IDLE_STEPS):
            self.evaluate(f"suite.movePointer({100 + step}, {WHOLE.height // 2})")
            time.sleep(seconds / IDLE_STEPS)

    def click(self, area: Area) -> None:
        self.hover(area)
        self.evaluate("suite.click()")

    def type_line(self, text: str) -> None:
        self.evaluate(f"suite.typeLine({json.dumps(text)})")

    def save(self, file: Path, area: Area = WHOLE) -> None:
        in_tree = self.session.home / "screenshot.png"
        self.session.call(CAMERA, "ScreenshotArea", "iiiibs", *area, False, str(in_tree))
        shutil.move(in_tree, file)
