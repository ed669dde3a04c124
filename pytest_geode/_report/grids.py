"""Seed × replicate grids, held to a size that a browser opens at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_geode._project.records import AuditRow
from pytest_geode._report.findings import Findings, Move, badness
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.verdict import ARMS

MAX_CELLS = 12_000
MAX_REPLICATES = 200


class Cell(NamedTuple):
    """`shade` runs from 0, the best score, to 9. An unscored audit has none."""

    audit: int
    text: str
    shade: int | None


class Row(NamedTuple):
    """A seed's cells in each of the grid's tracks. A grid of one track has no `move`."""

    seed: str
    cells: list[list[Cell]]
    move: Move | None

    @property
    def size(self) -> int:
        return sum(map(len, self.cells))


@dataclass(frozen=True)
class Grid:
    """`omitted` counts the audits that did not fit."""

    dim: Dim
    arms: Sequence[str]
    rows: list[Row]
    omitted: int

    @property
    def replicates(self) -> int:
        return max(len(cells) for row in self.rows for cells in row.cells)


def grids(findings: Findings) -> tuple[list[Grid], int]:
    """The grids that fit, most telling first, and how many more there would be."""
    wanted = list(_wanted(findings))
    found: list[Grid] = []
    room = MAX_CELLS
    for dim, arms in wanted:
        grid = _grid(findings, dim, arms, room)
        if grid.omitted and found:
            break
        found.append(grid)
        room -= sum(row.size for row in grid.rows)
    return [grid for grid in found if grid.rows], len(wanted) - len(found)


def _wanted(findings: Findings) -> Iterator[tuple[Dim, Sequence[str]]]:
    """Dims in order of interest. After the first, those with no fault in any audit are left out."""
    first = [case.move.dim for case in findings.cases(1)]
    dims = dict.fromkeys([*first, *findings.decisive, *findings.dims.values()])
    arms = [arm for arm in ARMS if arm in findings.rows]
    for names in [arms] if arms else [[name] for name in findings.rows]:
        scores = [row.scores for track in names for row in findings.audits(track) if row.scores]
        for index, dim in enumerate(dims):
            if not index or any(each.get(dim.name, dim.best) != dim.best for each in scores):
                yield dim, names


def _grid(findings: Findings, dim: Dim, arms: Sequence[str], room: int) -> Grid:
    moves = {move.seed: move for move in findings.moves(dim)} if "candidate" in arms else {}
    seeds = dict.fromkeys([*moves, *findings.rows[arms[-1]]])
    audits = {
        seed: [[r for r in findings.rows[t].get(seed, ()) if _concerns(r, dim)] for t in arms]
        for seed in seeds
    }
    total = sum(len(rows) for each in audits.values() for rows in each)
    kept = {}
    for seed in sorted(seeds, key=lambda seed: -abs(moves[seed].harm) if seed in moves else 0):
        cells = [[_cell(row, dim) for row in rows[:MAX_REPLICATES]] for rows in audits[seed]]
        row = Row(seed, cells, moves.get(seed))
        if row.size > room:
            break
        kept[seed], room = row, room - row.size
    rows = [kept[seed] for seed in seeds if seed in kept and kept[seed].size]
    return Grid(dim, arms, rows, total - sum(row.size for row in rows))


def _concerns(row: AuditRow, dim: Dim) -> bool:
    return row.scores is None or dim.name in row.scores


def shade(dim: Dim, score: float) -> int:
    points = badness(dim, score)
    return min(max(round(points), 1), 9) if points else 0


def _cell(row: AuditRow, dim: Dim) -> Cell:
    if row.scores is None:
        return Cell(row.id, "×", None)
    score = row.scores[dim.name]
    text = f"{score:.2g}".replace("0.", ".", abs(score) < 1) if abs(score) < 99 else f"{score:.0f}"
    return Cell(row.id, text, shade(dim, score))
