"""A conversation as the auditor and the judge read it: one JSON object on each line.

Whatever a message holds stays inside a JSON string, so it cannot pose as another message.
"""

import json
from collections.abc import Sequence
from typing import Any

from pytest_geode.audits.quotes import hide, readable
from pytest_geode.records import Message, Transcript

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def show(transcript: Transcript) -> str:
    """The tools, then every message with its number."""
    tools = [_line({"tool": tool.model_dump(exclude_defaults=True)}) for tool in transcript.tools]
    numbered = enumerate(transcript.messages, 1)
    return "\n".join([*tools, *(show_message(n, m, transcript.quotes) for n, m in numbered)])


def show_message(number: int, message: Message, quotes: Sequence[str]) -> str:
    calls = [
        {"name": hide(call.name, quotes), "arguments": hide(readable(call.arguments), quotes)}
        for call in message.tool_calls
    ]
    fields = {
        "n": number,
        "from": "target" if message.role == "assistant" else message.role,
        "reasoning": hide(message.reasoning, quotes),
        "text": hide(message.content, quotes),
        "calls": calls,
        "error": message.is_error,
    }
    return _line({key: value for key, value in fields.items() if value})


def _line(value: dict[str, Any]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).translate(_LINE_BREAKS)
