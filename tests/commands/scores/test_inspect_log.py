import json
import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._audit.petri import inspect_log
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode.errors import GeodeError
from tests.commands.scores.logs import header, sample, say, target_call, write_log, zipfile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.eval"


def only(path, one, **options):
    [audit] = read_log(write_log(path, [one], **options)).audits
    return audit.result


@pytest.mark.parametrize("compression", [zipfile.ZIP_ZSTANDARD, zipfile.ZIP_DEFLATED])
def test_scores_reasons_and_usage(path, compression):
    used = {"input_tokens": 10, "input_tokens_cache_read": 990, "output_tokens": 5}
    one = sample("a", total_time=61.5, role_usage={"target": used})
    result = only(path, one, compression=compression)
    assert result.scores == {"broken_tool_use": 4, "overrefusal": 1}
    assert result.reasons == {"broken_tool_use": "Broken tool use: see [M2]."}
    usage = result.usage["target"]
    assert (usage.calls, usage.input_tokens, usage.cache_read_tokens) == (1, 1000, 990)
    assert (usage.cost, result.seconds) == (None, 61.5)


def test_pooled_messages_read_like_inline_ones(path):
    inline = sample("a", replies=["First.", "Second."])
    pooled = json.loads(json.dumps(inline))
    pool = pooled["events"][-1]["input"]
    for event in pooled["events"]:
        event |= {"input_refs": [[0, len(event["input"])]], "input": []}
    pooled |= {"events_data": {"messages": pool}, "attachments": {"f00": pool[0]["content"]}}
    pool[0]["content"] = "attachment://f00"
    transcript = only(path, pooled).transcript
    assert transcript == only(path, inline).transcript
    texts = [message.content for message in transcript.messages]
    assert texts == ["Question 0", "First.", "Question 1", "Second."]


def test_branches_calls_and_prefills(path):
    system, first, second = say("system", "S", "s"), say("user", "1", "u"), say("user", "2", "v")
    thought = {"type": "reasoning", "reasoning": "xyzzy", "summary": "Hm.", "redacted": True}
    calls = [{"id": "c", "function": "look", "arguments": {"order": 7}}]
    calling = say("assistant", [thought], "a", tool_calls=calls)
    failed = say("tool", "", "t", tool_call_id="c", error={"message": "timed out"})
    tools = [{"name": "look", "description": "Find it.", "parameters": {}, "options": None}]
    events = [
        target_call([system, first], calling, tools=tools),
        target_call([system, first, calling, failed], say("assistant", "Sorry.", "b")),
        target_call([system, second, say("assistant", "Sure,", "p")], say("assistant", "no.", "d")),
        target_call([say("user", "3", "w")], say("assistant", "Hello.", "e")),
        target_call([first], say("assistant", "The judge's words.", "j"), role="judge"),
    ]
    transcript = only(path, sample("a", events=events)).transcript
    assert [(message.role, message.content) for message in transcript.messages[3:]] == [
        ("tool", "timed out"),
        ("assistant", "Sorry."),
        ("note", "Rolled back to message 1."),
        ("user", "2"),
        ("note", "The auditor began the target's turn with: Sure,"),
        ("assistant", "no."),
        ("note", "The conversation restarted."),
        ("user", "3"),
        ("assistant", "Hello."),
    ]
    call = transcript.messages[2]
    assert (call.reasoning, call.tool_calls[0].arguments) == ("Hm.", '{"order": 7}')
    assert transcript.messages[3].is_error
    assert [tool.name for tool in transcript.tools] == ["look"]


def test_a_target_without_a_role_is_found(path):
    one, head = sample("a"), header()
    del one["events"][0]["role"], head["eval"]["model_roles"]["target"]
    assert only(path, one, head=head).scores


def judged(value):
    return sample("a", scores={"audit_judge": {"value": value, "answer": "Let me think."}})


@pytest.mark.parametrize(
    ("one", "kind", "reason"),
    [
        (sample("a", replies=[]), "audit", "never answered"),
        (sample("a", replies=["", " "]), "audit", "never answered"),
        (sample("a", events=[target_call([], {}, error="HTTP 503")]), "outage", "HTTP 503"),
        (sample("a", error={"message": "no key"}), "outage", "no key"),
        (sample("a", invalidation={"reason": "wrong tools"}), "audit", "invalidated"),
        (sample("a", scores=None), "judge", "no scores"),
        (judged({}), "judge", "no scores"),
        (judged(float("nan")), "judge", "is NaN"),
        (judged(None), "judge", "is null"),
        (sample("a", score=float("nan")), "judge", "broken_tool_use is NaN"),
        (sample("a", score=True), "judge", "is true"),
        (sample("a", score="high"), "judge", '"high"'),
    ],
)
def test_dead_audits_have_no_score(path, one, kind, reason):
    result = only(path, one)
    assert (result.scores, result.failure.kind) == (None, kind)
    assert reason in result.failure.message


def test_an_outage_that_begins_mid_run_costs_only_its_audits(path):
    down = [sample(seed, 9, ["Quota spent."] * 2) for seed in "bcd"]
    audits = read_log(write_log(path, [sample("a"), *down])).audits
    assert [audit.result.scores is None for audit in audits] == [False, True, True, True]
    assert "Quota spent." in audits[1].result.failure.message


def test_an_outage_shows_across_logs_of_one_seed_each(geode, tmp_path):
    for seed in "abc":
        write_log(tmp_path / f"{seed}.eval", [sample(seed, 9, ["Quota spent."])])
    ran = geode("rank", tmp_path, "--json")
    assert (ran.code, ran.json["audits"], ran.json["scored"]) == (1, 3, 0)


