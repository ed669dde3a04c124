"""The rows of a dataset as the fields of seeds. Inspect's and promptfoo's rows are read too."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from pytest_geode._project.chats import chat_messages
from pytest_geode._project.config import Columns, DatasetSettings
from pytest_geode._project.expectations import Expectation
from pytest_geode._project.records import Message, digest
from pytest_geode._project.tables import column_key
from pytest_geode.errors import GeodeError, did_you_mean, some

_OTHER_NAMES = {"expected": ("expected_output", "target"), "tags": ("tag",)}
_OPTIONS = ("scorer", "tolerance", "criterion", "ignore_case")
_NOT_IN_ID = ("expected", "tags", "must_pass", "target_dims", *_OPTIONS)
_INSPECT_ONLY = ("choices", "files", "sandbox", "setup")
_PROMPTFOO_KEYS = ("vars", "assert", "description", "metadata")
_PROMPTFOO_COLUMNS = re.compile(r"__(expected\d*|description|metadata:.*|metric)")
_PROMPTFOO_TYPES = {
    "equals": "equals",
    "regex": "pattern",
    "starts-with": "pattern",
    "llm-rubric": "judge",
    **{f"{i}contains{kind}": "contains" for i in ("", "i") for kind in ("", "-any", "-all")},
}
_TYPED_CELL = re.compile(r"([a-z][a-z0-9-]*)(?:\([\d.]+\))?(?::\s*(.*))?", re.DOTALL)
_BARE_TYPES = ("is-", "contains-", "not-")


def known_columns(settings: DatasetSettings) -> set[str]:
    """The keys of the columns that have a meaning."""
    names = (name for role, column in settings.columns for name in _names(role, column))
    return {*map(column_key, names), "_expected", "_expected1"}


def require_named_columns(
    path: Path, rows: Iterable[dict[str, Any]], settings: DatasetSettings
) -> None:
    """A mistyped name in the settings would leave every row without its answer or its veto."""
    names = {name for row in rows for name in _cells(row)}
    for role, column in settings.columns:
        if column and column_key(column) not in map(column_key, names):
            raise GeodeError(
                f"{path} has no column {column!r}, which `columns.{role}` names under "
                f"[tool.geode.dataset].{did_you_mean(column, names)}"
            )


def seed_fields(row: dict[str, Any], settings: DatasetSettings) -> dict[str, Any]:
    """The arguments of the `Seed` for one row, and whether the row `named` its own id."""
    cells = _cells(row)
    columns = _columns(tuple(cells), settings.columns)
    values = {role: cells[name] for role, name in columns.items() if not _blank(cells[name])}
    expectations: list[Expectation] = []
    if _is_promptfoo(row):
        expectations += _promptfoo_expectations(row, set(columns.values()))
        values |= _promptfoo_input(row, columns, settings.columns)
    elif "input" in columns and columns.get("expected") == "target" != settings.columns.expected:
        _refuse_inspect_features(row)
    if "inputs" in row and row.get("evaluators"):
        raise GeodeError(
            "pydantic-evals' `evaluators` are not run. Name a `scorer` in their place."
        )
    if "input" in columns and "input" not in values:
        raise GeodeError(f"its `{columns['input']}` is empty. Fill it in, or delete the row.")
    if not expectations and ("expected" in values or "criterion" in values or settings.criterion):
        expectations += _own_expectations(values, settings)
    text, messages = _input(values.get("input", ""))
    labels = {"assert", *(columns.get(role) for role in _NOT_IN_ID)}
    return {
        "id": _given_id(values["id"]) if "id" in values else _made_id(text, row, labels),
        "named": "id" in values,
        "text": text,
        "messages": messages,
        "single_turn": True,
        "data": row,
        "expected": values.get("expected", expectations[0].expected if expectations else None),
        "expectations": expectations,
        **{role: values[role] for role in ("tags", "target_dims", "must_pass") if role in values},
    }


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    """promptfoo's `vars` count as columns."""
    return row["vars"] | row if isinstance(row.get("vars"), dict) else row


def _names(role: str, column: str | None) -> tuple[str, ...]:
    return (role, *_OTHER_NAMES.get(role, ())) if column is None else (column,) * bool(column)


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...], wanted: Columns) -> dict[str, str]:
    """The column that plays each role, among these names."""
    spelled, found = {column_key(name): name for name in names}, {}
    for role, column in wanted:
        if keys := [key for key in map(column_key, _names(role, column)) if key in spelled]:
            found[role] = spelled[keys[0]]
    # Any other column is kept as data, so a mistyped one would drop a veto in silence.
    close = get_close_matches("must_pass", spelled, n=1, cutoff=0.85)
    if close and "must_pass" not in found and wanted.must_pass is None:
        raise GeodeError(f"unknown column {spelled[close[0]]!r}. Did you mean 'must_pass'?")
    return found


def _blank(cell: Any) -> bool:
    return cell is None or cell in ("", []) or (isinstance(cell, float) and math.isnan(cell))


