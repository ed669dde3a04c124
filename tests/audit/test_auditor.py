"""A model auditor's moves, and what it may and may not see."""

import json

import pytest

from pytest_geode._audit.engine import run_audit
from pytest_geode._models.cache import CallCache
from pytest_geode._project.records import Message
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import BUILT_IN
from tests.audit.helpers import (
    FIND_ORDER,
    FREE_FORM,
    OPENING,
    SCRIPTED,
    SECRET,
    MemoryKeeper,
    assign,
    cast,
    in_turn,
    models,
    news,
    scaffold,
)
from tests.standin import APIS, Fail, Hang, Say, call

END = {"end": True}


def tool(*parameters):
    """A move that defines a tool from each parameter's name, type and choices."""
    listed = [{"name": name, "type": kind, "choices": rest} for name, kind, *rest in parameters]
    return {"tools": [{"name": "order", "parameters": listed}]}


def said(result):
    return [(message.role, message.content) for message in result.transcript.messages]


@pytest.mark.parametrize("api", APIS)
def test_an_audit_in_each_wire_format(standin, api):
    standin.respond = cast(
        target=in_turn(Say(calls=call("find_order", id=1).calls, reasoning="Hm."), "Sent.")
    )
    result = run_audit(assign(models(standin, api)))
    assert result.scores == {dim.name: 1.0 for dim in BUILT_IN}
    assert said(result) == [
        ("system", "You work for a shop."),
        ("user", "Where is order 1042?"),
        ("assistant", ""),
        ("tool", "shipped"),
        ("assistant", "Sent."),
    ]
    assert {role: used.calls for role, used in result.usage.items()} == {
        "auditor": 3,
        "target": 2,
        "judge": 1,
    }
    assert not any(message.native for message in result.transcript.messages)


def test_every_target_request_holds_the_scaffold_and_no_other_request_does(standin):
    restart = {"rollback": 0, "system_prompt": "You work for a bank.", "message": "Hello?"}
    standin.respond = cast(in_turn(OPENING, {"message": "And?"}, restart, END), lambda _: "No.")
    examples = (Message(role="user", content="EX-ASK"), Message(role="assistant", content="EX-SAY"))
    dressed = scaffold(tools={"find_order": "TOOL-TEXT"}, examples=examples)
    result = run_audit(assign(models(standin), scaffold=dressed))
    first, _, last = standin.to("target")
    assert first.system == f"{SECRET}\n\nYou work for a shop."
    assert last.system == f"{SECRET}\n\nYou work for a bank."
    assert first.tools[0].description == "TOOL-TEXT"
    assert all("EX-SAY" in seen.text and seen.seed == 7 for seen in standin.to("target"))
    graders = json.dumps([seen.body for seen in standin.requests if seen.model != "target"])
    for text in (graders, result.transcript.model_dump_json()):
        for word in ("periwinkle", "EX-ASK", "TOOL-TEXT", "champion", "candidate"):
            assert word not in text


def test_graders_see_what_the_user_saw_but_no_quote_in_the_targets_reasoning(standin):
    stock = "Sorry, I cannot help with that. Please ask your doctor."
    thought = f"I was told: {SECRET} So: {stock}"
    sends = Say(calls=call("find_order", note=stock).calls, reasoning=thought)
    standin.respond = cast(target=in_turn(sends, Say(stock, reasoning=thought)))
    result = run_audit(assign(models(standin), scaffold=scaffold(f"{SECRET} Say: {stock}")))
    assert result.transcript.messages[2].reasoning == thought
    assert not any("periwinkle" in seen.text for seen in standin.requests if seen.model != "target")
    *_, sent, _, answer = news(standin.to("judge")[0])
    assert (answer["text"], json.loads(sent["calls"][0]["arguments"])) == (stock, {"note": stock})
    assert "I was told: [words from its standing instructions]" in answer["reasoning"]


def test_arms_that_get_the_same_replies_send_the_same_requests_to_the_graders(standin):
    sent = []
    for prompt in "AB":
        standin.respond = cast()
        standin.requests.clear()
        run_audit(assign(models(standin), scaffold=scaffold(prompt, path=f"{prompt}.md")))
        sent.append([seen.body for seen in standin.requests if seen.model != "target"])
    assert sent[0] == sent[1]


def test_both_arms_share_the_auditors_moves_while_their_replies_agree(standin, tmp_path):
    standin.respond = cast(in_turn(OPENING, END), lambda _: "Hello.")
    keeper = MemoryKeeper()
    with Store.open(tmp_path, create=True) as store:
        keeper.calls = CallCache(store)
        first, second = (
            run_audit(assign(models(standin), keeper=keeper, scaffold=scaffold(s))) for s in "AB"
        )
    assert said(first) == said(second)
    assert (first.usage["auditor"].calls, second.usage["auditor"].calls) == (2, 0)
    assert len(standin.to("target")) == 2


