"""Polling. The deadline only turns a hang into a failure."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
DEADLINE_SECONDS: int = 45


def wait_for(what: str, probe: Callable[[], T | None], seconds: int = DEADLINE_SECONDS) -> T:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.2)
    return found
