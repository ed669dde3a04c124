"""Holding back scores while a server seems to drop the tools that it is sent.

A model that never saw its tools would be scored for not using them. Token counts that leave tools
out raise the doubt (`models.probe`), but some servers just estimate theirs from the messages. A
tool call in any audit of the run, in either arm, settles it.
"""

from collections import defaultdict

from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.records import AuditResult, Failure
from pytest_geode._project.runs import Ticket

_Server = tuple[str, str | None]


class Doubts:
    def __init__(self) -> None:
        self._cleared: set[_Server] = set()
        self._held: dict[_Server, dict[Ticket, AuditResult]] = defaultdict(dict)

    def add(
        self, ticket: Ticket, settings: Settings, result: AuditResult
    ) -> tuple[AuditResult, dict[Ticket, AuditResult]]:
        """What to store for this audit, and the earlier results that it shows to be sound."""
        target, transcript = settings.models.target, result.transcript
        if not (isinstance(target, ModelSettings) and transcript):
            return result, {}
        server = target.model, target.address
        if any(reply.tool_calls for reply in transcript.replies):
            self._cleared.add(server)
            return result, self._held.pop(server, {})
        if server in self._cleared or not transcript.tools_in_doubt:
            return result, {}
        self._held[server][ticket] = result
        return result.model_copy(update={"scores": None, "failure": _dropped(target)}), {}


def _dropped(target: ModelSettings) -> Failure:
    message = (
        f"the server of {target.model!r} drops the tools that it is sent: they add nothing to its "
        "count of prompt tokens, and no audit has made a call. Give it a chat template with tool "
        "calling, or use a model that has one."
    )
    return Failure(kind="outage", message=message)
