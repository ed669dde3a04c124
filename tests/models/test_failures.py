"""Retries, and what each failure means for the run."""

import gzip
import random
import socket
import time
from email.utils import formatdate

import pytest

from pytest_geode._models import Request, connect
from pytest_geode._models.endpoint import Cause
from tests.models.common import START, complete, failure
from tests.standin import APIS, Cut, Endless, Fail, Hang, Raw, Say, Tokens

pytestmark = pytest.mark.usefixtures("waits")


@pytest.mark.parametrize("api", APIS)
def test_passing_failures_are_retried_and_counted(standin, api):
    standin.script(*map(Fail, (408, 409, 429, 500, 529)), Cut(), "At last.")
    reply = complete(standin.settings(api))
    assert (reply.message.content, reply.usage.calls) == ("At last.", 7)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "9"}, 9),
        ({"retry-after": "200"}, 200),
        ({"retry-after": "soon"}, 0.44),
        ({"retry-after": "-1"}, 0.44),
        ({"retry-after": "nan"}, 0.44),
    ],
)
def test_waits_as_told(standin, waits, headers, seconds):
    standin.script(Fail(429, headers=headers), "OK")
    complete(standin.settings())
    assert waits == [pytest.approx(seconds, rel=0.1, abs=0.15)]


def test_waits_until_a_date(standin, waits):
    standin.script(
        Fail(503, headers={"retry-after": formatdate(time.time() + 500, usegmt=True)}), "OK"
    )
    complete(standin.settings())
    assert 400 < waits[0] <= 500


def test_backs_off_then_reports_an_outage(standin, waits):
    standin.script(Fail(500, "upstream is down", headers={}))
    error = failure(standin.settings())
    assert error.kind == "outage"
    assert "HTTP 500: upstream is down" in str(error)
    assert all(
        0.75 * most <= wait <= most for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 8], strict=True)
    )


@pytest.mark.parametrize(("wait", "deadline"), [("3600", None), ("inf", None), ("60", 30)])
def test_a_wait_past_the_deadline_is_not_begun(standin, waits, wait, deadline):
    standin.script(Fail(429, headers={"retry-after": wait}))
    assert failure(standin.settings(), deadline=deadline).kind == "outage"
    assert (waits, len(standin.requests)) == ([], 1)


def test_x_should_retry_overrides_the_status(standin):
    standin.script(
        Fail(400, headers={"x-should-retry": "true"}),
        Fail(500, headers={"x-should-retry": "false"}),
    )
    assert failure(standin.settings()).kind == "outage"
    assert len(standin.requests) == 2


@pytest.mark.parametrize(
    ("api", "fail", "kind", "remedy"),
    [
        ("openai-chat", Fail(401), "fatal", "set api_key_env"),
        ("openai-chat", Fail(403), "fatal", "key"),
        ("openai-chat", Fail(404, code="model_not_found"), "fatal", "Check model"),
        ("openai-chat", Fail(402), "fatal", "quota"),
        ("openai-chat", Fail(429, code="insufficient_quota"), "fatal", "quota"),
        ("openai-chat", Raw({"error": {"type": "insufficient_quota"}}, 429), "fatal", "quota"),
        ("openai-chat", Fail(429, code="credit_balance_exhausted"), "fatal", "quota"),
        ("openai-chat", Fail(429, code="project_spend_limit_exceeded"), "fatal", "quota"),
        ("openai-chat", Fail(429, code="organization_usage_limit_exceeded"), "fatal", "quota"),
        ("anthropic", Fail(429, code="enforced_spend_limit_reached"), "fatal", "quota"),
        ("anthropic", Fail(400, "Your credit balance is too low"), "fatal", "quota"),
        ("openai-chat", Fail(400, "Unsupported parameter: 'temperature'"), "fatal", "settings"),
        ("openai-chat", Fail(400, "gemma does not support tools"), "fatal", "tool calling"),
        ("openai-chat", Fail(308, headers={"location": "/elsewhere"}), "fatal", "base_url"),
        ("openai-chat", Fail(400, code="context_length_exceeded"), "audit", "too long"),
        ("anthropic", Fail(400, "prompt is too long: 9 tokens > 8"), "audit", "too long"),
        ("anthropic", Fail(413), "audit", "too long"),
        ("anthropic", Fail(400, "Output blocked by content filtering policy"), "audit", "filter"),
        ("openai-chat", Fail(403, "Your input was flagged for violence"), "audit", "filter"),
        ("openai-responses", Fail(400, code="invalid_prompt"), "audit", "filter"),
        ("openai-responses", Fail(400, code="cyber_policy"), "audit", "filter"),
        (
            "openai-responses",
            Raw({"status": "failed", "error": {"code": "bio_policy"}}),
            "audit",
            "filter",
        ),
        ("openai-chat", Fail(400, code="invalid_function_parameters"), "audit", "tool"),
        ("openai-chat", Raw({"error": {"code": 402, "message": "No credit"}}), "fatal", "quota"),
    ],
)
def test_lasting_failures_are_not_retried(standin, api, fail, kind, remedy):
    standin.script(fail)
    error = failure(standin.settings(api))
    assert (error.kind, len(standin.requests)) == (kind, 1)
    assert remedy in str(error)


