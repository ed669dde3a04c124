"""Reports as single HTML files. Every value is escaped, with control characters spelled out."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pytest_geode._format import clip, dollars, duration, plain
from pytest_geode._project.files import replacing
from pytest_geode._report.charts import Axis
from pytest_geode._report.findings import Findings, ordered, sentence, standing
from pytest_geode._report.grids import grids, shade
from pytest_geode._report.terminal import unmoved
from pytest_geode._report.transcript import NO_TRANSCRIPT, speaker, when
from pytest_geode.errors import count

_FILE = re.compile(r"^--- (.*)\n\+\+\+ (.*)\n(?=@@ )", re.MULTILINE)
_KINDS = {"+": "add", "-": "cut", "@": "hunk", " ": "same"}
_TONES = {
    **dict.fromkeys(("accepted", "improved", "held", "promoted", "better"), "good"),
    **dict.fromkeys(("rejected", "regressed", "no gain", "reverted", "worse"), "bad"),
    **dict.fromkeys(("inconclusive", "interrupted", "unfinished", "open"), "open"),
    "promoted, gain unclear": "open",
}


def write_run(findings: Sequence[Findings], path: Path) -> Path:
    first = ordered(findings)[0]
    shown, more = grids(first)
    return write_page(
        path,
        "run.html",
        findings=first,
        run=first.run,
        verdict=first.verdict,
        standing=standing(first.run),
        sentence=sentence(first.run),
        grids=shown,
        more_grids=more,
        shade=shade,
        cases=first.cases(5),
        no_transcript=NO_TRANSCRIPT,
    )


def write_page(path: Path, template: str, **values: object) -> Path:
    page = _engine().get_template(template).render(version=version("pytest-geode"), **values)
    with replacing(path) as out:
        out.write(page)
    return path


@cache
def _engine() -> Environment:
    engine = Environment(
        loader=PackageLoader("pytest_geode._report"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        clip,
        dollars,
        duration,
        speaker,
        tone,
        when,
        number,
        signed,
        count,
        capital,
        diff_lines,
    )
    engine.filters |= {function.__name__: function for function in filters}
    engine.globals |= {"Axis": Axis, "unmoved": unmoved}
    return engine


def _printable(value: object) -> object:
    if isinstance(value, Markup):
        return Markup(plain(value))
    return plain(value) if isinstance(value, str) else value


def tone(word: str) -> str:
    """The name of the colour for an outcome or a status."""
    return _TONES.get(word, "muted")


def number(value: float) -> str:
    return f"{value:z,.2f}".replace("-", "−")


def signed(value: float) -> str:
    return "+" * (round(value, 2) > 0) + number(value)


def capital(text: str) -> str:
    """`text` as a sentence, unless it opens with a name such as a dim's."""
    return text[:1].upper() + text[1:] if re.match(r"[a-z-]+[:,]?( |$)", text) else text


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """The class and text of each line of a unified diff, with one line for a file's two names."""

    def heading(match: re.Match[str]) -> str:
        old, new = (re.sub(r'^("?)[ab]/', r"\1", name) for name in match.groups())
        notes = {old: " (new)", new: " (deleted)"}
        return f"={old if new == '/dev/null' else new}{notes.get('/dev/null', '')}\n"

    lines = _FILE.sub(heading, diff).rstrip("\n").split("\n")
    return [(_KINDS.get(line[:1], "file"), line.removeprefix("=")) for line in lines]
