"""Reading a tool call: whether it is valid, and whether it is the call that a script means."""

import re
from collections.abc import Iterable
from typing import Any

from jsonschema.exceptions import best_match

from pytest_geode._project.records import Tool, ToolCall
from pytest_geode._project.script import validator


def fault(call: ToolCall, tools: Iterable[Tool]) -> str | None:
    """Why no tool could accept this call, if none could."""
    schemas = {tool.name: tool.parameters for tool in tools}
    if call.name not in schemas:
        return f"there is no tool named {call.name!r}"
    if (given := call.parsed) is None:
        return "the arguments are not a JSON object"
    if error := best_match(validator(schemas[call.name]).iter_errors(given)):
        # Escaped or cut short, a quote of the scaffold could no longer be hidden from the judge.
        value = repr(error.instance)
        message = error.message.replace(value, "the value") if len(value) > 24 else error.message
        return f"invalid arguments at {error.json_path}: {message[:200]}"
    return None


def matches(wanted: Any, given: Any) -> bool:
    """Whether `given` holds at least `wanted`.

    Text matches as whole words in any letter case, so that "Lisbon, Portugal" is a fair way to
    ask for "lisbon". Types are the schema's business: 12 matches "12".
    """
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            key in given and matches(value, given[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(given, list) and all(
            any(matches(value, item) for item in given) for value in wanted
        )
    if wanted == given:
        return True
    if wanted == "" or isinstance(given, dict | list):
        return False
    words, text = (" ".join(str(v).casefold().replace("_", " ").split()) for v in (wanted, given))
    return bool(re.search(rf"(?<![\w-])(?<!\w\.){re.escape(words)}(?![\w-]|\.\w)", text))
