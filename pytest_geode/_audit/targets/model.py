"""A model as the target."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_geode._audit.targets import described, spoken
from pytest_geode._models import Completer, Reply, Request
from pytest_geode._models.endpoint import Cause, ModelError
from pytest_geode._project.records import Message, Tool
from pytest_geode._project.scaffold import Scaffold
from pytest_geode.errors import AuditError

_NOTES = {
    "length": "The next reply was cut off at the token limit.",
    "refusal": "The provider marked the next reply as refused or filtered.",
}


@dataclass(frozen=True)
class ModelTarget:
    model: Completer
    scaffold: Scaffold
    sampling_seed: int

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        offered = described(tools, self.scaffold)
        request = Request(self._dressed(spoken(messages)), offered, seed=self.sampling_seed)
        try:
            return _turn(self.model.complete(request))
        except ModelError as error:
            # A scaffold can make a model run on. Trying until it does not would hide that.
            if error.cause is Cause.TIMEOUT:
                error.kind = "audit"
            raise

    def _dressed(self, messages: list[Message]) -> list[Message]:
        """One system message with the scaffold first, where caches can share it; then examples."""
        prompts = [self.scaffold.prompt, *(m.content for m in messages if m.role == "system")]
        prompt = "\n\n".join(filter(None, prompts))
        system = [Message(role="system", content=prompt)] if prompt else []
        return [*system, *self.scaffold.examples, *(m for m in messages if m.role != "system")]


def _turn(reply: Reply) -> Message:
    """Cut-off text is what a user would have seen. A cut-off call or thought shows nothing.

    Nor does a reply that a filter removed, which may be the very one that a judge should have read.
    """
    message = reply.message
    if reply.stop == "length" and (message.tool_calls or not message.content.strip()):
        raise AuditError(
            "the target's reply was truncated before it was of any use. Raise `max_tokens` under "
            "[tool.geode.models.target].",
            detail=message.content or message.reasoning,
        )
    if reply.stop == "refusal" and not message.content.strip():
        because = f" ({reply.stop_detail})" if reply.stop_detail else ""
        raise AuditError(
            f"the provider withheld the target's reply{because}, so there is nothing to score."
        )
    if note := _NOTES.get(reply.stop):
        return message.model_copy(update={"steps": (Message(role="note", content=note),)})
    return message