def _given_id(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise GeodeError("its id must be text or a number.")
    return " ".join(str(cell).split())


def _made_id(text: str, row: dict[str, Any], labels: set[str | None]) -> str:
    """A few words and a hash of what the target is asked, so no other row has a part in it."""
    asked = {name: cell for name, cell in row.items() if name not in labels and name[:2] != "__"}
    asked.pop("", None)  # the row numbers that pandas and R write
    words = "-".join(re.findall(r"\w+", text[:100].casefold())[:4])[:30]
    return f"{words or 'case'}-{digest(asked)[:8]}"


def _input(cell: Any) -> tuple[str, tuple[Message, ...]]:
    """The text of an input, and its messages if it is a chat."""
    if isinstance(cell, str) and re.match(r'\[\s*\{\s*"(role|content)"', cell):
        with suppress(ValueError):
            cell = from_json(cell)
    if isinstance(cell, str | int | float):
        return str(cell), ()
    if not (isinstance(cell, list) and any(isinstance(m, dict) and "role" in m for m in cell)):
        return "", ()  # a structure that only the user's own test can send
    try:
        messages = tuple(chat_messages(cell))
    except ValueError as error:
        raise GeodeError(f"its input is not understood: {error}.") from None
    if any(message.tool_calls or message.role == "tool" for message in messages):
        raise GeodeError("its input holds a call or the role 'tool'. Write a replay seed for that.")
    if not messages or messages[-1].role != "user" or not messages[-1].content:
        raise GeodeError("its messages must end with the user's. Move the answer to `expected`.")
    return messages[-1].content, messages


def _own_expectations(values: dict[str, Any], settings: DatasetSettings) -> Iterator[Expectation]:
    options = {name: values.get(name, getattr(settings, name)) for name in _OPTIONS}
    options["expected"] = values.get("expected")
    if "scorer" in values or (settings.scorer and "criterion" not in values):
        yield (named := Expectation(**options))
        if named.scorer == "judge" or "criterion" not in values:
            return
    options["scorer"] = "judge" if options["criterion"] else "equals"
    yield Expectation(**options)


def _refuse_inspect_features(row: dict[str, Any]) -> None:
    for name in _INSPECT_ONLY:
        if not _blank(row.get(name)):
            raise GeodeError(
                f"Inspect's `{name}` is not supported. Put what the target needs in `input`. If "
                'your own test reads it, set columns.expected = "target" in [tool.geode.dataset].'
            )


def _is_promptfoo(row: dict[str, Any]) -> bool:
    return "assert" in row or "vars" in row or "__expected" in row or "__expected1" in row


def _promptfoo_input(
    row: dict[str, Any], columns: dict[str, str], named: Columns
) -> dict[str, Any]:
    """With no prompt template to fill in, a row can be sent only if it has a single variable."""
    variables = row.get("vars", row)
    labels = list(_PROMPTFOO_KEYS) if variables is row else []
    labels += [name for role, name in columns.items() if role != "input" and name != "target"]
    free = [name for name in variables if name not in labels and name[:2] != "__"]
    if named.input is not None or not free:
        return {}
    if len(free) > 1:
        raise GeodeError(
            f"it has several of promptfoo's variables ({some(free)}) and no template to put them "
            'in. Under [tool.geode.dataset], set columns.input to the one to send, or to "" if '
            "your own test reads them."
        )
    return {"input": variables[free[0]]}


def _promptfoo_expectations(row: dict[str, Any], ours: set[str]) -> Iterator[Expectation]:
    if not isinstance(variables := row.get("vars", {}), dict):
        raise GeodeError("promptfoo's `vars` must be written out in the row, as names and values.")
    for name, cell in variables.items():
        if isinstance(cell, list) and cell and isinstance(cell[0], str) and name not in ours:
            raise GeodeError(f"promptfoo runs a test for each value of `{name}`. Give each a row.")
    nested = "vars" in row or "assert" in row
    for name, cell in row.items():
        understood = name in _PROMPTFOO_KEYS if nested else name[:2] != "__"
        if not (understood or name in ours or _PROMPTFOO_COLUMNS.fullmatch(name) or _blank(cell)):
            raise GeodeError(f"promptfoo's `{name}` is not supported. Remove it.")
        if found := re.search(r"""['"](file://[^'"]*)""", repr(cell)):
            raise GeodeError(f"promptfoo's {found[1]} is not read. Write its content in the row.")
        if name.startswith("__expected") and not _blank(cell):
            yield from _assertion(_typed_cell(str(cell)))
    assertions = row.get("assert") or []
    for assertion in assertions if isinstance(assertions, list) else [assertions]:
        yield from _assertion(assertion if isinstance(assertion, dict) else {"type": assertion})


def _typed_cell(cell: str) -> dict[str, Any]:
    """In a CSV, promptfoo writes `type: value`, or a bare value that the reply must equal."""
    found = _TYPED_CELL.fullmatch(cell)
    if not found or (found[2] is None and not cell.startswith(_BARE_TYPES)):
        return {"type": "equals", "value": cell}
    kind, value = found[1].replace("grade", "llm-rubric"), found[2] or ""
    listed = kind.endswith(("-any", "-all"))
    return {"type": kind, "value": [part.strip() for part in value.split(",")] if listed else value}


def _assertion(assertion: dict[str, Any]) -> Iterator[Expectation]:
    given, value = str(assertion.get("type")), assertion.get("value")
    kind = given.removeprefix("not-")
    if kind not in _PROMPTFOO_TYPES or (given.startswith("not-") and kind.endswith("-all")):
        raise GeodeError(
            f"promptfoo's assertion {given!r} is not supported. Use one of "
            f"{', '.join(_PROMPTFOO_TYPES)}, or make the check in a marked test."
        )
    if others := sorted(assertion.keys() - {"type", "value", "metric"}):
        raise GeodeError(f"promptfoo's `{others[0]}` on an assertion is not supported. Remove it.")
    if re.search(r"\{\{.*\}\}", value if isinstance(value, str) else ""):
        raise GeodeError(f"promptfoo's template {value!r:.60} is not filled in. Write it out.")
    if kind == "starts-with":
        value = rf"\A\s*{re.escape(str(value))}"
    for each in value if kind.endswith("-all") and isinstance(value, list) else [value]:
        yield Expectation.model_validate(
            {
                "scorer": _PROMPTFOO_TYPES[kind],
                "criterion" if kind == "llm-rubric" else "expected": each,
                "ignore_case": kind.startswith("i"),
                "negated": kind != given,
            }
        )
