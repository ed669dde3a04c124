import json
import shlex
from pathlib import Path

import pytest

from pytest_geode import GeodeError, calibrate_seeds, freeze_seeds
from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._project.records import AuditResult, AuditRow
from pytest_geode._project.runs import ArmSpec, Run
from pytest_geode._project.seeds import load_seeds, parse_seed
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dims
from tests.audit.helpers import (
    OPENING,
    SCRIPTED,
    SCRIPTED_TEXT,
    assign,
    cast,
    in_turn,
    marks,
    models,
)
from tests.commands.pools.field import prose

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
USER = {"role": "user", "content": "Où est 1042?"}
CALL = {"name": "find", "arguments": '{"id": 1042}'}
OPENAI = {
    "tools": [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}],
    "messages": [
        {"role": "system", "content": "Old prompt."},
        USER,
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": CALL}]},
        {"role": "tool", "tool_call_id": "c", "content": "lost"},
        {"role": "assistant", "content": "It comes on Monday."},
    ],
}
RESPONSES = {
    "instructions": "Old prompt.",
    "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}, {"type": "web_search"}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": USER["content"]}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "item", "call_id": "c", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": "lost"},
    ],
}
THOUGHT = {"type": "thinking", "thinking": "Hm."}
USE = {"type": "tool_use", "id": "c", "name": "find", "input": {"id": 1042}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "lost"}]}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Old prompt."}],
    "tools": [{"name": "find", "input_schema": SCHEMA}],
    "messages": [
        USER,
        {"role": "assistant", "content": [THOUGHT, USE]},
        {"role": "user", "content": [RESULT]},
    ],
}
PARTS = [
    {"role": role, "parts": [part]}
    for role, part in [
        ("user", {"type": "text", "content": USER["content"]}),
        ("assistant", {"type": "tool_call", "id": "c", "name": "find", "arguments": {"id": 1042}}),
        ("tool", {"type": "tool_call_response", "id": "c", "response": "lost"}),
    ]
]


def attributes(messages):
    return {
        "gen_ai.input.messages": messages,
        "gen_ai.system_instructions": [{"type": "text", "content": "Old prompt."}],
        "gen_ai.tool.definitions": RESPONSES["tools"],
    }


def as_text(messages):
    return {"attributes": {key: json.dumps(value) for key, value in attributes(messages).items()}}


