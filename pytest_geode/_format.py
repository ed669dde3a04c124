"""Numbers, lists and tables as text. Nothing from a user or a model may act as a control code."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime

from tabulate import tabulate

_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """`text` with control characters, other than tab and newline, spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, most: int = 300) -> str:
    return clip(" ".join(plain(text).split()), most)


def clip(text: str, most: int) -> str:
    """`text`, or its first `most` characters and a count of the rest."""
    return (
        text if len(text) <= most else f"{text[:most]} ... ({len(text) - most:,} more characters)"
    )


def and_more(rest: int, option: str = "") -> list[str]:
    """The line that ends a shortened list, if `rest` were left out. `option` would list them."""
    return [f"and {rest:,} more" + f", which {option} lists" * bool(option)] if rest > 0 else []


def wrapped(text: str) -> str:
    """A paragraph in lines that fit a terminal, with names and paths kept whole."""
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> str:
    """Aligned columns. `align` has an l or r per column; the default is l, then all r."""
    sides = ["left" if side == "l" else "right" for side in (align or "l").ljust(len(headers), "r")]
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, headers, disable_numparse=True, colalign=sides if cells else None)


def decimals(*scores: float) -> int:
    """How many decimal places suit scores of this size, such as 4.25, 0.925 and 1200."""
    top = max(map(abs, scores))
    if top <= 1 and any(0 < abs(score) < 1 for score in scores):
        return min(max(3, 2 - math.floor(math.log10(top))), 6)
    return 2 if top < 100 else 0


def figure(value: float | None, spec: str = "z.2f") -> str:
    """A number for a table's cell, or a dash if there is none."""
    return "-" if value is None or math.isnan(value) else format(value, spec)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M %Z}"
