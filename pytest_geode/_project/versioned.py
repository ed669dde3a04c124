"""Reading back a record that we wrote as JSON, with its format's version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from pytest_geode._project.records import Record
from pytest_geode.errors import GeodeError, invalid

_Record = TypeVar("_Record", bound=Record)


def parse_record(text: str, path: Path, model: type[_Record], what: str, remedy: str) -> _Record:
    """`model` has a `version` field, whose default is the newest format that can be read."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GeodeError(f"{path} is damaged: it is not valid JSON ({error}). {remedy}") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if not isinstance(version, int | float):
        raise GeodeError(f"{path} is not {what}. {remedy}")
    if version > (newest := model.model_fields["version"].default):
        raise GeodeError(
            f"{path} has format {version}, newer than {newest}. Install a newer pytest-geode."
        )
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise GeodeError(f"{invalid(path, error)}\n{remedy}") from None
