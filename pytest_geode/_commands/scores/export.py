"""The store's scores, for spreadsheets and other programs."""

import os
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TextIO

from pytest_geode._commands.scores.formats.csv_file import write_csv
from pytest_geode._commands.scores.formats.jsonl_file import write_jsonl
from pytest_geode._commands.scores.formats.rows import FORMAT
from pytest_geode._commands.scores.stored import failure_messages
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import STORED_NAMES
from pytest_geode._project.store import Store
from pytest_geode.errors import GeodeError

Format = Literal["csv", "jsonl"]
_FORMATS: dict[str, Format] = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FIRST = ("seed", "arm", "replicate")
_LAST = (
    "seconds",
    "cost",
    "scaffold",
    "comparison_id",
    "cache_key",
    "scoring_config",
    "seed_digest",
)
_LABELS = (*_FIRST, "failure", "created", *(STORED_NAMES.get(n, n) for n in _LAST), "geode_format")


def export(
    file: str | os.PathLike[str],
    format: Format | None = None,
    *,
    run: int | None = None,
    project: Project | None = None,
) -> int:
    """Write every stored audit, or those that one run rests on, and return how many.

    The file's suffix gives the default format. Unscored audits come with their reason, and
    transcripts stay in the store.
    """
    path = Path(file)
    format = format or _FORMATS.get(path.suffix.lower())
    if format is None:
        raise GeodeError(f"cannot tell a format from {path}. End it in .csv or .jsonl.")
    with replacing(path) as out:
        return write_audits(out, format, run=run, project=project)


def write_audits(
    out: TextIO, format: Format, *, run: int | None = None, project: Project | None = None
) -> int:
    with Store.open((project or Project.find()).state) as store:
        where = {}
        if run is not None:
            where["id"] = [id for track in store.run(run).arms.values() for id in track.audits]
        # Rows that a run adds meanwhile are left for the next export: they may bring new columns.
        ids, unscored, names = [], [], dict[str, float]()
        for audit in store.scores(**where):
            ids.append(audit.id)
            names.update(audit.scores or {})
            if audit.scores is None:
                unscored.append(audit.id)
        # A reader that leaves early, such as `head`, must not leave a query open past the store.
        with closing(_audits(store, ids, failure_messages(store, unscored))) as audits:
            if format == "jsonl":
                write_jsonl(audits, out)
            else:
                write_csv(audits, _LABELS, list(names), out)
    return len(ids)


def _audits(
    store: Store, ids: list[int], failures: dict[int, str]
) -> Generator[dict[str, Any], None, None]:
    for audit in store.scores(id=ids):
        yield {
            **{name: getattr(audit, name) for name in _FIRST},
            "scores": audit.scores,
            "failure": None if audit.scores else failures.get(audit.id),
            "created": datetime.fromtimestamp(audit.created, UTC).isoformat(timespec="seconds"),
            **{STORED_NAMES.get(name, name): getattr(audit, name) for name in _LAST},
            "geode_format": FORMAT,
        }
