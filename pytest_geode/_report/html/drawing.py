"""matplotlib figures as inline SVG that takes its colours and its font from the page.

No text from users or models is drawn: it stays in the HTML, where it is escaped and can wrap.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_NAMES = ["ink", "muted", "line", "paper", "good", "bad", "open", "gate", "random", "never"]
COLOUR = {name: f"#0102{index:02x}" for index, name in enumerate(_NAMES)}
"""Stand-ins, each replaced in the SVG by the page's CSS variable of that name."""

_SIZES = {"wide": (960, 270), "narrow": (340, 280)}
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 13,
    "text.color": COLOUR["muted"],
    "axes.labelcolor": COLOUR["muted"],
    "axes.facecolor": "none",
    "axes.grid": False,
    "figure.facecolor": "none",
    "grid.color": COLOUR["line"],
    "lines.solid_capstyle": "round",
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.color": COLOUR["muted"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 7 for axis in "xy"},
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_UNWANTED = re.compile(
    r"<style.*?</style>|(?<=<g) id=\"[^\"]*\"|font-family: [^;\"]*;? ?", re.DOTALL
)


@contextmanager
def canvas(width: int, height: int) -> Iterator[Figure]:
    """A figure of that many CSS pixels, whatever the user's own matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(figsize=(width / 72, height / 72))


def svg(figure: Figure, kind: str, label: str, *, stretch: bool = False) -> Markup:
    """`kind` is the element's class, and `label` what a screen reader says for it."""
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=_NO_METADATA)
    body = _UNWANTED.sub("", out.getvalue().partition("<svg")[2].partition(">")[2])
    for name, colour in COLOUR.items():
        body = body.replace(colour, f"var(--{name})")
    width, height = figure.get_size_inches() * 72
    opening = Markup(
        '<svg class="{}" role="img" aria-label="{}" viewBox="0 0 {:g} {:g}" '
        'preserveAspectRatio="{}">'
    ).format(kind, label, width, height, "none" if stretch else "xMidYMid")
    return opening + Markup(re.sub(r"\s*\n\s*", " ", body))


def chart(draw: Callable[[Axes], None], label: str) -> Markup:
    """A chart over a whole-numbered x, once for desktops and once for phones.

    Scaling one drawing down would leave its text too small to read.
    """
    drawn = []
    for kind, (width, height) in _SIZES.items():
        with canvas(width, height) as figure:
            axes = figure.add_axes((46 / width, 48 / height, 1 - 62 / width, 1 - 56 / height))
            axes.xaxis.set_major_locator(
                MaxNLocator(width // 70, integer=True, steps=[1, 2, 5, 10])
            )
            draw(axes)
            drawn.append(svg(figure, f"chart {kind}", label))
    return Markup("").join(drawn)
