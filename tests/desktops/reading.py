"""What must hold of a prompt's text."""

import unicodedata
from collections.abc import Sequence

from desktop import Prompt


def assert_readable(*pages: Prompt) -> None:
    for page in pages:
        assert not page.is_cut_off, f"text is cut off: {page}"
        assert not page.links, f"text became a link: {page}"


def visible_text(*pages: Prompt) -> str:
    """Without spaces and invisible characters, since a name may be wrapped or kept from becoming a link."""
    text = "".join(page.body for page in pages)
    return "".join(letter for letter in text if not letter.isspace() and unicodedata.category(letter) != "Cf")


def assert_names(pages: Sequence[Prompt], names: Sequence[str]) -> None:
    missing = [name for name in names if name not in visible_text(*pages)]
    assert not missing, f"{missing} are not in {[page.body for page in pages]}"
