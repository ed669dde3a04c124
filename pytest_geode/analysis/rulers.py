"""Whether audits from different places were scored the same way."""

from pytest_geode.baseline import differences
from pytest_geode.records import digest
from pytest_geode.tables.rows import Table


def ruler_differences(*tables: Table) -> list[str]:
    """What differs among the rulers of the scored audits that state one."""
    rulers = dict.fromkeys(row.ruler for t in tables for row in t.rows if row.scores and row.ruler)
    first, *others = [dict(ruler) for ruler in rulers] or [{}]
    return list(dict.fromkeys(line for other in others for line in _differences(first, other)))


def _differences(first: dict[str, str], other: dict[str, str]) -> list[str]:
    if "ruler" in first or "ruler" in other:  # an export keeps only the hash of the parts
        first, other = ({"ruler": parts.get("ruler") or digest(parts)} for parts in (first, other))
    return differences(first, other)