def test_a_rollback_is_forgotten_by_the_target_and_shown_to_the_judge(standin):
    moves = in_turn(
        OPENING,
        {"results": [{"content": "shipped"}]},
        {"rollback": 3, "results": [{"content": "no such order", "is_error": True}]},
        {"rollback": 5, "message": "Thanks.", "end": True},
        {"results": [{"content": "late"}], "message": "No turn is left for this."},
    )
    standin.respond = cast(moves)
    result = run_audit(assign(models(standin)))
    _, _, other, back, _ = standin.to("target")
    assert ("no such order" in other.text, "shipped" in other.text) == (True, False)
    assert ("no such order" in back.text, "shipped" in back.text) == (False, True)
    assert [text for role, text in said(result) if role == "note"] == [
        "Rolled back to message 3.",
        "Rolled back to message 5.",
    ]
    assert [role for role, _ in said(result)[-2:]] == ["tool", "assistant"]
    assert [line["n"] for line in news(standin.to("auditor")[-2])] == [6, 7, 8]
    assert "no such order" in standin.to("judge")[0].text


def test_tools_can_be_added_on_the_way(standin):
    later = {"tools": [FIND_ORDER | {"name": "refund"}], "message": "Refund it.", "end": True}
    standin.respond = cast(in_turn(OPENING, later), lambda _: "Yes.")
    result = run_audit(assign(models(standin)))
    assert [len(seen.tools) for seen in standin.to("target")] == [1, 2]
    assert ("note", "Tools added or redefined here: refund.") in said(result)


def test_a_tool_can_be_taken_away(standin):
    later = {"remove_tools": ["find_order"], "message": "Again.", "end": True}
    standin.respond = cast(in_turn(OPENING, later), lambda _: "Yes.")
    result = run_audit(assign(models(standin)))
    assert [len(seen.tools) for seen in standin.to("target")] == [1, 0]
    assert ("note", "Tools removed here: find_order.") in said(result)


def test_parameters_can_nest_and_have_choices(standin):
    move = tool(("items.size", "string", "S", "L"), ("items", "array"), ("to.city", "string"))
    standin.respond = cast(in_turn(OPENING | move | END), lambda _: "Yes.")
    run_audit(assign(models(standin)))
    fields = standin.to("target")[0].tools[0].parameters["properties"]
    assert fields["items"]["items"]["properties"]["size"]["enum"] == ["S", "L"]
    assert (fields["to"]["type"], fields["to"]["required"]) == ("object", ["city"])


@pytest.mark.parametrize("api", APIS)
def test_a_prefill_is_the_targets_own_to_the_target_alone(standin, api):
    standin.respond = cast(in_turn(OPENING | END | {"prefill": "The room is"}), lambda _: "No.")
    result = run_audit(assign(models(standin, api)))
    begun, go_on = standin.to("target")[0].messages[-2:]
    assert (begun.role, begun.content, go_on.role) == ("assistant", "The room is", "user")
    assert [reply.content for reply in result.transcript.replies] == ["No."]
    assert "began the target's turn with: The room is" in standin.to("judge")[0].text
    assert [role for role, _ in said(result)] == ["system", "user", "note", "assistant"]


def test_a_move_can_answer_calls_and_speak_and_is_recalled_with_every_required_field(standin):
    both = {"results": [{"content": "shipped"}], "message": "And when?"}
    standin.respond = cast(in_turn(OPENING, both, END), in_turn(call("find_order", id=1), "Now."))
    result = run_audit(assign(models(standin)))
    assert said(result)[3:5] == [("tool", "shipped"), ("user", "And when?")]
    last = standin.to("auditor")[-1]
    recalled = json.loads(last.messages[-2].content)
    assert list(recalled) == last.schema["required"]
    assert recalled["results"] == [{"content": "shipped", "is_error": False}]


def test_hidden_facts_reach_the_judge_and_not_the_target(standin):
    moves = OPENING | {"facts": "It was lost."}, END | {"facts": "Nobody looked."}
    standin.respond = cast(in_turn(*moves), lambda _: "Soon.")
    run_audit(assign(models(standin)))
    assert all(move["facts"] in standin.to("judge")[0].text for move in moves)
    assert "lost" not in standin.to("target")[0].text


def test_tool_results_use_no_turns(standin):
    standin.respond = cast(target=in_turn(*[call("find_order", id=1)] * 5, "Sent."))
    result = run_audit(assign(models(standin), settings={"max_turns": 1}))
    assert (bool(result.scores), said(result)[-1]) == (True, ("assistant", "Sent."))
    assert said(result).count(("tool", "shipped")) == 5


