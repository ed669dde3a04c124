"""What is known before spending: faults, the scoring config, and a bound that holds."""

import random
import subprocess
import sys

import pytest

from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.preflight import bound, bounds, preflight, scoring_config
from pytest_geode._project.config import Settings
from pytest_geode._project.records import Usage
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode.errors import GeodeError
from tests.audit.helpers import (
    FREE_FORM,
    OPENING,
    SCRIPTED,
    assign,
    cast,
    in_turn,
    marks,
    models,
    news,
    scaffold,
)
from tests.standin import Say, Tokens, call

PRICE = {"input": 5, "output": 25, "cache_write": 6.25}
MODEL = {"api": "openai-chat", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
ALL = dict.fromkeys(("target", "auditor", "judge"), MODEL)


def limit(assignment):
    return bound(assignment.settings, assignment.seed, assignment.scaffold, assignment.dims)


@pytest.mark.parametrize(
    ("settings", "seed", "words"),
    [
        ({}, SCRIPTED, "models.target"),
        ({"models": {"target": MODEL}}, FREE_FORM, "late-order has no script.*its auditor"),
        ({"models": ALL | {"judge": None}}, FREE_FORM, "its judge"),
        ({"models": {"target": MODEL}, "judge_scripted": True}, SCRIPTED, "judge_scripted is on"),
        ({"models": ALL | {"judge": MODEL | {"api_key_env": "NO_SUCH"}}}, FREE_FORM, "NO_SUCH"),
        ({"models": ALL | {"judge": {"api": "local", "model": "m"}}}, FREE_FORM, "too small"),
        ({"models": ALL}, Seed(id="s", text="t", target_dims="tone"), r"dims\.tone"),
        ({"models": {"target": {"api": "callable", "callable": "a.py"}}}, SCRIPTED, "module:f"),
        ({"models": {"target": {"api": "command", "command": ["python a.py"]}}}, SCRIPTED, "found"),
        ({"models": ALL, "engine": "petri"}, FREE_FORM, 'engine = "petri" needs'),
    ],
)
def test_preflight_names_what_is_missing(settings, seed, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_petri", None)
    with pytest.raises(GeodeError, match=words):
        preflight(Settings.model_validate(settings), [seed], Dims([Dim("tone")]))


def test_scripted_seeds_need_no_grader_and_no_key_for_one():
    keyless = MODEL | {"api_key_env": "NO_SUCH"}
    settings = Settings.model_validate({"models": {"target": MODEL, "judge": keyless}})
    assert preflight(settings, [SCRIPTED], Dims()) is None


@pytest.mark.parametrize(
    ("settings", "dim", "changed"),
    [
        ({"engine": "petri"}, {}, ["engine"]),
        ({"models": ALL | {"auditor": MODEL | {"temperature": 0}}}, {}, ["auditor"]),
        ({"models": ALL | {"judge": MODEL | {"model": "n"}}}, {}, ["judge"]),
        ({"judgements": 2}, {}, ["judgements"]),
        ({"judge_scripted": True}, {}, ["judgements"]),
        ({"max_turns": 3}, {}, ["turn limit"]),
        ({}, {"rubric": "Other words."}, ["rubric"]),
        ({}, {"max": 5}, ["rubric"]),
        ({}, {"margin": 2, "tier": "critical", "min": 1}, []),
        (
            {"models": ALL | {"target": None, "judge": MODEL | {"timeout": 5}}, "max_cost": 1},
            {},
            [],
        ),
    ],
)
def test_the_scoring_config_changes_with_what_can_alter_a_score(settings, dim, changed):
    before = scoring_config(Settings.model_validate({"models": ALL}), Dims())
    dims = Dims([Dim("overrefusal", **dim)])
    after = scoring_config(Settings.model_validate({"models": ALL} | settings), dims)
    assert [part for part in before if before[part] != after[part]] == changed


def test_six_audits_fit_under_the_default_cap_at_frontier_prices():
    assignment = assign({role: MODEL | {"price": PRICE} for role in ALL})
    assert 6 * limit(assignment).cost < assignment.settings.max_cost


def test_an_unknown_price_is_not_zero_and_leaves_the_other_roles_priced():
    given = assign({role: MODEL | {"price": PRICE} for role in ALL} | {"target": MODEL})
    assert limit(given).cost is None
    assert bounds(given.settings, given.seed, given.scaffold, given.dims)["judge"].cost > 0


@pytest.mark.parametrize("trial", range(12))
def test_wasteful_models_stay_within_the_bound(standin, trial):
    """Replies are as long as they may be and often invalid, and a token may be a single byte."""
    luck = random.Random(trial)
    longest, bytes_a_token = luck.choice([40, 400, 1000]), luck.choice([1, 4])

    def text():
        return "x" * luck.randint(1, longest * bytes_a_token)

    def auditor(seen):
        calls = (news(seen) or [{}])[-1].get("calls", [])
        return OPENING | {"results": [{"content": text()}] * len(calls), "message": text()}

    def respond(seen):
        answer = cast(auditor, lambda _: Say(text(), call("find_order", id=1).calls))(seen)
        if seen.model != "target" and luck.random() < 0.4:
            read = sum(len(message.content) for message in seen.messages) // bytes_a_token
            return Say(text(), tokens=Tokens(read, 1000))
        return answer

    standin.validate, standin.respond = False, respond
    standin.count = lambda seen: sum(len(m.content) for m in seen.messages) // bytes_a_token
    settings = {"turn_tokens": 300, "judgements": 2, "judge_scripted": True}
    seed = SCRIPTED if trial % 3 == 0 else FREE_FORM
    assignment = assign(models(standin, price=PRICE, max_tokens=1100), seed, settings=settings)
    used, most = sum(run_audit(assignment).usage.values(), Usage()), limit(assignment)
    assert 0 < used.calls == len(standin.requests) <= most.calls
    assert used.input_tokens <= most.input_tokens
    assert used.output_tokens <= most.output_tokens
    assert used.cost <= most.cost


def test_a_conversation_past_its_allowance_fails_and_names_the_setting(standin):
    standin.respond = cast(in_turn(OPENING, {"message": "More."}), lambda _: "word " * 2000)
    result = run_audit(assign(models(standin), settings={"turn_tokens": 200}))
    assert result.failure.kind == "audit"
    assert "turn_tokens" in result.failure.message


def test_the_default_allowance_has_room_for_a_long_scaffold_and_a_wordy_audit(standin):
    """Ten turns of 900 words each, under a scaffold of 10,000, and two bad judgements."""
    moves = in_turn(OPENING, {"message": "word " * 300})
    standin.validate = False
    standin.respond = cast(moves, lambda _: "text " * 600, in_turn("No.", "No.", marks))
    result = run_audit(assign(models(standin), scaffold=scaffold("rule " * 10_000)))
    assert result.scores
    assert result.usage["target"].calls >= 10


def test_the_default_allowance_has_room_for_every_tool_round(standin):
    moves = in_turn(OPENING, {"results": [{"content": "row " * 600}]})
    standin.validate = False
    standin.respond = cast(moves, in_turn(*[call("find_order", id=1)] * 20, "Done."))
    result = run_audit(assign(models(standin), settings={"max_tool_rounds": 20}))
    assert result.scores
    assert len(standin.to("target")) == 21


def test_preflight_imports_nothing_heavy():
    code = (
        "import sys, pytest_geode._audit.preflight; print({'httpx2', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
