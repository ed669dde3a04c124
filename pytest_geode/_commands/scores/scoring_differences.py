"""Whether audits from different places were scored the same way."""

from pytest_geode._commands.scores.formats.rows import Table
from pytest_geode._project.baseline import differences
from pytest_geode._project.records import digest


def scoring_differences(*tables: Table) -> list[str]:
    """What differs among the rulers of the scored audits that state one."""
    scoring_configs = dict.fromkeys(
        row.scoring_config for t in tables for row in t.rows if row.scores and row.scoring_config
    )
    first, *others = [dict(scoring_config) for scoring_config in scoring_configs] or [{}]
    return list(dict.fromkeys(line for other in others for line in _differences(first, other)))


def _differences(first: dict[str, str], other: dict[str, str]) -> list[str]:
    if "ruler" in first or "ruler" in other:  # an export keeps only the hash of the parts
        first, other = ({"ruler": parts.get("ruler") or digest(parts)} for parts in (first, other))
    return differences(first, other)
