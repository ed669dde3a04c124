"""The audits of one source of scores, and which of them belong together."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_geode._project.baseline import differences
from pytest_geode._project.records import AuditResult, AuditRow, Failure, digest
from pytest_geode._project.seeds import same_seed
from pytest_geode._stats.dims import Scores
from pytest_geode.errors import GeodeError, some

_LEAST_PREFIX = 4


@dataclass
class ScoreTable:
    """The rows of one source, oldest first, with what a reader of them should be told.

    `undeclared` names the columns of numbers that were left out because they are no known dim.
    `scoring_configs` holds the named parts behind each row's `scoring_config`, where known.
    """

    name: str
    rows: list[AuditRow]
    notes: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)
    scoring_configs: dict[str, dict[str, str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[AuditRow]:
        return iter(self.rows)

    def add_scoring_config(self, parts: Mapping[str, str]) -> str:
        """Keep the parts, and return the hash that rows carry."""
        key = digest(parts)
        self.scoring_configs[key] = dict(parts)
        return key

    @cached_property
    def audits(self) -> list[tuple[str, Scores | None]]:
        return [(row.seed, row.scores) for row in self.rows]

    @property
    def unscored(self) -> dict[str, list[str]]:
        """The seed of each unscored audit by its reason, the commonest reason first."""
        seeds: dict[str, list[str]] = {}
        for row in self.rows:
            if row.scores is None:
                seeds.setdefault(why_unscored(row), []).append(row.seed)
        return dict(sorted(seeds.items(), key=lambda item: -len(item[1])))

    @property
    def runs(self) -> list[tuple[str, str, int] | None]:
        """Each audit's pass over the seeds, if the source says."""
        return [(r.comparison_id, r.arm, r.replicate) if r.replicate else None for r in self.rows]


def unscored(row: AuditRow, why: str) -> AuditRow:
    return row._replace(scores=None, result=AuditResult(failure=Failure(kind="audit", message=why)))


def why_unscored(row: AuditRow) -> str:
    return row.result.failure.message if row.result.failure else "its source gives no score"


def without_copies(table: ScoreTable) -> ScoreTable:
    """Overlapping exports and retried logs repeat audits, which would pass for less noise."""
    rows: dict[Hashable, AuditRow] = {}
    for index, row in enumerate(table.rows):
        stored = row.comparison_id, row.arm, row.seed, row.replicate, row.seconds
        key = stored if row.cache_key and row.replicate else row.uuid or index
        if row.scores or key not in rows:
            rows[key] = row
    if not (copies := len(table.rows) - len(rows)):
        return table
    note = f"{copies} of the audits are given twice. Each counts once."
    return replace(table, rows=list(rows.values()), notes=[*table.notes, note])


def scoring_differences(*tables: ScoreTable) -> list[str]:
    """What differs in how the audits were scored, among those that say."""
    known = {key: parts for table in tables for key, parts in table.scoring_configs.items()}
    used = (row.scoring_config for table in tables for row in table.rows if row.scores)
    first, *others = list(dict.fromkeys(filter(None, used))) or [""]
    lines = []
    for other in others:
        if first in known and other in known:
            lines += differences(known[first], known[other])
        else:  # an export keeps only the hash
            lines.append(f"scoring settings: {first} against {other}")
    return list(dict.fromkeys(lines))


def one_scaffold(table: ScoreTable, selector: str, *, choose: bool) -> ScoreTable:
    """The audits of the scaffold that `selector` names.

    With no selector and several scaffolds, `choose` takes the latest champion in place of an error.
    """
    if not table.rows:
        return table
    return pooled_with(_latest(table, selector, choose=choose), table, selector)


def pooled_with(latest: AuditRow, table: ScoreTable, selector: str) -> ScoreTable:
    """The audits of the same scaffold and seeds as `latest`, which `selector` led to."""
    rows = [row for row in table.rows if _scaffold_key(row) == _scaffold_key(latest)]
    if selector.casefold() in ("", latest.arm):
        # As a candidate, a champion may have had the lucky audits that won it the place.
        rows = [row for row in rows if row.arm == latest.arm]
    notes = list(table.notes)
    if others := len(table.rows) - len(rows):
        notes.append(
            f"{table.name}: these are the audits of {_label(latest)}; {others} others are left out."
        )
    digests = {row.seed: row.seed_digest for row in rows}
    current = [row for row in rows if same_seed(row.seed_digest, digests[row.seed])]
    if edited := len(rows) - len(current):
        notes.append(f"{table.name}: {edited} audits of seeds that were edited later are left out.")
    return replace(table, rows=current, notes=notes)


def _scaffold_key(row: AuditRow) -> str:
    return row.cache_key or row.scaffold or row.arm


def _latest(table: ScoreTable, selector: str, *, choose: bool) -> AuditRow:
    if selector:
        named = [row for row in table.rows if _is_named(row, selector)]
        if not named:
            raise GeodeError(f"{table.name} has no audits of {selector!r}. {_choices(table)}")
        return named[-1]
    if not choose and len(set(map(_scaffold_key, table.rows))) > 1:
        raise GeodeError(f"{table.name} holds audits of several scaffolds. {_choices(table)}")
    champions = (row for row in reversed(table.rows) if row.arm == "champion")
    return next(champions, table.rows[-1])


def _is_named(row: AuditRow, selector: str) -> bool:
    if selector.casefold() in (row.arm, row.scaffold.casefold()):
        return True
    is_hash = bool(row.cache_key) and len(selector) >= _LEAST_PREFIX
    return is_hash and row.scaffold.startswith(selector)


def _label(row: AuditRow) -> str:
    scaffold = f"scaffold {_short(row)}" if row.scaffold else ""
    return f"{row.arm} {scaffold}".strip() or "no named scaffold"


def _short(row: AuditRow) -> str:
    return row.scaffold[:8] if row.cache_key else row.scaffold


def _choices(table: ScoreTable) -> str:
    arms = sorted({row.arm for row in table.rows if row.arm})
    scaffolds = Counter(_short(row) for row in reversed(table.rows) if row.scaffold)
    if not (arms or scaffolds):
        return "It names no arm and no scaffold, so leave out the selector."
    names = [*arms, *(f"{name} ({count} audits)" for name, count in scaffolds.items())]
    return f"Write {table.name}@NAME, where NAME is one of: {some(names)}."
