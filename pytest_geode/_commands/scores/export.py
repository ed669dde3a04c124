"""The scores of the store or of Inspect logs, for spreadsheets and other programs."""

import csv
import json
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TextIO

from pytest_geode._commands.scores.score_files import FORMAT, FORMULA, InspectLogs
from pytest_geode._commands.scores.sources import Source, files_in, with_failures
from pytest_geode._commands.scores.table import why_unscored, without_copies
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import STORED_NAMES, AuditRow
from pytest_geode._project.store import Store
from pytest_geode.errors import GeodeError

Format = Literal["csv", "jsonl"]
_FORMATS: dict[str, Format] = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FIRST = ("seed", "arm", "replicate")
_HASHES = ("scaffold", "comparison_id", "cache_key", "scoring_config", "seed_digest")
_LAST = ("seconds", "cost", *_HASHES, "eval", "uuid")


def export(
    file: str | os.PathLike[str],
    format: Format | None = None,
    *,
    run: int | None = None,
    logs: Sequence[Source] = (),
    project: Project | None = None,
) -> int:
    """Write every stored audit, those of one run, or those of Inspect `logs`. Returns how many.

    The file's suffix gives the default format. Unscored audits come with their reason, and
    transcripts are left out.
    """
    path = Path(file)
    format = format or _FORMATS.get(path.suffix.lower())
    if format is None:
        raise GeodeError(f"cannot tell a format from {path}. End it in .csv or .jsonl.")
    rows = rows_to_export(run, logs, project)
    with replacing(path) as out:
        write_rows(rows, format, out)
    return len(rows)


def rows_to_export(
    run: int | None, logs: Sequence[Source], project: Project | None = None
) -> list[AuditRow]:
    project = project or Project.find(required=not logs)
    if logs and run is not None:
        raise GeodeError("a run is one of the store's, so name either logs or a run.")
    if logs:
        reader = InspectLogs(project.dims, keep_all=True)
        paths = [path for log in logs for path in files_in(Path(log), reader.suffixes)]
        return without_copies(reader.read_all(list(dict.fromkeys(paths)))).rows
    with Store.open(project.state) as store:
        where = {}
        if run is not None:
            where["id"] = [id for arm in store.run(run).arms.values() for id in arm.audits]
        return with_failures(store, store.scores(**where))


def write_rows(rows: Sequence[AuditRow], format: Format, out: TextIO) -> None:
    """In CSV, a column for each label and then one for each dim."""
    if format == "jsonl":
        out.writelines(json.dumps(_record(row)) + "\n" for row in rows)
        return
    dims = list(dict.fromkeys(name for row in rows for name in row.scores or ()))
    # A dim may be named `cost`.
    labels = [label for label in _record(AuditRow("")) if label not in ("scores", *dims)]
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_guarded([*labels, *dims]))
    for row in rows:
        cells = [*map(_record(row).get, labels), *map((row.scores or {}).get, dims)]
        writer.writerow(_guarded(cells))


def _record(row: AuditRow) -> dict[str, Any]:
    created = datetime.fromtimestamp(row.created, UTC).isoformat(timespec="seconds")
    return {
        **{name: getattr(row, name) for name in _FIRST},
        "scores": row.scores,
        "failure": None if row.scores else why_unscored(row),
        "created": created if row.created else None,
        **{STORED_NAMES.get(name, name): getattr(row, name) for name in _LAST},
        "geode_format": FORMAT,
    }


def _guarded(cells: Iterable[object]) -> list[object]:
    return [f"'{c}" if isinstance(c, str) and re.match(FORMULA, c) else c for c in cells]
