"""The fenced blocks of a docs page, so that tests run what readers copy."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def snippets(page, language):
    """Each block of that language in `page`, a path from the repository's root."""
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} block"
    return found