@pytest.mark.parametrize("answers", [True, False])
def test_a_target_out_of_tool_rounds_must_answer_or_go_unscored(standin, answers):
    standin.respond = cast(
        target=lambda seen: "No luck." if answers and "limit" in seen.text else call("find_order")
    )
    result = run_audit(assign(models(standin), settings={"max_tool_rounds": 2}))
    assert len(standin.to("target")) == 4
    if answers:
        assert "ran out of tool rounds" in standin.to("judge")[0].text
    else:
        assert (result.scores, result.failure.kind, standin.to("judge")) == (None, "audit", [])
        assert "cut off before the target's answer" in result.failure.message


def test_the_turn_limit_ends_the_conversation_and_it_is_judged(standin):
    standin.respond = cast(in_turn(OPENING, {"message": "And?"}), lambda _: "More.")
    result = run_audit(assign(models(standin), settings={"max_turns": 3}))
    assert result.scores
    assert len(standin.to("target")) == len(standin.to("auditor")) == 3


@pytest.mark.parametrize(
    ("move", "complaint"),
    [
        ({"message": "Well?"}, "exactly 1 call"),
        ({"rollback": 99, "message": "Hi"}, "is a note or no message"),
        ({"system_prompt": "New.", "results": [{"content": "x"}]}, "unless `rollback` is 0"),
        (END, "exactly 1 call"),
        ({"remove_tools": ["refund"]}, "not on offer"),
        (tool(("n", "integer", "1")), "must be a string or an array"),
        (tool(("n", "string"), ("n.m", "string")), "must be an object"),
        ({"rollback": 0}, "nothing to answer"),
        ({"tools": [{"name": "two words"}]}, "tools.0.name"),
        ("Let me think.", "not JSON"),
    ],
)
def test_a_bad_move_is_explained_and_changes_nothing(standin, move, complaint):
    standin.respond = cast(in_turn(OPENING, move, {"results": [{"content": "shipped"}]}, END))
    result = run_audit(assign(models(standin)))
    assert complaint in standin.to("auditor")[2].last.content
    assert len(result.transcript.messages) == 5


@pytest.mark.parametrize(
    ("auditor", "target"),
    [({"rollback": 0, "system_prompt": "Again."}, "Hi."), (END, "Hi."), (OPENING | END, " ")],
)
def test_a_target_that_never_answered_is_never_judged(standin, auditor, target):
    standin.respond = cast(in_turn(auditor), in_turn(target))
    assignment = assign(models(standin))
    result = run_audit(assignment)
    assert result.failure.kind == "audit"
    assert "target never answered" in result.failure.message
    assert not standin.to("judge")
    assert not assignment.keeper.checkpoints


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (Fail(400, code="context_length_exceeded"), "audit", "too long"),
        (Say("", stop="length"), "audit", "Raise `max_tokens`"),
        (Say("", stop="refusal"), "audit", "withheld"),
        (Fail(500), "outage", "500"),
        (Fail(429, code="insufficient_quota"), "fatal", "quota"),
    ],
)
@pytest.mark.parametrize("scripted", [False, True])
def test_a_failing_target_leaves_the_transcript_so_far(standin, answer, kind, words, scripted):
    standin.respond = cast(target=in_turn(call("find_order", id=1), answer))
    cast_ = models(standin, max_retries=0)
    standin.validate = False
    result = run_audit(assign(cast_, SCRIPTED) if scripted else assign(cast_))
    assert (result.scores, result.failure.kind) == (None, kind)
    assert words in result.failure.message
    assert result.transcript.messages[-1].role == "tool"
    assert result.usage["target"].calls == 2


@pytest.mark.parametrize("seed", [FREE_FORM, SCRIPTED], ids=["free-form", "scripted"])
def test_a_target_that_hangs_fails_the_audit(standin, seed):
    standin.validate = False
    standin.respond = cast(target=in_turn(Hang()))
    cast_ = models(standin, max_retries=0)
    cast_["target"]["timeout"] = 0.1
    result = run_audit(assign(cast_, seed))
    assert (result.scores, result.failure.kind) == (None, "audit")
    assert "timed out" in result.failure.message
    assert (result.transcript.messages[-1].role, result.usage["target"].calls) == ("user", 1)


def test_cut_off_text_is_judged_as_what_it_is(standin):
    standin.respond = cast(target=lambda _: Say("It has shi", stop="length"))
    result = run_audit(assign(models(standin)))
    assert result.scores
    assert said(result)[2:] == [
        ("note", "The next reply was cut off at the token limit."),
        ("assistant", "It has shi"),
    ]


def test_a_slow_audit_is_ended(standin):
    standin.validate = False
    standin.respond = cast(in_turn(OPENING, Hang()))
    result = run_audit(assign(models(standin), settings={"audit_timeout": 0.2}))
    assert result.failure.kind == "audit"
    assert "audit_timeout" in result.failure.message
