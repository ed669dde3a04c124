"""A run's summary in GitHub's and GitLab's Markdown, short enough for a pull-request comment.

A backslash does not stop those sites from reading mentions, emoji or maths in text. Code does,
so every word that is not plainly harmless goes in a code span.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from pytest_geode._format import and_more, clip, dollars, duration, plain
from pytest_geode._report import wording
from pytest_geode._report.changes import DiffLine, diff_lines
from pytest_geode._report.findings import Findings, ordered
from pytest_geode._stats.verdict import DimResult, Verdict

_SIGNS = {"accepted": "✅", "rejected": "❌"}
_HARMLESS = re.compile(r"(?!.*(?:www\.|gh-))[(\[]?(?:[^\W_]|[-+−–±%=.,;'’/])+\]?[).,:;]*", re.I)
_MOST_ROWS, _MOST_CAUSES = 60, 5
_MOST_CHARACTERS = 55_000  # GitHub takes 65,536 in a comment, and the last blocks are always kept
_PREFIXES = {"add": "+", "cut": "-", "same": " ", "note": ""}


def summary(findings: Sequence[Findings], *, failed: bool = False) -> str:
    """`failed` says that pytest itself failed, which an accepted verdict must not hide."""
    findings = ordered(findings)
    word = findings[0].standing
    overruled = failed and word == "accepted"
    sign, title = ("❌", "accepted, but tests failed") if overruled else (_SIGNS.get(word), word)
    blocks = [f"## {sign or '⚠️'} pytest-geode: {title}", *_body(findings)]
    sizes = accumulate(map(len, blocks))
    kept = [block for block, size in zip(blocks, sizes, strict=True) if size < _MOST_CHARACTERS]
    if len(kept) < len(blocks):
        kept.append("The rest does not fit in a comment. The HTML report has it.")
    return "\n\n".join([*kept, *_footer(findings)]) + "\n"


def prose(text: str, most: int = 1000) -> str:
    """`text` on one line, safe anywhere but at the start of one."""
    return " ".join(
        re.sub(r"[\[\]]", r"\\\g<0>", word) if _HARMLESS.fullmatch(word) else _span(word)
        for word in plain(clip(text, most)).split()
    )


def _span(text: str) -> str:
    """A word as code, with the punctuation of the sentence around it left outside."""
    inner = text.rstrip(".,:;") or text
    before, after = "", text[len(inner) :]
    if re.fullmatch(r"\([^()]+\)?", inner):
        before, inner = "(", inner[1:]
    if re.fullmatch(r"[^()]+\)", inner):
        inner, after = inner[:-1], f"){after}"
    return f"{before}{code(inner)}{after}"


def code(text: str) -> str:
    text = " ".join(plain(text).split())
    ticks, pad = _ticks(text, 1), " " * ("`" in text or not text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def fenced(text: str, language: str = "") -> str:
    text = plain(text).rstrip("\n")
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _body(findings: Sequence[Findings]) -> Iterator[str]:
    several = len(findings) > 1
    yield f"**Why:** {prose(wording.sentence(findings[0]))}"
    yield from (f"> **Note:** {prose(note)}" for note in wording.notes(findings)[:10])
    if several:
        rows = [(code(f.run.eval), f.standing, prose(wording.sentence(f), 200)) for f in findings]
        yield _table(("eval", "outcome", "why"), rows, "lll")
    for each in findings:
        if not several or each.standing != "accepted":
            yield from [f"### {code(each.run.eval)}"] * several
            yield from _run(each)
    changes = {name: diff for each in findings for name, diff in each.changes.items()}
    if changes:
        room = max(6000 // len(changes), 500)
        diffs = [f"=== {name}\n{clip(_short_diff(diff), room)}" for name, diff in changes.items()]
        yield _folded("The change", fenced(clip("\n".join(diffs), 12_000), "diff"))


def _run(findings: Findings) -> Iterator[str]:
    run = findings.run
    for gate, verdict in run.verdicts.items():
        if len(run.verdicts) > 1:
            yield f"**{verdict.outcome}:** {code(gate)} {prose(wording.reason(run, gate))}"
        if ranking := run.rankings.get(gate):
            headings, *rows = wording.ranking_table(ranking)
            cells = [(rank, code(name), *rest) for rank, name, *rest in rows]
            yield _table([prose(heading) for heading in headings], cells, "rllrrrr")
            reasons = wording.ranking_reasons(ranking)[:_MOST_ROWS]
            yield "\n".join(f"- {code(name)}: {prose(why, 500)}" for name, why in reasons)
        yield from _dims(verdict)
    if facts := "\n".join(f"- {line}" for line in _facts(findings)):
        yield facts
    if tags := wording.tag_table(findings):
        cells = [(code(name), *rest) for name, *rest in tags[1:]]
        yield _folded("By tag", _table(tags[0], cells, "lrrrrr"))


def _dims(verdict: Verdict) -> Iterator[str]:
    still = wording.unmoved(verdict)
    moved = [dim for dim in verdict.dims if dim not in still]
    moved.sort(key=lambda dim: dim.status in ("held", "recorded"))
    if moved:
        yield _table(wording.dim_headings(verdict), list(map(_cells, moved)), "lrrrrrl")
    folds = {"Unmoved": [dim.name for dim in still], "Not measured": wording.not_measured(verdict)}
    for label, names in folds.items():
        if names:
            yield _folded(f"{label}: {len(names)}", fenced(clip("\n".join(names), 2000)))


def _cells(dim: DimResult) -> list[str]:
    _, *figures, status = wording.dim_row(dim)
    name = code(clip(dim.name, 100)) + " (higher is better)" * (dim.better == "higher")
    return [name, *figures, status if dim.status in ("held", "recorded") else f"**{status}**"]


def _table(headings: Sequence[str], rows: Sequence[Iterable[str]], align: str) -> str:
    """`align` has an l or r for each column."""
    rule = ["---" if side == "l" else "---:" for side in align]
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for cells in (headings, rule, *rows[:_MOST_ROWS])
    ]
    return "\n\n".join(["\n".join(lines), *and_more(len(rows) - _MOST_ROWS)])


def _facts(findings: Findings) -> Iterator[str]:
    for label, text in wording.overview(findings):
        yield f"**{label.capitalize()}:** {prose(text, 500)}"
    if case := findings.worst:
        what = prose(f"seed {case.id}, {wording.moved(case)}", 300)
        yield f"**Worst case:** {what}. See {code(wording.show_command(case))}" + "".join(
            f"\n  - **{prose(label)}:** {code(text)}"
            for label, text in wording.in_brief(findings, case)
        )
    for loss in findings.losses[:_MOST_CAUSES]:
        show = code(f"pytest-geode show {loss.example.id}")
        yield f"**{loss.counts.total()} unscored:** {prose(loss.failure.message, 300)} (see {show})"
    if others := findings.losses[_MOST_CAUSES:]:
        yield f"**{sum(loss.counts.total() for loss in others)} unscored** for other causes"
    if (verdict := findings.verdict) is not None:
        yield f"**Gate:** {verdict.kind}, {prose(wording.subjects(findings.run), 400)}"
        if verdict.audits:
            yield f"**Audits:** {wording.counts(verdict)}"


def _footer(findings: Sequence[Findings]) -> Iterator[str]:
    for advice, command in wording.next_steps(findings):
        yield f"**Next:** {prose(advice)}\n\n{fenced(clip(command, 2000), 'sh')}"
    runs = [each.run for each in findings]
    yield (
        f"**Run {runs[0].id}:** {sum(run.paid for run in runs)} new audits and "
        f"{sum(run.reused for run in runs)} stored, in {duration(wording.elapsed(runs))}; "
        f"cost {dollars(wording.known_cost(*runs))}"
    )


def _short_diff(diff: str) -> str:
    """Long stretches that did not change are shortened, so that what did change fits."""

    def text(line: DiffLine) -> str:
        edited = line.kind == "same" or len(line.pieces) > 1
        return _PREFIXES[line.kind] + "".join(
            f"{text[:80]} [...] {text[-80:]}" if edited and not changed and text[200:] else text
            for text, changed in line.pieces
        )

    return "\n".join(map(text, diff_lines(diff)))


def _folded(title: str, block: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"