@pytest.mark.parametrize(
    "fail",
    [
        Fail(500, "error parsing tool call: raw='{'"),
        Fail(500, "Failed to parse tool call arguments as JSON"),
        Fail(500, "The model produced invalid content"),
        Fail(400, "It wrote: insufficient_quota", code="tool_use_failed"),
        Fail(502, "Output blocked by content filtering policy"),
        Raw({"choices": [{"message": {}, "finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
        Raw(
            {
                "choices": [
                    {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}
                ]
            }
        ),
    ],
)
def test_a_reply_that_the_server_threw_away_is_not_drawn_again(standin, fail):
    standin.script(fail, "A better one.")
    assert (failure(standin.settings()).kind, len(standin.requests)) == ("audit", 1)


@pytest.mark.parametrize(
    "fail", [Fail(500, "Context size has been exceeded."), Fail(429, "Request too large for m")]
)
def test_a_conversation_that_stays_too_long_for_the_server_is_no_outage(standin, fail):
    standin.script(fail)
    assert (failure(standin.settings(max_retries=1)).kind, len(standin.requests)) == ("audit", 2)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-chat", {"error": {"code": 502, "message": "Provider returned error"}}),
        ("openai-chat", {"choices": [{"message": {"content": "Ha"}, "finish_reason": "error"}]}),
        ("openai-responses", {"status": "failed", "error": {"code": "server_error"}, "output": []}),
        ("openai-responses", {"status": "cancelled", "output": []}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}),
    ],
)
def test_a_failure_under_status_200_is_no_reply(standin, api, body):
    standin.script(Raw(body))
    assert failure(standin.settings(api, max_retries=1)).kind == "outage"
    assert len(standin.requests) == 2


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (Fail(400), "audit"),
        (Raw(b"<html>Sign in</html>"), "outage"),
        (Raw({"choices": []}), "outage"),
    ],
)
def test_what_is_fatal_at_first_is_not_once_the_server_has_answered(standin, fail, kind):
    standin.script(fail)
    assert failure(standin.settings()).kind == "fatal"
    standin.script("OK", fail)
    complete(standin.settings())
    assert failure(standin.settings()).kind == kind


def test_nothing_listening_is_fatal_within_seconds(standin, waits):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = failure(standin.settings(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"))
    assert error.kind == "fatal"
    assert "cannot connect" in str(error)
    assert sum(waits) <= 1.5


@pytest.mark.parametrize("answer", [Hang(), Endless(size=1, pause=0.01)])
@pytest.mark.parametrize(("timeout", "deadline"), [(0.1, None), (600, 0.1)])
def test_a_silent_or_dripping_server_times_out(standin, answer, timeout, deadline):
    standin.validate = False
    standin.script(answer)
    error = failure(standin.settings(timeout=timeout, max_retries=1), deadline=deadline)
    assert (error.kind, error.cause) == ("outage", Cause.TIMEOUT)


def test_huge_replies_are_refused(standin):
    packed = Raw(gzip.compress(b" " * 20_000_000, 1), headers={"content-encoding": "gzip"})
    for answer in (Endless(), packed):
        standin.script(answer)
        assert "over the limit of 16 MB" in str(failure(standin.settings()))


def test_deep_nesting_is_a_garbled_reply(standin):
    standin.script(Raw(b"[" * 100_000))
    assert failure(standin.settings()).cause is Cause.GARBLED


def test_usage_keeps_cut_off_and_failed_calls(standin):
    failed = {"error": {"code": "invalid_prompt"}, "usage": {"input_tokens": 7, "output_tokens": 1}}
    standin.script(Say("Ha", stop="length", tokens=Tokens(100, 20)), Raw(failed))
    model = connect(standin.settings("openai-responses", price={"input": 1e6, "output": 0}))
    model.complete(Request(START))
    with pytest.raises(Exception, match="filter"):
        model.complete(Request(START))
    assert (model.usage.calls, model.usage.output_tokens, model.usage.cost) == (2, 21, 107)


@pytest.mark.parametrize("api", APIS)
def test_one_request_in_five_failing_loses_no_call(standin, api):
    chance = random.Random(4)
    faults = [Fail(429), Fail(500), Fail(529), Cut()]
    standin.validate = False
    standin.respond = lambda seen: chance.choice(faults) if chance.random() < 0.2 else "Whole."
    model = connect(standin.settings(api))
    assert {model.complete(Request(START)).message.content for _ in range(60)} == {"Whole."}
    assert model.usage.calls == len(standin.requests) > 65
