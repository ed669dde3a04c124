"""Inspect logs as one table of the dims that a project knows."""

from collections.abc import Sequence
from pathlib import Path

from pytest_geode._audit.petri.inspect_log import InspectLog, LoggedAudit, read_log
from pytest_geode._audit.repeated_replies import RepeatedReplies
from pytest_geode._commands.scores.formats.rows import Row, Table
from pytest_geode._project.records import AuditResult, Transcript, Usage
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError


def read_logs(paths: Sequence[Path], dims: Dims) -> Table:
    """Logs are read together so that an outage shows even when each holds a single seed."""
    table = Table(", ".join(map(str, paths)), [])
    echoes: RepeatedReplies[int] = RepeatedReplies()
    others: set[str] = set()
    for path in paths:
        log = read_log(path)
        if log.status != "success":
            table.notes.append(_unfinished(log, path))
        for audit in log.audits:
            others.update(name for name in audit.result.scores or () if name not in dims)
            table.rows.append(_row(audit, log, path, dims))
            transcript = audit.result.transcript or Transcript()
            for index, failure in echoes.add(len(table.rows) - 1, audit.seed, transcript).items():
                table.rows[index] = table.rows[index]._replace(scores=None, reason=failure.message)
    if others:
        table.notes.append(
            "Left out, until they are declared under [tool.geode.dims]: "
            f"{', '.join(sorted(others))}."
        )
    return table


def _unfinished(log: InspectLog, path: Path) -> str:
    ending = "ended in an error" if log.status == "error" else "was interrupted"
    planned = f" of {log.planned} planned" if log.planned else ""
    return f"{path} {ending}: it holds {len(log.audits)}{planned} audits."


def _row(audit: LoggedAudit, log: InspectLog, path: Path, dims: Dims) -> Row:
    result = audit.result
    scores, reason = _known_scores(result, dims)
    return Row(
        seed=audit.seed,
        scores=scores,
        reason=reason,
        run=f"{path}/{audit.epoch}",
        scoring_config=tuple(sorted(log.scoring_config.items())),
        seconds=result.seconds or None,
        cost=sum(result.usage.values(), Usage()).cost if result.usage else None,
        uuid=audit.uuid,
    )


def _known_scores(result: AuditResult, dims: Dims) -> tuple[dict[str, float] | None, str]:
    """The scores, or the reason why there are none."""
    if result.failure:
        return None, result.failure.message
    known = {name: score for name, score in (result.scores or {}).items() if name in dims}
    try:
        return (dims.check(known), "") if known else (None, "it scores no known dim")
    except GeodeError as error:
        return None, str(error)
