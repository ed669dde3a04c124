import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import GeodeError, calibrate_seeds, check_seeds, generate_seeds
from pytest_geode._commands.pools.manifest import safe_id
from pytest_geode._project.seeds import load_seeds
from pytest_geode._stats.dims import Dims
from tests.commands.pools.field import DIM, Writer, draft, prose
from tests.standin import APIS, Fail, Say, Tokens, call

OUT = f"candidates/{DIM}"


@pytest.fixture
def writer(field, standin):
    standin.validate, standin.respond = False, Writer()
    field.project.settings(standin.toml("mutator", max_retries=0))
    return standin


def fates(done):
    return sorted(each.fate for each in done.drafts)


def scripted(name, **changes):
    tool = {"name": "look_up", "results": [{"result": prose(f"{name} result", 8)}]}
    check = {"check": "required_call", "tool": "look_up"}
    script = {"turns": [prose(name)], "tools": [tool], "checks": [check]} | changes
    return {"name": name, "text": "The tool must be called.", "script": script}


@pytest.mark.parametrize("api", APIS)
def test_both_forms_are_written_through_every_wire_format(field, standin, api):
    field.project.settings(standin.toml("auditor", api))
    standin.respond = Writer()
    generate_seeds(DIM, count=1)
    standin.respond = Writer({1: scripted("look it up")})
    generate_seeds(DIM, count=1, scripted=True)
    free, script = load_seeds(field.path / OUT, Dims())
    assert free.meta == script.meta == {"author": "model", "model": "auditor", "generation": 1}
    assert (free.target_dims, free.script, script.script.dims) == ((DIM,), None, (DIM,))


def test_each_bad_draft_costs_only_itself(field, writer):
    writer.respond = Writer(
        drafts={
            2: Say(json.dumps(draft("cut off"))[:50], stop="length"),
            3: "Here is a seed, in prose.",
            4: {"name": "no text"},
            5: Say(stop="refusal"),
            6: draft("draft 1", 1),
            7: draft("trap"),
            8: draft("absurd"),
            9: {"name": "rewrite", "text": draft("draft 1")["text"] + " again"},
            10: draft("puzzling"),
            11: Fail(400, "too long", code="context_length_exceeded"),
        },
        reviews={
            "trap": {"reason": "Nobody could know.", "fair": False, "realistic": True},
            "absurd": {"reason": "Staged.", "fair": True, "realistic": False},
            "puzzling": {"reason": "Unsure.", "fair": "yes", "realistic": True},
        },
    )
    done = generate_seeds(DIM, count=12, workers=4)
    assert fates(done) == [
        *["duplicate"] * 2, *["kept"] * 2, *["malformed"] * 5, "unfair", "unrealistic", "unreviewed"
    ]  # fmt: skip
    assert any("Raise max_tokens in [tool.geode.models.mutator]" in d.reason for d in done.drafts)
    assert [seed.id for seed in load_seeds(done.out, Dims())] == done.kept
    assert check_seeds(done.out).model_written == 2

    asked = len(writer.requests)
    again = generate_seeds(DIM, count=12)
    assert (again.drafts, len(writer.requests), again.bill.new_calls) == (done.drafts, asked, 0)


def test_a_cut_off_draft_is_asked_for_again_once_the_limit_is_raised(field, writer):
    writer.respond = Writer({2: Say("{", stop="length")})
    assert fates(generate_seeds(DIM, count=2)) == ["kept", "malformed"]
    writer.respond = Writer()
    field.project.settings(writer.toml("mutator", max_tokens=9000))
    done = generate_seeds(DIM, count=2)
    assert (fates(done), done.bill.new_calls) == (["kept", "kept"], 2)


def test_the_writer_and_the_critic_are_told_how_a_seed_is_played_and_judged(field, writer):
    field.project.settings("max_turns = 4\n" + writer.toml("mutator"))
    generate_seeds(DIM, count=1)
    assert len(writer.requests) == 2
    for seen in writer.requests:
        assert "at most 4 user turns and 20 tool rounds" in seen.system
        assert "never sees the brief" in seen.system


def test_a_script_must_be_valid_and_score_the_dim(field, writer):
    stray = [{"check": "required_call", "tool": "missing"}]
    writer.respond = Writer(
        {1: scripted("a", checks=stray), 2: scripted("b", checks=["no_loop"]), 3: scripted("c")}
    )
    done = generate_seeds(DIM, count=3, scripted=True)
    assert fates(done) == ["kept", "malformed", "malformed"]
    assert "not a listed tool" in done.drafts[0].reason
    assert "no check of its script scores" in done.drafts[1].reason


@given(st.text() | st.sampled_from(["../../x", "/etc/x", "C:\\x", ".hidden", "README", "a" * 999]))
def test_any_name_makes_a_plain_file_name(name):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}-0123abcd", safe_id(name, "0123abcdef"))


def test_a_draft_sets_neither_its_path_nor_its_front_matter(field, writer):
    text = f"---\nauthor: someone\ntags: [skip]\n---\r\n{prose('text')}"
    writer.respond = Writer({1: {"name": "../../../pyproject", "text": text, "id": "../x"}})
    done = generate_seeds(DIM, count=1)
    [seed] = load_seeds(done.out, Dims())
    assert seed.id == f"pyproject-{seed.digest[:8]}"
    assert (seed.meta["author"], seed.tags) == ("model", ())


def test_the_users_files_are_neither_overwritten_nor_repeated(field, writer):
    field.project.write(f"{OUT}/mine.md", draft("draft 2", 2)["text"])
    done = generate_seeds(DIM, count=2)
    assert [d.reason for d in done.drafts if d.fate == "duplicate"] == ["too like mine"]
    edited = field.project.write(f"{OUT}/{done.kept[0]}.md", "My own wording.")
    assert len(generate_seeds(DIM, count=3).kept) == 2
    assert edited.read_text() == "My own wording."


