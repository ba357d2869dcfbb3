"""The person at the desktop, who reads prompts and clicks their buttons."""

import dataclasses
import json
from pathlib import Path

from desktop import Desktop, Prompt
from waiting import wait_for

# Longer than the two seconds in which a last page ignores an Allow.
READING_SECONDS: float = 2.3


class User:
    def __init__(self, desktop: Desktop, results: Path) -> None:
        self.desktop = desktop
        self.results = results

    def read(self, title: str, screenshot: str | None = None) -> Prompt:
        """Waits for a prompt whose title starts this way."""
        wait_for("a prompt", self.desktop.prompt)
        self.desktop.screen.idle(READING_SECONDS)
        prompt = wait_for("the prompt to stay", self.desktop.prompt)
        if screenshot:
            self.record(screenshot, prompt)
        assert prompt.title.startswith(title), f"expected {title!r}: {prompt}"
        return prompt

    def read_pages(self, title: str, screenshot: str) -> list[Prompt]:
        """Turns the pages, and leaves the last on the screen."""
        pages = [self.read(title, f"{screenshot}-1")]
        while "Next page" in pages[-1].buttons:
            self.click(pages[-1], "Next page")
            pages.append(self.read(title, f"{screenshot}-{len(pages) + 1}"))
        return pages

    def click(self, prompt: Prompt, button: str) -> None:
        assert button in prompt.buttons, f"no {button!r}: {prompt}"
        self.desktop.screen.click(prompt.buttons[button])

        def is_gone() -> bool:
            shown = self.desktop.prompt()
            return not shown or (shown.title, shown.body) != (prompt.title, prompt.body)

        wait_for(f"{button!r} to close the prompt", is_gone)

    def record(self, name: str, prompt: Prompt | None = None) -> None:
        stem = f"{self.desktop.name}-{name}"
        if not prompt:
            self.desktop.screen.save(self.results / f"{stem}.png")
            return
        self.desktop.screen.save(self.results / f"{stem}.png", prompt.area.with_margin(4))
        with (self.results / "prompts.jsonl").open("a") as measured:
            print(json.dumps({"screenshot": stem} | dataclasses.asdict(prompt), ensure_ascii=False), file=measured)
