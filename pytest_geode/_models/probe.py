"""Finding out whether a server passes tools on to its model.

Some accept `tools` and leave them out of the prompt. Their token counts hint at it: padding
lengthens the prompt when it is in a message, and not when it is in a tool's description. A server
that reports no counts, or always the same, shows no such difference and is trusted.
"""

import secrets
from collections.abc import Callable

from pytest_geode._models.base import Reply, Request
from pytest_geode._project.records import Message, Tool
from pytest_geode.errors import AuditError

PROBE_TOOL = "geode_probe"
_PADDING_WORDS = 400
_MOST_CHARACTERS_PER_TOKEN = 12


def is_plausible(request: Request, reply: Reply) -> bool:
    """Whether the reply's count could come from a tokenizer, so that a probe would tell."""
    characters = sum(len(message.content) for message in request.turns)
    return reply.usage.input_tokens * _MOST_CHARACTERS_PER_TOKEN > characters


def drops_tools(call: Callable[[Request], Reply]) -> bool:
    """Whether the counts say so. It takes a request of about 500 tokens, or two if they do."""
    try:
        return _padding_goes_missing(call)
    except AuditError as error:
        if error.kind != "audit":
            raise
        return False  # it refuses the probe itself, say for a token limit below its thinking budget


def _padding_goes_missing(call: Callable[[Request], Reply]) -> bool:
    # Some servers leave cached tokens out of their count, so no two probes start alike.
    padding = secrets.token_hex(4) + " word" * _PADDING_WORDS
    in_tool = call(_probe("", padding))
    if in_tool.message.tool_calls or in_tool.usage.input_tokens >= _PADDING_WORDS:
        return False
    in_message = call(_probe(padding, ""))
    return in_message.usage.input_tokens - in_tool.usage.input_tokens >= _PADDING_WORDS / 2


def _probe(text: str, description: str) -> Request:
    message = Message(role="user", content=f"Call {PROBE_TOOL}. {text}")
    return Request([message], [Tool(name=PROBE_TOOL, description=description)], max_tokens=32)