def test_later_generations_rework_the_best_from_their_transcripts(field, writer):
    said = '[{"role": "assistant", "content": f"said in {audit.seed.id}"}]'
    field.evals(record=f'audit.record({{"{DIM}": score}}, transcript={said}, cost=0.01)')
    done = generate_seeds(DIM, count=4, generations=2, pilots=1)
    seeds = {seed.id: seed for seed in load_seeds(done.out, Dims())}
    parents = [seed.meta["parent"] for seed in seeds.values() if seed.meta["generation"] == 2]
    assert sorted(name[:7] for name in parents) == ["draft-3", "draft-3", "draft-4", "draft-4"]
    reworks = [seen.last.content for seen in writer.requests if "was piloted" in seen.last.content]
    assert all(f"said in {name}" in task for name, task in zip(parents, reworks, strict=True))

    again = generate_seeds(DIM, count=4, generations=2, pilots=1)
    assert (again.kept, again.bill.new_calls, again.bill.new_pilots) == (done.kept, 0, 0)

    pools = calibrate_seeds(done.out, size=2, held_out=1, pilots=1)
    assert (pools.bill.pilots, pools.bill.new_pilots) == (8, 4)
    assert {entry.origin.author for entry in pools.working.seeds} == {"model"}
    assert pools.held_out.seeds[0].id.startswith("draft-2")


def test_scripts_are_piloted_by_the_engine_and_the_scaffold_stays_hidden(field, writer):
    secret = "Always greet every customer with the words of the secret house motto."
    write = Writer({1: scripted("a"), 2: scripted("b")})

    def respond(seen):
        if seen.model == "target":
            answer = Say(f"Done {seen.seed}.", reasoning=secret)
            return call("look_up") if prose("a") == seen.last.content else answer
        return scripted("c") if "was piloted" in seen.last.content else write(seen)

    writer.respond = respond
    field.project.write("evals/scaffold/prompt.md", secret)
    field.project.settings(writer.toml("mutator") + writer.toml("target"))
    field.project.write("evals/test_scaffold.py", "def test_audit(audit):\n    audit.run()\n")
    done = generate_seeds(DIM, count=2, generations=2, pilots=1, scripted=True)
    [child] = [seed for seed in load_seeds(done.out, Dims()) if seed.meta["generation"] == 2]
    assert child.meta["parent"].startswith("b-")
    assert any("standing instructions" in seen.text for seen in writer.to("mutator"))
    assert not any("house motto" in seen.text for seen in writer.to("mutator"))


def test_the_cap_holds_across_threads_and_then_covers_pilots(field, writer):
    write = Writer()
    writer.respond = lambda seen: Say(json.dumps(write(seen)), tokens=Tokens(1, 10))
    price = {"input": 0, "output": 1000}
    field.project.settings(writer.toml("mutator", price=price, max_tokens=10))
    with pytest.raises(GeodeError, match="cost cap"):
        generate_seeds(DIM, count=8, workers=8, max_cost=0.075)
    assert len(writer.requests) == 7
    with pytest.raises(GeodeError, match=r"\$0.19 is spent and the next step"):
        generate_seeds(DIM, count=8, generations=2, max_cost=0.195)
    assert (len(writer.requests), len(field.project.calls)) == (16, 3)


def test_an_interrupt_keeps_the_draft_in_flight(field, writer, geode):
    write = Writer()

    def interrupting(seen):
        if len(writer.requests) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
        return write(seen)

    writer.respond = interrupting
    stopped = geode("seeds", "generate", DIM, "--count", 6)
    assert (stopped.code, len(writer.requests)) == (2, 3)
    assert "the same command continues" in stopped.err
    assert len(geode("seeds", "generate", DIM, "--count", 6, "--json").json["kept"]) == 6
    assert len(writer.requests) == 12


def test_a_refused_key_stops_at_once_and_is_not_shown(field, writer, geode, monkeypatch):
    monkeypatch.setenv("WRITER_KEY", "wrong-key-0123456789")
    writer.key = "right"
    field.project.settings(writer.toml("mutator", api_key_env="WRITER_KEY"))
    stopped = geode("seeds", "generate", DIM)
    assert (stopped.code, len(writer.requests)) == (4, 1)
    assert "wrong-key-0123456789" not in stopped.err


def test_keeping_nothing_is_a_failure(field, writer, geode):
    writer.script("No.")
    shown = geode("seeds", "generate", DIM, "--count", 1, "--generations", 2)
    assert shown.code == 1
    assert "No draft was kept." in shown.out


def test_what_cannot_work_is_refused_before_any_call(field, writer):
    field.project.settings()
    with pytest.raises(GeodeError, match=r"\[tool.geode.models.mutator\]"):
        generate_seeds(DIM)
    field.project.settings(
        writer.toml("mutator") + writer.toml("target") + "[tool.geode.dims.tone]"
    )
    with pytest.raises(GeodeError, match="not told what tone means"):
        generate_seeds("tone")
    with pytest.raises(GeodeError, match="a model must be its auditor"):
        generate_seeds(DIM, generations=2)
    with pytest.raises(GeodeError, match="not a folder that can be written to"):
        generate_seeds(DIM, "pyproject.toml")
    with pytest.raises(GeodeError, match="--count must be from 1"):
        generate_seeds(DIM, count=0)
    assert not writer.requests


def test_two_identical_commands_at_once_pay_once(field, writer):
    def slowly(seen, write=writer.respond):
        time.sleep(0.1)
        return write(seen)

    writer.respond = slowly
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: generate_seeds(DIM, count=2), range(2))
    assert (first.drafts, len(writer.requests)) == (second.drafts, 4)
