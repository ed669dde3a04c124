"""The models and the target of one audit, each held to its limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_geode._audit.assignment import Assignment
from pytest_geode._audit.meter import Clock, Meter
from pytest_geode._audit.targets import Target
from pytest_geode._audit.targets.agent import open_agent
from pytest_geode._audit.targets.model import ModelTarget
from pytest_geode._audit.token_limits import token_limits
from pytest_geode._project.config import CallableSettings, CommandSettings
from pytest_geode._project.records import Role, Usage
from pytest_geode.errors import AuditError


class AuditModels:
    """Between them, they have `audit_timeout` seconds from now."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._clock = Clock(assignment.settings.audit_timeout)
        self._allowed = token_limits(
            assignment.settings,
            assignment.seed,
            assignment.scaffold,
            assignment.dims,
            assignment.scorers,
        )
        self._meters: dict[Role, Meter] = {}

    @property
    def usage(self) -> dict[Role, Usage]:
        return {role: meter.usage for role, meter in self._meters.items()}

    def model(self, role: Role) -> Meter:
        if role not in self._meters:
            if role not in self._allowed:
                raise AuditError(f"no {role} is set. Add [tool.geode.models.{role}].", "fatal")
            self._meters[role] = Meter(role, self._allowed[role], self._clock)
        return self._meters[role]

    @contextmanager
    def target(self) -> Iterator[Target]:
        given = self._assignment
        settings = given.settings.models.target
        if isinstance(settings, CallableSettings | CommandSettings):
            with open_agent(given, settings, self._clock) as agent:
                yield agent
        else:
            yield ModelTarget(self.model("target"), given.scaffold, given.sampling_seed)
