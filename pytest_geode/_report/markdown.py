"""A run's summary in GitHub's and GitLab's Markdown, short enough for a pull-request comment.

A backslash does not stop those sites from reading mentions, emoji or maths in text. Code does,
so every word that is not plainly harmless goes in a code span.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from pytest_geode._format import clip, dollars, duration, plain
from pytest_geode._report.findings import Findings, ordered, sentence, standing
from pytest_geode._report.terminal import counts, dim_row, headings, unmoved, worst_case
from pytest_geode._stats.verdict import DimResult, Verdict

_SIGNS = {"accepted": "✅", "rejected": "❌"}
_HARMLESS = re.compile(r"(?!.*(?:www\.|gh-))[(\[]?(?:[^\W_]|[-+−–±%=.,;'’/])+\]?[).,:;]*", re.I)
_MOST_DIMS = 60


def summary(findings: Sequence[Findings], *, failed: bool = False) -> str:
    return "\n".join(_section(each, failed) for each in ordered(findings))


def _section(findings: Findings, failed: bool) -> str:
    """`failed` says that pytest itself failed, which an accepted verdict must not hide."""
    run, word = findings.run, standing(findings.run)
    overruled = failed and word == "accepted"
    sign, title = ("❌", "accepted, but tests failed") if overruled else (_SIGNS.get(word), word)
    blocks = [f"## {sign or '⚠️'} pytest-geode: {title}", f"**Why:** {prose(sentence(run))}"]
    blocks += [f"> **Note:** {prose(note)}" for note in (*findings.warnings, *run.notes)[:10]]
    for test, verdict in run.verdicts.items():
        if len(run.verdicts) > 1:
            blocks.append(f"**{verdict.outcome}:** {code(test)} {prose(verdict.reason)}")
        blocks += _dims(verdict)
    blocks += ["\n".join(f"- {line}" for line in _facts(findings)), *_diff(findings.diff)]
    return "\n\n".join(blocks) + "\n"


def prose(text: str, most: int = 1000) -> str:
    """`text` on one line, safe anywhere but at the start of one."""
    words = plain(clip(text, most)).split()
    runs = groupby(words, key=lambda word: bool(_HARMLESS.fullmatch(word)))
    return " ".join(
        re.sub(r"[\[\]]", r"\\\g<0>", " ".join(run)) if harmless else code(" ".join(run))
        for harmless, run in runs
    )


def code(text: str) -> str:
    text = " ".join(plain(text).split())
    ticks, pad = _ticks(text, 1), " " * ("`" in text or not text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def fenced(text: str, language: str = "") -> str:
    text = plain(text).rstrip("\n")
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _dims(verdict: Verdict) -> Iterator[str]:
    still = unmoved(verdict)
    moved = [dim for dim in verdict.dims if dim not in still]
    moved.sort(key=lambda dim: dim.status in ("held", "recorded"))
    if moved:
        rows = [_cells(dim) for dim in moved[:_MOST_DIMS]]
        rule = ["---", *["---:"] * 5, "---"]
        yield "\n".join(map(_table_row, [headings(verdict), rule, *rows]))
    for label, names in (
        ("Also scored", [dim.name for dim in moved[_MOST_DIMS:]]),
        ("Unmoved", [dim.name for dim in still]),
        ("Not measured", verdict.not_measured if verdict.dims else ()),
    ):
        if names:
            yield _folded(f"{label}: {len(names)}", fenced(clip("\n".join(names), 2000)))


def _cells(dim: DimResult) -> list[str]:
    _, *figures, status = dim_row(dim)
    name = code(clip(dim.name, 100)) + " (higher is better)" * (dim.better == "higher")
    return [name, *figures, status if dim.status in ("held", "recorded") else f"**{status}**"]


def _table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _facts(findings: Findings) -> Iterator[str]:
    run, verdict = findings.run, findings.verdict
    if verdict is not None:
        sources = {name: code(clip(track.source, 200)) for name, track in run.arms.items()}
        champion = sources.get("champion", "a baseline file")
        yield f"**Gate:** {verdict.kind}, {sources['candidate']} against {champion}"
        if verdict.audits:
            yield f"**Audits:** {counts(verdict)}"
    for name, (old, new) in findings.target_changes.items():
        yield f"**Target:** {prose(f'{name} went from {old} to {new}', 300)}"
    if case := findings.worst:
        show = code(f"pytest-geode show {case.candidate}")
        yield f"**Worst case:** {prose(worst_case(case), 300)}. See {show}"
    for loss in findings.losses[:5]:
        show = code(f"pytest-geode show {loss.example.id}")
        yield f"**{loss.counts.total()} unscored:** {prose(loss.failure.message, 300)} See {show}"
    if others := findings.losses[5:]:
        yield f"**{sum(loss.counts.total() for loss in others)} unscored** for other causes"
    yield (
        f"**Run {run.id}:** {run.paid} new audits and {run.reused} stored, in "
        f"{duration(run.seconds)}; cost {dollars(run.cost)}"
    )


def _diff(diff: str | None) -> Iterator[str]:
    if diff:
        yield _folded("The change to the scaffold", fenced(clip(diff, 6000), "diff"))


def _folded(title: str, block: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"
