"""A gate's settings, and what it refuses before anything is spent."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from pytest_geode import Dim, Gate, GeodeError, Verdict
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.settings import margin_from_text
from tests.stats.audits import GUARD, TARGET, pool, steady

CLEAN = {GUARD: 1}


def unpaid(seed, arm):
    raise AssertionError("an audit was paid for")


def test_a_gate_and_its_verdict_survive_json():
    gate = Gate.improvement(
        TARGET, effect=2.0, margin={GUARD: 3.0, "tokens": "10%"}, max_audits=200
    )
    verdict = gate.run(steady({TARGET: 10, GUARD: 1}, {TARGET: 1, GUARD: 1}), pool(3))
    for kind, value in ((Gate, gate), (Verdict, verdict)):
        adapter = TypeAdapter(kind)
        assert adapter.validate_json(adapter.dump_json(value)) == value


def test_workers_can_size_a_gate_without_numpy():
    code = (
        "import sys; from pytest_geode import Gate; from pytest_geode._stats.dims import Dims;"
        "Gate.improvement('overrefusal').budget(10, Dims()); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 5}, "alpha must lie"),
        ({"alpha": float("nan")}, "alpha must be a number"),
        ({"power": 1}, "power must be"),
        ({"effect": -0.5}, "effect must be a number above 0"),
        ({"margin": 9}, "below 9"),
        ({"margin": "1"}, "margin must be a number"),
        ({"max_audits": 0}, "whole number"),
        ({"max_audits": 10.5}, "whole number"),
        ({"target": ["a", "b"]}, "one dim"),
        ({"kind": "regression"}, "'improvement' or 'no-regression'"),
        ({"kind": "no-regression"}, "no target"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(GeodeError, match=message):
        replace(Gate.improvement(TARGET), **change)


@pytest.mark.parametrize(
    ("gate", "seeds", "k", "message"),
    [
        (Gate.no_regression(), [], None, "at least one seed"),
        (Gate.no_regression(), ["a", "b", "a"], None, "duplicate seed ids: 'a'"),
        (Gate.no_regression(), "abc", None, "not one string"),
        (Gate.no_regression(), pool(10), 0, "K must be"),
        (Gate.no_regression(), pool(10), 2, "60 audits. Give at least K=3"),
        (Gate.no_regression(max_audits=40), pool(10), None, "at least max_audits=60"),
        (Gate.improvement(TARGET), pool(1), 2, "at least K=7"),
        (Gate.improvement("broken_tools", max_audits=99), pool(3), None, "Did you mean"),
        (Gate.improvement(TARGET, effect=9), pool(3), None, "out of reach"),
        (Gate.improvement(TARGET, max_audits=10**6), pool(3), None, "the limit is 200,000"),
    ],
)
def test_refused_before_spending(gate, seeds, k, message):
    with pytest.raises(GeodeError, match=message):
        gate.run(unpaid, seeds, k=k)


@pytest.mark.parametrize("dims", [Dim("tone"), {"tone": Dim("tone")}])
def test_dims_come_as_a_list(dims):
    with pytest.raises(GeodeError, match="list of Dim"):
        Gate.no_regression().run(unpaid, pool(3), dims=dims)


def test_known_guards_raise_the_least_k_of_an_improvement_gate():
    gate = Gate.improvement(TARGET)
    assert Comparison(gate, pool(10), dims=Dims(), k=1, scored=[TARGET]).wanted()
    with pytest.raises(GeodeError, match="K=3"):
        Comparison(gate, pool(10), dims=Dims(), k=1, scored=[TARGET, GUARD])


@given(st.integers(1, 25), st.sampled_from([0.5, 1]), st.sampled_from([0.05, 0.005]))
def test_the_least_that_is_named_does_accept(size, margin, alpha):
    gate, audit = Gate.no_regression(margin=margin, alpha=alpha), steady(CLEAN, CLEAN)
    with pytest.raises(GeodeError) as by_k:
        gate.run(unpaid, pool(size), k=1)
    with pytest.raises(GeodeError) as by_budget:
        replace(gate, max_audits=1).run(unpaid, pool(size))
    k, budget = (int(re.findall(r"\d+", str(error.value))[-1]) for error in (by_k, by_budget))
    assert gate.run(audit, pool(size), k=k)
    assert replace(gate, max_audits=budget).run(audit, pool(size))


def test_the_default_effect_scales_and_an_explicit_one_does_not():
    dims, audit = [Dim("rate", 0, 90, "higher")], steady({"rate": 40}, {"rate": 41})
    default = Gate.improvement("rate").run(audit, pool(30), dims=dims)
    explicit = Gate.improvement("rate", effect=1).run(audit, pool(30), dims=dims)
    assert (default.effect, default.outcome) == (5, "rejected")
    assert (explicit.effect, explicit.outcome) == (1, "accepted")


@pytest.mark.parametrize(("own", "margin", "outcome"), [(None, 10, "accepted"), (3, 3, "rejected")])
def test_the_margin_scales_unless_the_dim_has_its_own(own, margin, outcome):
    dims = [Dim("rate", 0, 90, "higher", margin=own)]
    verdict = Gate.no_regression().run(steady({"rate": 80}, {"rate": 77}), pool(10), dims=dims)
    assert (verdict.dims[0].margin, verdict.outcome) == (margin, outcome)
    assert verdict.dims[0].difference == -3


def test_the_target_is_inferred_only_from_a_single_dim():
    assert Gate.improvement().run(steady({GUARD: 8}, CLEAN), pool(5)).target == GUARD
    both = {GUARD: 1, TARGET: 1}
    with pytest.raises(GeodeError, match="names no target"):
        Gate.improvement().run(steady(both, both), pool(5))


@pytest.mark.parametrize(
    ("scores", "message"),
    [({GUARD: 11}, "out of range"), ({GUARD: float("nan")}, "range"), ({"tone": 1}, "declare")],
)
def test_bad_scores(scores, message):
    with pytest.raises(GeodeError, match=message):
        Gate.no_regression().run(steady(CLEAN, scores), pool(5))


def test_a_dim_with_no_upper_end_survives_json():
    adapter, dim = TypeAdapter(Dim), Dim("latency", margin="10%")
    assert (dim.min, dim.bounded) == (0, False)
    assert adapter.validate_json(adapter.dump_json(dim)) == dim


def test_a_relative_margin_keeps_a_declared_range():
    dim = Dim("accuracy", 0, 1, "higher", margin="5%")
    assert Dims().adjusted("accuracy", min=0, max=1, better="higher", margin="5%") == dim
    assert not Dims().adjusted("latency", margin="5%").bounded
    same, scaled = {"accuracy": 0.9}, {"accuracy": 90}
    verdict = Gate.no_regression().run(steady(same, same), pool(5), dims=[dim])
    assert (verdict.outcome, verdict.dims[0].margin) == ("accepted", 0.045)
    with pytest.raises(GeodeError, match="from 0 to 1"):
        Gate.no_regression().run(steady(same, scaled), pool(5), dims=[dim])


def test_margins_on_a_command_line():
    assert margin_from_text([]) is None
    assert margin_from_text(["2", "0.5"]) == 0.5
    assert margin_from_text(["passed=0.02", "tokens=10%"]) == {"passed": 0.02, "tokens": "10%"}
    for texts in (["10%"], ["1", "passed=0.1"], ["wide"]):
        with pytest.raises(GeodeError, match="DIM=X"):
            margin_from_text(texts)


def test_an_automatic_dim_with_its_own_range_is_the_users():
    dims = Dims()
    assert dims.adjusted("tokens", max=5000) == Dim("tokens", max=5000)
    assert dims.adjusted("tokens", margin="5%").guarded
    assert not dims["tokens"].guarded