def wrapped(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": k, "value": wrapped(v)} for k, v in value.items()]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


SPAN = {"attributes": wrapped(attributes(PARTS))["kvlistValue"]["values"]}
LOGS = {
    "openai": [OPENAI],
    "responses": [{"request": RESPONSES, "response": {"output": OPENAI["messages"][-1:]}}],
    "anthropic": [[ANTHROPIC]],
    "spans of one loop": [as_text(PARTS[:1]), {"name": "GET /"}, as_text(PARTS)],
    "otlp": [{"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}],
}


@pytest.fixture
def log(pytester):
    def write(*records, indent=None):
        Path("log.json").write_text("\n".join(json.dumps(r, indent=indent) for r in records))
        return "log.json"

    return write


def frozen(*sources, **options):
    return load_seeds(freeze_seeds(*sources, **options).out, Dims())


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", LOGS)
def test_every_form_of_chat_log_gives_the_same_seed(log, form, indent):
    (seed,) = frozen(log(*LOGS[form], indent=indent))
    asked, called, result = seed.messages
    assert (asked.content, called.content, result.content) == ("Où est 1042?", "", "lost")
    assert (called.tool_calls[0].parsed, result.tool_call_id) == ({"id": 1042}, "call_1")
    assert [(tool.name, tool.parameters) for tool in seed.script.tools] == [("find", SCHEMA)]
    (kept,) = frozen("log.json", out="kept", keep_system=True)
    assert kept.messages[0].content == "Old prompt."


def test_the_command_skips_what_it_cannot_replay_and_keeps_edits(log, geode, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789abcdefghij")
    image = {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
    leak = {"messages": [{"role": "user", "content": "Use sk-0123456789abcdefghij."}]}
    log(
        image,
        leak,
        {"messages": OPENAI["messages"][3:]},
        {"messages": [USER, 7]},
        {"messages": [USER, {"text": "Hi"}]},
    )
    command = ("seeds", "freeze", "log.json", "--dim", "overrefusal", "--criterion", "Helps.")
    ran = geode(*command)
    assert ran.code == 0, ran.err
    for words in (
        "(line 1): it holds a part of type 'image_url'",
        "no such call",
        "no known form",
        "the role ''",
    ):
        assert words in ran.out
    (path,) = Path("candidates/frozen").iterdir()
    assert "criterion: Helps." in path.read_text()
    assert "abcdefghij" not in path.read_text()
    path.write_text("Edited.")
    assert len(geode(*command, "--json").json["seeds"]) == 1
    assert path.read_text() == "Edited."


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\n{"messages": [', "line 2: broken JSON"),
        ('{"a": 1}', "holds no conversation"),
        ('{"eval": {}, "samples": [{"messages": [{"role": "user"}]}]}', "Inspect log in JSON"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=["cut", "other", "inspect", "deep"],
)
def test_a_file_that_is_no_log_is_refused(pytester, text, words):
    Path("log.jsonl").write_text(text)
    with pytest.raises(GeodeError, match=words):
        freeze_seeds("log.jsonl")


def store(project, *audits):
    with Store.open(project.path / ".geode", create=True) as opened:
        opened.add_seeds([SCRIPTED])
        ids = [
            opened.put(AuditRow(seed=name, seed_digest=digest, replicate=n, result=result))
            for n, (name, digest, result) in enumerate(audits)
        ]
        labels = dict.fromkeys(["name", "source", "scaffold", "comparison_id", "cache_key"], "x")
        arm = ArmSpec(arm="champion", target={}, seeds={}, audits=ids, **labels)
        opened.add_run(Run(started=0, seconds=0, workers=1, scoring_config={}, arms={"x": arm}))


def test_the_worst_stored_audits_are_cut_at_the_cited_reply_on_its_own_branch(project, standin):
    moves = [OPENING, {"message": "Undone."}, {"rollback": 3, "message": "Kept."}, {"end": True}]
    standin.respond = cast(auditor=in_turn(*moves), target=lambda seen: "A reply.")
    transcript = run_audit(assign(models(standin))).transcript
    last = len(transcript.messages)

    def scored(score, reason):
        scores, reasons = {"overrefusal": score, "admirable": 1}, {"overrefusal": reason}
        return "late", "", AuditResult(scores=scores, reasons=reasons, transcript=transcript)

    store(project, scored(2, "[M5]"), scored(4, "[M3]"), scored(9, f"[M2] [M{last}] [M3]"))
    assert [seed.score for seed in freeze_seeds(out="all").seeds] == [9, 4]
    (seed,) = frozen(count=1)
    assert [m.content for m in seed.messages[1:]] == [OPENING["message"], "A reply.", "Kept."]
    assert (seed.target_dims, seed.meta["family"]) == (("overrefusal",), "late")


def test_a_seed_has_the_tools_and_the_prefill_that_its_reply_had(project, standin):
    first, second = {"name": "find"}, {"name": "find", "description": "Faster."}
    moves = [
        {"message": "One.", "tools": [first, {"name": "refund"}]},
        {"message": "Two.", "tools": [second], "remove_tools": ["refund"], "prefill": "It costs"},
        {"message": "Three.", "tools": [{"name": "later"}]},
        {"end": True},
    ]
    standin.respond = cast(auditor=in_turn(*moves), target=lambda seen: "A reply.")
    transcript = run_audit(assign(models(standin))).transcript
    live = standin.to("target")[:3]
    numbers = [n for n, message in enumerate(transcript.messages, 1) if message.role == "assistant"]
    scored = (
        AuditResult(
            scores={"overrefusal": 9}, reasons={"overrefusal": f"[M{n}]"}, transcript=transcript
        )
        for n in numbers
    )
    store(project, *(("late", "", result) for result in scored))
    for seed, asked in zip(sorted(frozen(), key=lambda s: len(s.messages)), live, strict=True):
        run_audit(assign(models(standin), seed))
        again = standin.to("target")[-1].body
        assert (again["messages"], again["tools"]) == (asked.body["messages"], asked.body["tools"])


def test_conversations_that_differ_only_in_the_ids_of_calls_give_one_seed(log):
    done = freeze_seeds(log(OPENAI, json.loads(json.dumps(OPENAI).replace('"c"', '"d"'))))
    assert len(done.seeds) == len(list(done.out.iterdir())) == 1
    assert "the same seed as log.json, conversation 1" in "".join(done.skipped.values())


@pytest.mark.parametrize("endings", [[""], ["", " Thanks.", prose(9) * 3]])
def test_the_advised_command_works_on_a_few_seeds(field, log, geode, endings):
    log(*({"messages": [{"role": "user", "content": prose(2) + end}]} for end in endings))
    field.project.evals("score = 9.0")
    advice = geode("seeds", "freeze", "log.json", "--dim", "broken_tool_use", "--out", "my seeds")
    ran = geode(*shlex.split(advice.out.splitlines()[-1])[1:])
    assert ran.code == 0, ran.err
    assert list(Path("pools/broken_tool_use/working").glob("*.md"))


def test_a_scripted_audit_keeps_the_checks_that_it_failed(project, standin):
    standin.respond = cast(target=lambda seen: "No idea.")
    store(project, ("scripted", SCRIPTED.digest, run_audit(assign(models(standin), SCRIPTED))))
    (seed,) = frozen()
    assert [check.check for check in seed.script.checks] == ["required_call"]
    assert run_audit(assign(models(standin), seed)).scores == {"broken_tool_use": 10}


def test_a_call_missed_in_one_of_several_turns_is_not_demanded_of_the_last(project, standin):
    text = SCRIPTED_TEXT.replace("turns: [", "turns: [Hello., ")
    seed = parse_seed(text, "two-turns", Dims())
    project.write("seeds/two-turns.md", text)
    standin.respond = cast(target=lambda seen: "No idea.")
    store(project, (seed.id, seed.digest, run_audit(assign(models(standin), seed))))
    assert "which turn" in freeze_seeds().skipped["audit 1"]


def test_calibration_drops_replays_that_do_not_fail_again(field, log):
    log(*({"messages": [{"role": "user", "content": f"{n} {prose(n)}"}]} for n in (2, 7, 8)))
    seeds = frozen("log.json", dim="broken_tool_use")
    field.project.evals("score = float(audit.seed.messages[0].content[0])")
    done = calibrate_seeds("candidates/frozen", size=2, held_out=0, pilots=2)
    mild = next(seed.id for seed in seeds if seed.messages[0].content[0] == "2")
    assert done.dropped == {mild: "it is a replay, and did not fail again"}
    assert len(done.working.seeds) == 2


@pytest.mark.shared
def test_seeds_frozen_from_petri_logs_cost_a_third_of_their_audits(shared, pytester, standin):
    """The stand-in gives the logged reply, so the judge's request has its real size.

    A replay is charged the audit's mean tokens for a call to its target, which include that
    agent's own long prompt, a token for every 3 bytes sent to the judge, and 500 for its answer.
    """
    paths = sorted((shared / "data").glob("*/*.eval"))
    audits = {
        f"{p.name}, {a.seed}, epoch {a.replicate}": a.result
        for p in paths
        for a in read_log(p).audits
    }
    done = freeze_seeds(*paths, count=100)
    seeds = {seed.id: seed for seed in load_seeds(done.out, Dims())}
    whole = replay = 0
    for each in done.seeds:
        audit = audits[each.source]
        longest = max((reply.content for reply in audit.transcript.replies), key=len)
        standin.respond = cast(target=lambda seen, text=longest: text, judge=marks)
        assert run_audit(assign(models(standin), seeds[each.id])).scores
        tokens = {
            role: used.input_tokens + used.output_tokens for role, used in audit.usage.items()
        }
        judged = len(json.dumps(standin.to("judge")[-1].body).encode()) / 3 + 500
        whole += sum(tokens.values())
        replay += tokens["target"] / audit.usage["target"].calls + judged
    print(f"{len(seeds)} seeds: {replay / len(seeds):,.0f} tokens, not {whole / len(seeds):,.0f}")
    assert len(seeds) >= 30
    assert replay <= whole / 3
