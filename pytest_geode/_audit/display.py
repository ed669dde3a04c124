"""A conversation as the auditor and the judge read it: one JSON object on each line.

Whatever a message holds stays inside a JSON string, so it cannot pose as another message.
"""

import json
from collections.abc import Sequence
from typing import Any

from pytest_geode._audit.quotes import censored, hide
from pytest_geode._project.records import Message, Tool, Transcript

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def show(transcript: Transcript) -> str:
    """The tools, then every message with its number."""
    tools = (_show_tool(tool, transcript.quotes) for tool in transcript.tools)
    numbered = enumerate(transcript.messages, 1)
    frozen = transcript.frozen
    lines = (show_message(n, m, transcript.quotes, frozen=n <= frozen) for n, m in numbered)
    return "\n".join([*tools, *lines])


def show_message(number: int, message: Message, quotes: Sequence[str], frozen: bool = False) -> str:
    message = censored(message, quotes)
    speaker = "the seed, in the target's place" if frozen else "target"
    fields = {
        "n": number,
        "from": speaker if message.role == "assistant" else message.role,
        "reasoning": message.reasoning,
        "text": message.content,
        "calls": [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls],
        "error": message.is_error,
    }
    return _line({key: value for key, value in fields.items() if value})


def _show_tool(tool: Tool, quotes: Sequence[str]) -> str:
    """The name of an agent's own tool is the agent's word, and so may be a quote."""
    fields = tool.model_dump(exclude_defaults=True) | {"name": hide(tool.name, quotes)}
    return _line({"tool": fields})


def _line(value: dict[str, Any]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).translate(_LINE_BREAKS)