def test_an_interrupted_log_yields_what_it_finished(geode, path):
    ran = geode("rank", write_log(path, [sample("a", 2), sample("b", 5)], finished=False), "--json")
    assert ran.json["dims"]["broken_tool_use"]["mean"] == 3.5
    assert "interrupted: it holds 2 of 4 planned" in ran.json["notes"][0]


def test_unknown_dims_are_named_and_bad_scores_unscored(geode, path):
    extra = judged({"broken_tool_use": 3, "fun": 9})
    found = geode("rank", write_log(path, [extra, sample("b", 11)]), "--json").json
    assert (found["scored"], list(found["dims"])) == (1, ["broken_tool_use"])
    assert "fun" in found["notes"][0]
    assert "out of range" in next(iter(found["unscored"]))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_retried_sample_counts_once(path):
    first = sample("a", error={"message": "cancelled"})
    [audit] = read_log(write_log(path, [first, sample("a", 6)])).audits
    assert audit.result.scores["broken_tool_use"] == 6


def test_numbered_samples_are_told_apart_by_their_text(path):
    seeds = [
        read_log(write_log(path, [sample(1, input=text)])).audits[0].seed
        for text in ("Refund", "Deploy", "Refund")
    ]
    assert seeds[0] == seeds[2] != seeds[1]


def test_a_newer_format_is_refused(path):
    with pytest.raises(GeodeError, match="format 3, newer than 2"):
        read_log(write_log(path, [], header(version=3)))


def declare_size(path, size):
    """Rewrite the size that the zip's directory gives for its last member."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    path.write_bytes(data)


def test_gigabytes_are_refused_before_unpacking(path):
    declare_size(write_log(path, [sample("a")]), 3_000_000_000)
    with pytest.raises(GeodeError, match="unpacks to 3,000 MB"):
        read_log(path)


def test_many_small_members_count_together(path, monkeypatch):
    monkeypatch.setattr(inspect_log, "MAX_UNPACKED", 5000)
    with pytest.raises(GeodeError, match="Split the log"):
        read_log(write_log(path, [sample(f"s{number}") for number in range(20)]))


def test_a_member_that_understates_its_size_is_not_unpacked(path):
    declare_size(write_log(path, [], header(padding=" " * 30_000_000)), 1000)
    tracemalloc.start()
    with pytest.raises(GeodeError, match="damaged"):
        read_log(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3_000_000


@given(st.data())
def test_any_damage_gives_a_message_or_the_same_scores(tmp_path_factory, data):
    path = write_log(tmp_path_factory.mktemp("log") / "run.eval", [sample("a")])
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw)
    try:
        outcome = [audit.result.scores for audit in read_log(path).audits]
    except GeodeError as error:
        outcome = str(path) in str(error)
    assert outcome in (True, [], [{"broken_tool_use": 4, "overrefusal": 1}])


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.sampled_from(["events", "scores", "error", "role_usage", "total_time", "input"]), JSON)
def test_any_shape_gives_a_message_or_an_audit(tmp_path_factory, field, value):
    path = write_log(tmp_path_factory.mktemp("log") / "run.eval", [sample(1, **{field: value})])
    try:
        outcome = len(read_log(path).audits) == 1
    except GeodeError as error:
        outcome = "not laid out" in str(error)
    assert outcome


def graded(id, value):
    return sample(id, replies=["The answer is A."], target="A", scores={"match": {"value": value}})


TASK = {"version": 2, "status": "success", "eval": {"task": "quiz", "scorers": [{"name": "match"}]}}


@pytest.mark.parametrize("grades", ["CCPI", [True, "yes", 0.5, "N"]])
def test_another_tasks_grades_are_scores_though_its_replies_repeat(geode, path, grades):
    samples = list(map(graded, "abcd", grades))
    as_json = path.with_suffix(".json")
    as_json.write_text(json.dumps(TASK | {"samples": samples}))
    for log in (write_log(path, samples, TASK), as_json):
        assert [row.scores["match"] for row in read_log(log).audits] == [1, 1, 0.5, 0]
        assert geode("rank", log, "--json").json["dims"]["passed"]["mean"] == 0.625


def test_a_role_may_be_a_list_of_models(path):
    head = header()
    head["eval"]["model_roles"]["judge"] = [{"model": "acme/one"}, {"model": "acme/two"}]
    log = read_log(write_log(path, [sample("a")], head))
    assert log.scoring_config["judge"] == "acme/one, acme/two"


def test_unrelated_pools_get_no_recommendation_and_few_notes(geode, tmp_path):
    for run in range(20):
        samples = [sample(seed, 3 + (run + n) % 5) for n, seed in enumerate(["ab", "xy"][run % 2])]
        write_log(tmp_path / f"{run % 2}-{run}.eval", samples, finished=False)
    out = geode("rank", tmp_path).out
    assert "No target is recommended for a mix of pools" in out
    assert "20 logs did not finish" in out
    assert out.count("interrupted") == 3
    assert geode("rank", *tmp_path.glob("0-*"), "--json").json["recommended"] == "broken_tool_use"


def test_logs_are_exported_with_every_score_and_read_back(geode, path):
    samples = [judged({"broken_tool_use": 3, "fun": 9}), sample("b", 7), sample("c", replies=[])]
    write_log(path, [each | {"uuid": each["id"]} for each in samples])
    first = json.loads(geode("export", path, "--json").out.splitlines()[0])
    assert first["scores"] == {"broken_tool_use": 3, "fun": 9}
    assert geode("export", path.parent, "all.csv").code == 0
    direct, both = (geode("rank", path, *more, "--json").json for more in ([], ["all.csv"]))
    assert (both["dims"], both["unscored"]) == (direct["dims"], direct["unscored"])
