"""Inspect logs as a table of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_geode._audit.petri.inspect_log import InspectLog, read_log
from pytest_geode._audit.petri.inspect_outages import sole_reply, without_outages
from pytest_geode._commands.scores.table import ScoreTable, unscored
from pytest_geode._project.records import AuditRow
from pytest_geode._stats.dims import PASSED, Dims
from pytest_geode.errors import GeodeError, count, some


@dataclass(frozen=True)
class InspectLogs:
    """The `ScoreSource` for Inspect's logs. It drops unknown dims, unless `keep_all`."""

    dims: Dims
    keep_all: bool = False
    suffixes = (".eval",)

    def read(self, path: Path) -> ScoreTable:
        return self.read_all([path])

    def read_all(self, paths: Sequence[Path]) -> ScoreTable:
        """Logs are read together so that an outage shows even when each holds a single seed."""
        table, unfinished = ScoreTable(", ".join(map(str, paths)), []), []
        for path in paths:
            log = read_log(path)
            table.add_scoring_config(log.scoring_config)
            table.rows += (_slim(row, log) for row in log.audits)
            if log.status != "success":
                unfinished.append(_unfinished(log, path))
        if len(unfinished) > 1:
            table.notes.append(f"{count(len(unfinished), 'log')} did not finish.")
        table.notes += [f"{some(unfinished, 3)}."] * bool(unfinished)
        table.rows = without_outages(table.rows)
        if lone := self._lone_score(table.rows):
            table.notes.append(f"The score {lone} is read as the dim passed.")
            table.rows = [
                row._replace(scores=row.scores and {PASSED.name: row.scores[lone]}) for row in table
            ]
        others = sorted({n for row in table.rows for n in row.scores or () if n not in self.dims})
        if others and not self.keep_all:
            table.notes.append(
                f"Left out, until they are declared under [tool.geode.dims]: {some(others)}."
            )
        table.rows = [self._checked(row) if row.scores else row for row in table.rows]
        return table

    def _lone_score(self, rows: list[AuditRow]) -> str | None:
        """The name of the logs' only score, if it is undeclared and lies between 0 and 1."""
        scores = {item for row in rows for item in (row.scores or {}).items()}
        names = {name for name, _ in scores}
        if len(names) != 1 or names & self.dims.keys():
            return None
        return names.pop() if all(0 <= score <= 1 for _, score in scores) else None

    def _checked(self, row: AuditRow) -> AuditRow:
        known = {name: score for name, score in (row.scores or {}).items() if name in self.dims}
        try:
            checked = self.dims.check(known) if known else None
        except GeodeError as error:
            return unscored(row, str(error))
        if self.keep_all:
            return row
        return row._replace(scores=checked) if checked else unscored(row, "it scores no known dim")


def _slim(row: AuditRow, log: InspectLog) -> AuditRow:
    """Hundreds of logs must fit in memory, so a transcript stays only if it may show an outage."""
    if not log.has_answers and sole_reply(row):
        return row
    return row._replace(result=row.result.model_copy(update={"transcript": None}))


def _unfinished(log: InspectLog, path: Path) -> str:
    ending = "ended in an error" if log.status == "error" else "was interrupted"
    planned = f" of {log.planned} planned" if log.planned else ""
    return f"{path} {ending}: it holds {len(log.audits)}{planned} audits"
