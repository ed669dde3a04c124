"""What the seeds commands print for people."""

import os
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_geode._commands.pools.check import Checked
from pytest_geode._commands.pools.manifest import PilotedSeed
from pytest_geode._commands.pools.similarity import NearDuplicate
from pytest_geode._format import and_more, dollars, table
from pytest_geode.errors import count, some

if TYPE_CHECKING:
    from pytest_geode._commands.pools.calibrate import Calibrated
    from pytest_geode._commands.pools.context import PoolBill
    from pytest_geode._commands.pools.generate import Generated

_ROWS = 30


def checked_text(pool: Checked, folder: Path, against: Path | None) -> str:
    return "\n\n".join(_checked(pool, folder, against))


def generated_text(done: "Generated") -> str:
    fates = Counter(draft.fate for draft in done.drafts if draft.fate != "kept")
    rows = [
        (draft.generation, draft.id or "-", draft.fate, textwrap.shorten(draft.reason, 60))
        for draft in done.drafts
    ]
    lost = ", ".join(f"{number} {fate}" for fate, number in fates.most_common())
    out = os.path.relpath(done.out)
    lines = [f"{done.model} wrote {len(done.drafts)} drafts for {done.dim}."]
    lines[0] += f" Dropped: {lost}." if lost else ""
    reasons = dict.fromkeys(d.reason for d in done.drafts if d.fate in ("malformed", "unreviewed"))
    lines += [f"  {reason}" for reason in list(reasons)[:3]]
    lines.append(_bill(done.bill))
    lines.append(
        f"{count(len(done.kept), 'model-written seed')} in {out}. Read them, then: "
        f"pytest-geode seeds calibrate {shlex.quote(out)}"
        if done.kept
        else "No draft was kept."
    )
    return "\n\n".join([table(["gen", "draft", "fate", "reason"], rows, "rlll"), "\n".join(lines)])


def calibrated_text(done: "Calibrated", root: Path) -> str:
    pools = [pool for pool in (done.working, done.held_out) if pool]
    roles = {entry.id: pool.role for pool in pools for entry in pool.seeds}
    saturated = set(done.saturated)
    live = [entry for entry in done.ranking if entry.id not in saturated]
    shown = [entry for place, entry in enumerate(live) if place < 15 or entry.id in roles]
    parts = [
        f"{count(len(done.ranking), 'candidate')} for {done.working.dim}, best first by "
        f"{done.working.method}",
        _entries(shown, roles) + _more(len(live) - len(shown)),
    ]
    if saturated:
        parts.append(
            f"{len(saturated)} got the best score in every pilot: {some(done.saturated, 3)}"
        )
    if done.dropped:
        rows = list(done.dropped.items())
        parts.append(table(["dropped", "why"], rows[:_ROWS], "ll") + _more(len(rows) - _ROWS))
    parts.append("\n".join([*done.notes, _bill(done.bill)]))
    paths = (Path(os.path.relpath(path, root)).as_posix() for path in done.paths.values())
    lines = [f'  {key} = "{path}"' for key, path in zip(("seeds", "held_out"), paths, strict=False)]
    parts.append("\n".join(["To use the result, set this under [tool.geode]:", *lines]))
    parts.append("These scores chose the seeds, so they are no baseline: gates measure afresh.")
    return "\n\n".join(parts)


def _checked(pool: Checked, folder: Path, against: Path | None) -> Iterator[str]:
    kinds = {
        "scripted": pool.scripted,
        "single-turn": pool.single_turn,
        "free-form": pool.seeds - pool.scripted - pool.single_turn,
        "must pass": pool.must_pass,
        "marked model-written": pool.model_written,
    }
    listed = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number)
    yield f"{folder}: {count(pool.seeds, 'seed')} ({listed})\ncontent hash {pool.hash}"
    rows: list[tuple[object, ...]] = [
        (name, pool.dims.get(name, 0), pool.scored_dims.get(name, 0))
        for name in pool.dims | pool.scored_dims
    ]
    rows += [("(none named)", pool.without_dims, "")] * bool(pool.without_dims)
    columns = 3 if pool.scripted else 2
    if pool.dims or not pool.single_turn:
        headers = ["dim", "seeds aimed at it", "with a check"]
        yield table(headers[:columns], [row[:columns] for row in rows])
    if pool.tags:
        yield "tags: " + some([f"{name} ({seeds})" for name, seeds in pool.tags.items()], 6)
    if manifest := pool.manifest:
        heading = f"Calibrated as a {manifest.role} pool for {manifest.dim}, by {manifest.method}:"
        yield f"{heading}\n{_entries(manifest.seeds[:_ROWS], {})}"
    yield _pairs(pool.near_duplicates, ("seed", "near-duplicate")) or "No near-duplicates."
    if pool.overlap is not None:
        yield _pairs(pool.overlap, ("seed", f"in {against}")) or f"No overlap with {against}."
    if pool.warnings:
        lines = "\n".join(f"warning: {warning}" for warning in pool.warnings[:_ROWS])
        yield lines + _more(len(pool.warnings) - _ROWS)


def _pairs(copies: Sequence[NearDuplicate], headers: tuple[str, str]) -> str:
    rows = [(each.first, each.second, f"{each.similarity:.0%}") for each in copies[:_ROWS]]
    return table([*headers, "alike"], rows, "llr") + _more(len(copies) - _ROWS) if copies else ""


def _entries(entries: Sequence[PilotedSeed], roles: Mapping[str, str]) -> str:
    columns = {
        "seed": [entry.id for entry in entries],
        "pilots": [
            f"{e.pilots - e.unscored}/{e.pilots}" if e.unscored else str(e.pilots) for e in entries
        ],
        "difficulty": [f"{entry.difficulty:.2f}" for entry in entries],
        "noise": ["-" if entry.noise is None else f"{entry.noise:.2f}" for entry in entries],
        "expected": [f"{entry.expected:.2f}" for entry in entries],
        "Elo": ["" if entry.elo is None else f"{entry.elo:.0f}" for entry in entries],
        "pool": [roles.get(entry.id, "") for entry in entries],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    align = "".join("l" if name in ("seed", "pool") else "r" for name in filled)
    return table(list(filled), zip(*filled.values(), strict=True), align)


def _bill(bill: "PoolBill") -> str:
    work = (("pilot", bill.pilots, bill.new_pilots), ("model call", bill.calls, bill.new_calls))
    parts = [f"{count(total, noun)} ({new} new)" for noun, total, new in work if total]
    line = f"{' and '.join(parts)}; cost {dollars(bill.cost)}."
    return line + " The cap covers only models with a known price." * (bill.cost is None)


def _more(rest: int) -> str:
    return "\n".join(["", *and_more(rest, "--json")])
