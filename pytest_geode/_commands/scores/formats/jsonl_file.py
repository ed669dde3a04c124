"""Score tables as JSON Lines: an object per audit, its dims at the top level or under `scores`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from pytest_geode._commands.scores.formats.cells import MAX_BYTES, column_key, table_of
from pytest_geode._commands.scores.formats.rows import Table
from pytest_geode._project.files import read_text
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError


def read_jsonl(path: Path, dims: Dims) -> Table:
    return table_of(path, _lines(read_text(path, MAX_BYTES), path), dims)


def _lines(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            yield number, _flat(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise GeodeError(
                f"{path}, line {number}: {getattr(error, 'msg', error)}. Each line must hold one "
                'whole JSON object, like {"seed": "refund", "scores": {"broken_tool_use": 4}}.'
            ) from None


def _flat(audit: object) -> dict[str, Any]:
    if not isinstance(audit, dict):
        raise ValueError("not an object")
    scores = next((value for key, value in audit.items() if column_key(key) == "scores"), None)
    if not isinstance(scores, dict | None):
        raise ValueError("`scores` is neither an object nor null")
    return audit | (scores or {})


def write_jsonl(audits: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    out.writelines(json.dumps(audit) + "\n" for audit in audits)
