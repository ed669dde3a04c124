"""Reports as single HTML files. Every value is escaped, with control characters spelled out."""

import hashlib
import math
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pytest_geode._format import clip, decimals, dollars, duration, one_line, plain, when
from pytest_geode._project.files import MEGABYTE, replacing
from pytest_geode._project.records import AuditRow, Message
from pytest_geode._project.rubric import rubric_of
from pytest_geode._report import wording
from pytest_geode._report.changes import by_file, diff_lines
from pytest_geode._report.findings import STATES, CaseResult, Findings, badness, ordered
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import count

MAX_BYTES = 20 * MEGABYTE
"""The room for audits in one page."""

_MOST_TICKS = 6
_TONES = {
    **dict.fromkeys(("accepted", "improved", "held", "promoted", "better", "passing"), "good"),
    **dict.fromkeys(("rejected", "regressed", "no gain", "reverted", "worse"), "bad"),
    **dict.fromkeys(("inconclusive", "interrupted", "unfinished", "open", "unscored"), "open"),
    **dict.fromkeys(("provisional", "promoted, gain unclear"), "open"),
}
_MEANINGS = {
    "passed": "Whether the test, or the check against the expected answer, passed.",
    "cost": "US dollars for one audit.",
    "tokens": "Tokens for one audit.",
    "seconds": "The duration of one audit.",
}


@dataclass(frozen=True)
class Axis:
    """Maps values from `start` to `end` onto 0 to 100 percent. `end` may be the lower one."""

    start: float
    end: float

    @classmethod
    def upright(cls, values: Iterable[float]) -> Self:
        """A vertical axis with room for these values. In SVG, 0 percent is the top."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        room = (max(finite) - min(finite)) / 10 or 0.5
        return cls(max(finite) + room, min(finite) - room)

    @classmethod
    def centred(cls, values: Iterable[float | None]) -> Self:
        """An axis for differences, with no change in the middle."""
        sizes = [abs(value) for value in values if value and math.isfinite(value)]
        reach = 1.25 * max(sizes, default=1.0)
        return cls(-reach, reach)

    def at(self, value: float) -> float:
        """A value beyond the axis, such as an infinite bound, goes to its nearer end."""
        return round(min(max(100 * (value - self.start) / (self.end - self.start), 0), 100), 2)

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """A few round values on the axis."""
        low, high = sorted((self.start, self.end))
        wanted = max((high - low) / _MOST_TICKS, least_step)
        power = 10.0 ** math.floor(math.log10(wanted))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= wanted)
        return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


@dataclass
class CasePanel:
    """A case in the page's list, with the HTML of its inputs and of each pair that fits."""

    findings: Findings
    case: CaseResult
    inputs: Markup = field(default_factory=Markup)
    pairs: list[Markup] = field(default_factory=list)

    @property
    def group(self) -> str:
        return f"{self.findings.run.eval} {self.case.arm}".removesuffix(" candidate").strip()


def write_run(findings: Sequence[Findings], path: Path) -> Path:
    """The report of the runs of one pytest invocation."""
    findings = ordered(findings)
    panels = [
        CasePanel(each, case)
        for each in findings
        for arm in each.run.arms
        if not (each.paired and arm == "champion")
        for case in (each.cases if arm == each.arm else each.cases_of(arm))
    ]
    panels.sort(key=lambda p: (p.case.arm != p.findings.arm, STATES.index(p.case.state)))
    left_out = _fill(panels)
    script = _engine().get_template("filter.js").render()
    return write_page(
        path,
        "run.html",
        all=findings,
        standing=findings[0].standing,
        sentence=wording.sentence(findings[0]),
        changes=list(dict.fromkeys(pair for each in findings for pair in each.changes.items())),
        panels=[panel for panel in panels if panel.pairs],
        tags=_keys("tag", (tag for each in panels for tag in each.findings.tags_of(each.case))),
        groups=_keys("group", (panel.group for panel in panels)),
        left_out=left_out,
        limit=MAX_BYTES // MEGABYTE,
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _keys(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """A key for each name, so that the filter's script handles no text of the user's."""
    return {name: f"{prefix}{index}" for index, name in enumerate(sorted(set(names)))}


def _fill(panels: Sequence[CasePanel]) -> Counter[str]:
    """Render pairs until the page is full, and count the audits that did not fit.

    Failing pairs go first, and among them each case's clearest.
    """
    macros: Any = _engine().get_template("cases.html").module
    wanted = [(panel, pair) for panel in panels for pair in panel.case.pairs]
    wanted.sort(key=lambda each: (not each[1].failing, each[1] is not each[0].case.pairs[0]))
    room, left_out = MAX_BYTES, Counter[str]()
    for panel, pair in wanted:
        if room <= 0:
            left_out["failing" if pair.failing else "passing"] += len(pair.audits)
            continue
        if not panel.pairs:
            panel.inputs = macros.inputs(panel.findings, panel.case)
            room -= len(panel.inputs.encode(errors="replace"))
        panel.pairs.append(macros.pair(panel.findings, panel.case, pair, bool(panel.pairs)))
        room -= len(panel.pairs[-1].encode(errors="replace"))
    return left_out


def write_page(path: Path, template: str, **values: object) -> Path:
    page = _engine().get_template(template).render(version=version("pytest-geode"), **values)
    with replacing(path) as out:
        out.write(plain(page))
    return path


@cache
def _engine() -> Environment:
    engine = Environment(
        loader=PackageLoader("pytest_geode._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = clip, count, dollars, duration, one_line, when, by_file, diff_lines
    engine.filters |= {each.__name__: each for each in (*formats, capital, meaning, number, tone)}
    engine.globals |= {each.__name__: each for each in (badness, decimals, turns)}
    engine.globals |= {"Axis": Axis, "wording": wording, "STATES": STATES}
    return engine


def tone(word: str) -> str:
    """The name of the colour for an outcome or a status."""
    return _TONES.get(word, "muted")


def number(value: float, places: int = 2, sign: str = "") -> str:
    return f"{value:{sign}z,.{places}f}".replace("-", "−").replace("inf", "∞")


def turns(audits: Sequence[AuditRow]) -> Iterable[tuple[Message | None, ...]]:
    """The audits' first messages, then their second ones, and so on."""
    transcripts = (audit.result.transcript for audit in audits)
    return zip_longest(*(each.messages if each else () for each in transcripts))


def meaning(dim: Dim) -> str:
    """The first sentence of what the judge is told about a dim."""
    return one_line(re.split(r"(?<=\.)\s", rubric_of(dim) or _MEANINGS.get(dim.name, ""))[0])


def capital(text: str) -> str:
    """`text` as a sentence, unless it opens with a name such as a dim's."""
    return text[:1].upper() + text[1:] if re.match(r"[a-z-]+[:,]?( |$)", text) else text
