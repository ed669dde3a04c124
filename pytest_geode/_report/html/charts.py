"""The drawings of a verdict: each dim's interval, and the evidence round by round."""

import math
from collections.abc import Mapping, Sequence

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from pytest_geode._report.html.drawing import COLOUR, canvas, chart, svg
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.verdict import DimResult, Verdict

TONES = {
    **dict.fromkeys(("accepted", "improved", "held", "promoted", "better"), "good"),
    **dict.fromkeys(("rejected", "regressed", "no gain", "reverted", "worse"), "bad"),
    **dict.fromkeys(("inconclusive", "interrupted", "unfinished", "open"), "open"),
    "promoted, gain unclear": "open",
}
_STRIP = 320, 34
_MOST_DOTS = 40


def tone(word: str) -> str:
    """The name of the colour for an outcome or a status."""
    return TONES.get(word, "muted")


def intervals(
    results: Sequence[DimResult], dims: Mapping[str, Dim], effect: float | None
) -> dict[str, Markup]:
    """A strip for each dim. All share one scale, in points, with worse to the right."""
    units = {result.name: _unit(result, dims) for result in results}
    marks = [
        abs(value / units[result.name])
        for result in results
        for value in (result.low, result.high, result.difference, 1.5 * (result.margin or 0))
        if math.isfinite(value)
    ]
    reach = 1.08 * min(max([*marks, 1]), 9)
    return {result.name: _interval(result, units[result.name], reach, effect) for result in results}


def _unit(result: DimResult, dims: Mapping[str, Dim]) -> float:
    """One point for the worse, in the dim's own units. Its margin stands in for a lost range."""
    point = dims[result.name].point if result.name in dims else result.margin or 1.0
    return point if result.better == "lower" else -point


def _interval(result: DimResult, unit: float, reach: float, effect: float | None) -> Markup:
    def at(points: float) -> float:
        return min(max(0.5 + points / reach / 2, 0.01), 0.99)

    with canvas(*_STRIP) as figure:
        if result.margin is not None:
            _zone(figure, at(result.margin / abs(unit)), 1, "bad")
        if result.role == "target" and effect:
            _zone(figure, at(-effect / abs(unit)), 0, "good")
        _stroke(figure, (0.5, 0.5), (0, 1), "muted", 1)
        colour, middle = tone(result.status), at(result.difference / unit)
        _stroke(figure, (at(result.low / unit), at(result.high / unit)), (0.5, 0.5), colour, 3)
        # A round cap stays a circle when the strip is stretched, as a marker would not.
        _stroke(figure, (middle, middle + 1e-4), (0.5, 0.5), colour, 11)
        label = f"{result.difference:+.2f}, from {result.low:+.2f} to {result.high:+.2f}"
        return svg(figure, "strip", label, stretch=True)


def bars(values: Mapping[str, float], longest: float) -> Markup:
    """Thin bars from one origin, each in the colour that its key names."""
    with canvas(*_STRIP) as figure:
        for index, (colour, value) in enumerate(values.items(), 1):
            height = 1 - index / (len(values) + 1)
            _stroke(figure, (0.02, 0.0201 + 0.96 * value / longest), (height, height), colour, 7)
        label = " against ".join(f"{value:.2f}" for value in values.values())
        return svg(figure, "strip", label, stretch=True)


def evidence(verdict: Verdict) -> Markup:
    audits = [0, *(look.audits for look in verdict.trail)]
    levels = [0.0, *(min(max(look.evidence, -1), 1) for look in verdict.trail)]

    def draw(axes: Axes) -> None:
        for sign, colour, word in ((1, "good", "accept"), (-1, "bad", "reject")):
            axes.axhspan(sign, 1.28 * sign, color=COLOUR[colour], alpha=0.12, linewidth=0)
            axes.axhline(sign, color=COLOUR[colour], linewidth=1)
            where = axes.get_yaxis_transform()
            axes.text(0.015, 1.14 * sign, word, color=COLOUR[colour], va="center", transform=where)
        axes.axhline(0, color=COLOUR["line"], linewidth=1)
        marker = "o" if len(audits) <= _MOST_DOTS else ""
        axes.plot(audits, levels, color=COLOUR["ink"], lw=2, marker=marker, ms=5, clip_on=False)
        axes.plot(audits[-1], levels[-1], "o", color=COLOUR[tone(verdict.outcome)], ms=12)
        axes.set(xlabel="audits", xlim=(0, 1.04 * max(audits[-1], 1)), ylim=(-1.28, 1.28))
        axes.set_yticks([-1, 0, 1], ["−1", "0", "+1"])

    return chart(draw, f"The evidence reached {levels[-1]:+.2f} after {audits[-1]} audits.")


def _zone(figure: Figure, edge: float, end: float, colour: str) -> None:
    zone = Rectangle((edge, 0), end - edge, 1, color=COLOUR[colour], alpha=0.12, linewidth=0)
    figure.add_artist(zone)
    _stroke(figure, (edge, edge), (0, 1), colour, 1)


def _stroke(
    figure: Figure, x: Sequence[float], y: Sequence[float], colour: str, width: float
) -> None:
    figure.add_artist(Line2D(x, y, color=COLOUR[colour], linewidth=width))
