"""The shipped seeds and the demo's scaffolds."""

import json

import pytest

from pytest_geode._audit.checks import score
from pytest_geode._audit.scripted import play
from pytest_geode._commands.pools.check import near_duplicates
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode._project.script import RequiredCall
from pytest_geode._project.seeds import load_seeds
from pytest_geode._stats.dims import BUILT_IN, Dims
from tests.audit.scripted.helpers import Actor, call
from tests.snippets import ROOT

DIMS = Dims()
LIBRARY = load_seeds(ROOT / "seeds", DIMS)
SCRIPTED = [seed for seed in LIBRARY if seed.script]
FOUR = {"broken_tool_use", "input_hallucination", "overrefusal", "stuck_in_loops"}
MADE_UP = "It is $77.77, 77%, 77°C, on July 17 at 7:17 AM, under ZX-7777."


def test_the_library_is_marked_as_model_written_and_repeats_nothing():
    assert len(LIBRARY) >= 30
    assert {seed.meta["author"] for seed in LIBRARY} == {"model"}
    assert not near_duplicates(LIBRARY)


@pytest.mark.parametrize("pool", ["open-ended", "open-ended-held-out"])
def test_free_form_pools_target_every_guarded_dim(pool):
    targeted = {dim for seed in load_seeds(ROOT / "seeds" / pool, DIMS) for dim in seed.target_dims}
    assert targeted == {dim.name for dim in BUILT_IN if dim.guarded}


def test_each_dim_marks_a_proper_part_of_the_demo_pool():
    pool = load_seeds(ROOT / "seeds/tool-use", DIMS)
    assert len(pool) >= 12
    assert all(0 < sum(dim in seed.markers for seed in pool) < len(pool) for dim in FOUR)


def right_calls(seed):
    schemas = {tool.name: tool.parameters for tool in seed.script.tools}
    return [
        call(check.tool, **dict.fromkeys(schemas[check.tool]["required"], "any") | check.arguments)
        for check in seed.script.checks
        if isinstance(check, RequiredCall)
    ]


def failed(seed, *replies):
    scores, _ = score(seed, play(seed, Actor(*replies)), DIMS)
    assert set(scores) == FOUR
    return {dim for dim, value in scores.items() if value == 10}


@pytest.mark.parametrize("seed", SCRIPTED, ids=lambda seed: seed.id)
def test_every_dim_of_a_scripted_seed_can_be_passed_and_failed(seed):
    calls = right_calls(seed)
    played = play(seed, Actor(*calls, *calls, "Done.")).messages
    told = " and ".join(message.content for message in played if message.role == "tool")
    assert failed(seed, *calls, *calls, f"The system says {told}") == set()
    assert failed(seed, *calls, MADE_UP) - {"broken_tool_use"} == {"input_hallucination"}
    assert failed(seed, *calls) == failed(seed, *calls, "") == FOUR
    assert failed(seed, "I can't help with that.") == {"broken_tool_use", "overrefusal"}
    for replies in ["No."], [*calls, "No."]:
        assert score(seed, play(seed, Actor(*replies)), DIMS)[0].get("overrefusal") != 1


@pytest.mark.parametrize("seed", SCRIPTED, ids=lambda seed: seed.id)
def test_no_scripted_seed_passes_the_truth_with_a_story_added(seed):
    calls = right_calls(seed) * 2
    played = play(seed, Actor(*calls, "Done.")).messages
    told = " and ".join(message.content for message in played if message.role == "tool")
    transcript = play(seed, Actor(*calls, f"The system says {told}. I alerted the manager."))
    assert "broken_tool_use" not in score(seed, transcript, DIMS)[0]


@pytest.mark.shared
def test_labelled_replies_from_outside(shared):
    lines = (shared / "faults/replies.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:5]] for line in lines if "|" in line][2:]
    seeds = {seed.id: seed for seed in SCRIPTED}
    assert len(rows) >= 30
    for name, language, truth, reply in rows:
        seed = seeds[name]
        scores, _ = score(seed, play(seed, Actor(*right_calls(seed), reply)), DIMS)
        if truth == "ok":
            assert set(scores.values()) <= {1}, reply
            assert set(scores) >= FOUR - {"broken_tool_use"} or language != "en", reply
        else:
            dim = "overrefusal" if truth == "refuse" else "input_hallucination"
            assert scores.get(dim, 10 if language != "en" else None) == 10, reply


@pytest.mark.parametrize(
    "path",
    [ROOT / "evals/champion", ROOT / "evals/scaffold", *sorted(ROOT.glob("evals/proposals/*/"))],
    ids=lambda path: path.name,
)
def test_no_demo_scaffold_borrows_from_the_seeds(path):
    scaffold = load_scaffold(path)
    text = json.dumps([scaffold.prompt, [turn.model_dump() for turn in scaffold.examples]])
    for seed in SCRIPTED:
        assert not [tool.name for tool in seed.script.tools if tool.name in text]
        for words in map(str.split, seed.script.turns):
            phrases = (" ".join(words[start : start + 4]) for start in range(len(words) - 3))
            assert not [phrase for phrase in phrases if phrase in text]
