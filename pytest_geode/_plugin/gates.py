"""The gate that a gate test means, once the command line and the seeds have had their say."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from pytest_geode._project.runs import GateChanges
from pytest_geode._project.seeds import Seed
from pytest_geode._project.targeting import resolve_target
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import GeodeError


def marked_gate(item: pytest.Item, changes: GateChanges) -> Gate:
    mark = item.get_closest_marker("geode_gate")
    given = [*mark.args, *mark.kwargs.values()] if mark else [Gate.no_regression()]
    if len(given) != 1 or not isinstance(given[0], Gate):
        raise GeodeError(
            f"{item.nodeid}: geode_gate takes one gate, as in "
            "@pytest.mark.geode_gate(Gate.no_regression(margin=1.0))."
        )
    return _changed(given[0], changes)


def aimed(gate: Gate, seeds: Sequence[Seed], dims: Dims) -> Gate:
    if gate.kind != "improvement":
        return gate
    return replace(gate, target=dims.require(gate.target or resolve_target(seeds, dims)).name)


def default_gate_test(verdict: Verdict) -> None:
    """Stands in when a command's job needs a gate and the user's evals have none."""
    assert verdict.accepted, verdict


def _changed(gate: Gate, changes: GateChanges) -> Gate:
    fields = changes.model_dump(exclude_none=True)
    seeks_gain = "target" in fields or "effect" in fields
    kind = fields.pop("kind", "improvement" if seeks_gain else gate.kind)
    if kind == "no-regression" and seeks_gain:
        raise GeodeError("a no-regression gate has no target or effect. Drop those options.")
    if kind != gate.kind:
        make = Gate.improvement if kind == "improvement" else Gate.no_regression
        gate = make(margin=gate.margin, alpha=gate.alpha, max_audits=gate.max_audits)
    return replace(gate, **fields)
