"""Which audits of a source belong together: one scaffold, measured one way, on the same seeds."""

from collections import Counter
from dataclasses import replace

from pytest_geode._commands.scores.formats.rows import Row, Table
from pytest_geode.errors import GeodeError, some

_LEAST_PREFIX = 4


def one_scaffold(table: Table, selector: str, *, choose: bool) -> Table:
    """The audits of the scaffold that `selector` names.

    With no selector and several scaffolds, `choose` takes the latest champion in place of an error.
    """
    if not table.rows:
        return table
    return like(_latest(table, selector, choose=choose), table, selector)


def like(latest: Row, table: Table, selector: str) -> Table:
    """The audits that can be pooled with `latest`, which `selector` led to."""
    rows = [row for row in table.rows if _subject(row) == _subject(latest)]
    if selector.casefold() in ("", latest.arm):
        # As a candidate, a champion may have had the lucky audits that won it the place.
        rows = [row for row in rows if row.arm == latest.arm]
    notes = list(table.notes)
    if others := len(table.rows) - len(rows):
        notes.append(
            f"{table.name}: these are the audits of {_label(latest)}; {others} others are left out."
        )
    digests = {row.seed: row.seed_digest for row in rows}
    current = [row for row in rows if row.seed_digest == digests[row.seed]]
    if edited := len(rows) - len(current):
        notes.append(f"{table.name}: {edited} audits of seeds that were edited later are left out.")
    return replace(table, rows=current, notes=notes)


def _subject(row: Row) -> str:
    return row.cache_key or row.scaffold or row.arm


def _latest(table: Table, selector: str, *, choose: bool) -> Row:
    if selector:
        named = [row for row in table.rows if _is_named(row, selector)]
        if not named:
            raise GeodeError(f"{table.name} has no audits of {selector!r}. {_choices(table)}")
        return named[-1]
    if not choose and len(set(map(_subject, table.rows))) > 1:
        raise GeodeError(f"{table.name} holds audits of several scaffolds. {_choices(table)}")
    champions = (row for row in reversed(table.rows) if row.arm == "champion")
    return next(champions, table.rows[-1])


def _is_named(row: Row, selector: str) -> bool:
    if selector.casefold() in (row.arm, row.scaffold.casefold()):
        return True
    is_hash = bool(row.cache_key) and len(selector) >= _LEAST_PREFIX
    return is_hash and row.scaffold.startswith(selector)


def _label(row: Row) -> str:
    scaffold = f"scaffold {_short(row)}" if row.scaffold else ""
    return f"{row.arm} {scaffold}".strip() or "no named scaffold"


def _short(row: Row) -> str:
    return row.scaffold[:8] if row.cache_key else row.scaffold


def _choices(table: Table) -> str:
    arms = sorted({row.arm for row in table.rows if row.arm})
    scaffolds = Counter(_short(row) for row in reversed(table.rows) if row.scaffold)
    if not (arms or scaffolds):
        return "It names no arm and no scaffold, so leave out the selector."
    names = [*arms, *(f"{name} ({count} audits)" for name, count in scaffolds.items())]
    return f"Write {table.name}@NAME, where NAME is one of: {some(names)}."
