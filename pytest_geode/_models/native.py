"""Keeping a provider's own blocks, such as signed reasoning, to be passed back unchanged.

Providers reject blocks that come from another model or whose turn was edited. So the blocks are
sealed with a hash of what they belong to, and a turn whose seal no longer fits is sent without.
"""

from pytest_geode._models.base import Json
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, digest


def _seal(message: Message, settings: ModelSettings, context: str) -> str:
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return digest(settings.api, settings.model, context, message.content, calls)


def keep(
    message: Message, blocks: list[Json], settings: ModelSettings, context: str = ""
) -> Message:
    """`message` with its blocks. `context` is a hash of whatever else they are bound to."""
    sealed = {"seal": _seal(message, settings, context), "blocks": blocks}
    return message.model_copy(update={"native": (sealed,)})


def kept(message: Message, settings: ModelSettings, context: str = "") -> list[Json]:
    """The blocks that can be passed back with `message`, if any."""
    for sealed in message.native:
        if sealed.get("seal") == _seal(message, settings, context):
            return list(sealed["blocks"])
    return []
