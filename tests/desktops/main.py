"""Runs each check on each desktop. Usage: main.py RESULTS_DIRECTORY [FILTER...]"""

import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import check_gates
import check_keys
import check_logout
import check_pushes
from desktop import Desktop
from gnome import Gnome
from plasma import Plasma
from screen import Screen
from session import Session
from user import User
from waiting import wait_for
from world import World

Check = Callable[[World, User], None]
CHECKS: dict[str, Check] = {
    name.removeprefix("check_"): check
    # No check can follow the logout.
    for module in (check_pushes, check_keys, check_gates, check_logout)
    for name, check in vars(module).items()
    if name.startswith("check_")
}


def passes(name: str, world: World, user: User) -> bool:
    world.reset()
    wait_for("the prompts to close", lambda: user.desktop.notification_count() == 0)
    started = time.monotonic()
    outcome = "ok"
    try:
        CHECKS[name](world, user)
    except Exception:
        outcome = "FAILED"
        traceback.print_exc(file=sys.stdout)
        if user.desktop.session.programs:
            user.record(f"failed-{name}")
    print(f"{user.desktop.name}::{name} ... {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    return outcome == "ok"


def run_on(desktop: Desktop, names: list[str], results: Path) -> list[bool]:
    world, user = World(desktop.session), User(desktop, results)
    try:
        return [passes(name, world, user) for name in names]
    finally:
        world.end()
        desktop.session.end()
        desktop.screen.session.end()


def main(results: Path, filters: list[str]) -> int:
    chosen = {
        kind: [name for name in CHECKS if any(part in f"{kind.name}::{name}" for part in filters or [""])]
        for kind in (Gnome, Plasma)
    }
    if not any(chosen.values()):
        sys.exit(f"no check matches {' '.join(filters)}")
    for earlier in results.iterdir():
        earlier.unlink()
    print(f"Screenshots, measurements and the desktops' logs: {results}", flush=True)

    outcomes: list[bool] = []
    for kind, names in chosen.items():
        if names:
            screen = Screen(Session("GNOME", results / f"{kind.name}.log"))
            outcomes += run_on(kind(screen), names, results)
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
