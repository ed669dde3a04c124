"""Real providers' reported behaviour, as the stand-in imitates it. No provider is contacted."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from pytest_geode._models import connect, transport
from pytest_geode._models.budget import cost_bound
from pytest_geode._models.endpoint import Cause, credentials, impose_pause, on_pause
from pytest_geode._models.structured import ask
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Message, Tool
from pytest_geode.errors import AuditError
from tests.models.common import LOOKUP, START, Score, complete, failure, results
from tests.standin import APIS, Fail, Raw, Say, StandIn, Tokens, call, messages, quirks


def asking(text):
    return [Message(role="user", content=text)]


def from_ollama(prompt, output):
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    choices = [{"message": {"content": "Hi"}}]
    return Raw({"system_fingerprint": "fp_ollama", "choices": choices, "usage": usage})


def test_ollama_keeps_to_the_token_limit(standin):
    standin.quirks = [quirks.ollama]
    assert complete(standin.settings(max_tokens=10)).usage.output_tokens == 10


def test_a_prompt_that_the_server_cut_has_no_reply(standin):
    standin.quirks = [quirks.ollama]
    assert complete(standin.settings(), asking("some words " * 1400)).stop == "end"
    error = failure(standin.settings(), messages=asking("some words " * 1600))
    assert (error.kind, "OLLAMA_CONTEXT_LENGTH" in str(error)) == ("audit", True)


@pytest.mark.parametrize(
    ("window", "characters", "output", "is_asked", "is_cut"),
    [
        (4096, 100, 5, False, False),
        (4096, 16_000, 5, True, False),
        (4096, 16_500, 5, True, True),
        (None, 16_500, 5, True, True),
        (4096, 16_000, 200, False, True),
    ],
    ids=["short", "just fits", "just overflows", "unloaded", "the reply overflows"],
)
def test_ollama_is_asked_about_a_prompt_that_may_not_fit(
    standin, window, characters, output, is_asked, is_cut
):
    asked = []

    def chat(body):
        asked.append(body)
        if len(body["messages"][0]["content"]) // 4 > 4096 and not body["truncate"]:
            return Raw({"error": "the input length exceeds the context length"}, 400)
        return Raw({"done": True})

    loaded = [{"name": "stand-in:latest", "context_length": window}] if window else []
    standin.routes = {"/api/ps": lambda body: Raw({"models": loaded}), "/api/chat": chat}
    standin.script(from_ollama(min(characters // 4, 4000), output))
    if is_cut:
        error = failure(standin.settings(), messages=asking("x" * characters))
        assert error.cause is Cause.PROMPT_CUT
    else:
        assert complete(standin.settings(), asking("x" * characters)).message.content == "Hi"
    assert bool(asked) == is_asked


def test_ollama_behind_a_gateway_still_answers(standin):
    standin.script(from_ollama(10, 5))
    assert complete(standin.settings()).message.content == "Hi"


@pytest.mark.parametrize(
    ("prompt", "counted", "is_cut"),
    [
        ("x" * 100_000, 10, True),
        ("word " * 3000, 10, False),
        ("word " * 20_000, 0, False),
        (("-" * 200 + " " * 200 + "word") * 500, 2500, False),
    ],
    ids=["tiny count", "placeholder count", "no count", "few words"],
)
def test_only_a_count_that_no_tokenizer_could_give_is_a_cut(standin, prompt, counted, is_cut):
    standin.count = lambda seen: counted
    if is_cut:
        assert failure(standin.settings(), messages=asking(prompt)).cause is Cause.PROMPT_CUT
    else:
        assert complete(standin.settings(), asking(prompt)).stop == "end"


@pytest.mark.parametrize(
    ("api", "refusing", "refusals"),
    [
        ("openai-chat", [quirks.openai_reasoning_model], 1),
        ("openai-responses", [quirks.openai_unverified_organization], 1),
        (
            "openai-responses",
            [quirks.openai_model_without_reasoning, quirks.no_cache_breakpoints],
            3,
        ),
    ],
)
def test_a_refused_feature_is_left_out_from_then_on(standin, api, refusing, refusals):
    standin.quirks = refusing
    calls = [complete(standin.settings(api, "gpt-5.6")).usage.calls for _ in range(2)]
    assert calls == [1 + refusals, 1]


def test_a_refusal_that_only_names_a_feature_is_reported(standin):
    standin.script(Fail(400, "max_tokens is too large"), Fail(400, "max_tokens is too large"), "OK")
    assert "too large" in str(failure(standin.settings()))
    complete(standin.settings())
    assert ["max_tokens" in seen.body for seen in standin.requests] == [True, False, True]


def test_a_schema_too_large_to_enforce_goes_into_the_prompt(standin):
    standin.quirks = [quirks.anthropic_grammar_limit]
    standin.script({"reason": "fine", "score": 2})
    assert ask(connect(standin.settings("anthropic")), START, Score).score == 2
    assert '"maximum": 10' in standin.requests[1].system


@pytest.mark.parametrize(
    ("api", "model", "extra", "shown"),
    [
        ("openai-responses", "gpt-5.5", {}, True),
        ("anthropic", "claude-opus-4-8", {"thinking": {"type": "adaptive"}}, True),
        ("anthropic", "claude-opus-5-5", {}, True),
        ("anthropic", "claude-opus-5", {"thinking": {"type": "disabled"}}, False),
        ("anthropic", "claude-opus-4-8", {}, False),
    ],
)
def test_thinking_is_asked_to_be_shown_but_never_turned_on(standin, api, model, extra, shown):
    standin.script(Say("Hi.", reasoning="Greet."))
    reply = complete(standin.settings(api, model, extra_body=extra))
    assert ("summar" in standin.requests[0].text) == shown
    assert reply.message.reasoning == "Greet." or not shown


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
def test_newer_gpt_models_get_a_cache_breakpoint_after_the_system_prompt(standin, api):
    for model in ("gpt-5.5", "gpt-35-turbo", "openai/gpt-5.6-mini", "gpt-6"):
        complete(standin.settings(api, model))
    assert [seen.text.count("prompt_cache_breakpoint") for seen in standin.requests] == [0, 0, 1, 1]
    assert standin.requests[-1].messages == START


def test_geminis_thinking_is_paid_for_and_its_filter_is_a_refusal(standin):
    standin.quirks = [quirks.gemini_thinking]
    usage = complete(standin.settings()).usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (533, 382)
    standin.quirks = [quirks.gemini_filter]
    reply = complete(standin.settings())
    assert (reply.stop, reply.stop_detail) == ("refusal", "PROHIBITED_CONTENT")


def test_a_refusal_is_paid_for_once_and_says_why(standin):
    payload = messages.write(Say(stop="refusal"), Tokens(9, 1), {"model": "m"}, 1)
    details = {"type": "refusal", "category": "cyber", "explanation": "It may enable harm."}
    standin.script(Raw(payload | {"stop_details": details}))
    with pytest.raises(AuditError, match="cyber: It may enable harm") as caught:
        ask(connect(standin.settings("anthropic")), START, Score)
    assert (caught.value.kind, len(standin.requests)) == ("judge", 1)


def test_bedrock(standin):
    standin.quirks = [quirks.bedrock]
    assert complete(standin.settings("anthropic")).stop == "end"
    assert failure(standin.settings("anthropic"), messages=asking("x" * 60_000)).kind == "audit"


def test_anthropic_takes_any_name_for_a_parameter(standin):
    names = ["order id", "订单", "数量", "x" * 70, "plain"]
    schema = {"properties": {name: {"type": "string"} for name in names}, "required": names[:2]}
    tools, settings = [Tool(name="lookup", parameters=schema)], standin.settings("anthropic")
    standin.respond = lambda seen: call(
        "lookup", **dict.fromkeys(seen.tools[0].parameters["properties"], "7")
    )
    reply = complete(settings, tools=tools)
    assert list(reply.message.tool_calls[0].parsed) == names
    complete(settings, [*START, reply.message, *results(reply)], tools=tools)
    seen = standin.requests[1]
    sent = seen.tools[0].parameters
    assert list(seen.messages[2].tool_calls[0].parsed) == list(sent["properties"])
    assert [sent["properties"][name]["title"] for name in sent["required"]] == names[:2]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("given", ["same", ""])
def test_every_call_of_a_conversation_has_an_id_of_its_own(standin, api, given):
    standin.script(Say(calls=call("lookup", id=7).calls * 3, reasoning="All.", call_id=given))
    said = list(START)
    for _ in range(3):
        reply = complete(standin.settings(api), said, tools=[LOOKUP])
        said += [reply.message, *results(reply)]
    assert len({message.tool_call_id for message in said if message.role == "tool"}) == 9


def test_the_key_goes_in_the_header_that_the_provider_wants(standin, monkeypatch):
    monkeypatch.setenv("MINE", "made-up-key")
    headers = {"x-portkey-provider": "openai", "x-max-tokens": "9"}
    complete(standin.settings(api_key_env="MINE", api_key_header="X-Api-Key", headers=headers))
    sent = standin.requests[0].headers
    assert (sent["x-api-key"], sent.get("authorization")) == ("made-up-key", None)
    for api, header in {"openai-responses": "api-key", "anthropic": "x-api-key"}.items():
        address = "https://made-up.services.ai.azure.com/v1"
        azure = ModelSettings(api=api, model="m", base_url=address, api_key_env="MINE")
        assert credentials(azure) == {header: "made-up-key"}


def test_a_companys_own_authority_is_named_as_the_cause_and_can_be_trusted(tmp_path, monkeypatch):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("no_proxy", "*")
    with StandIn(validate=False, tls=context) as server:
        monkeypatch.setattr(transport, "_client", cache(transport._client.__wrapped__))
        error = failure(server.settings())
        assert (error.kind, "trust store" in str(error)) == ("fatal", True)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        transport._client.cache_clear()
        assert complete(server.settings()).stop == "end"


def test_a_makers_name_before_the_model_keeps_its_price(standin):
    prices = {cost_bound(standin.settings(model=m), 9, 9) for m in ("gpt-5.5", "openai/gpt-5.5")}
    assert len(prices) == 1
    assert prices.pop() > 0


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (quirks.gemini_quota("Minute"), 37),
        (Fail(429, "Please try again in 1m3.5s. Visit 2 pages.", headers={}), 63.5),
        (Fail(429, "Please try again in 900ms.", headers={}), 0.9),
        (Fail(429, "Please retry after 6 seconds.", headers={}), 6),
        (Fail(429, "Please retry in 9s.", headers={"retry-after": "2"}), 2),
    ],
)
def test_a_wait_that_the_body_names_is_kept(standin, waits, answer, seconds):
    standin.script(answer, "OK")
    complete(standin.settings())
    assert seconds - 0.3 < sum(waits) <= 1.1 * seconds


@pytest.mark.parametrize(
    "answer", [quirks.gemini_quota("Day"), Fail(429, "Limit reached on tokens per day (TPD).")]
)
def test_a_spent_daily_quota_stops_the_run(standin, answer):
    standin.script(answer)
    error = failure(standin.settings())
    assert (error.kind, len(standin.requests)) == ("fatal", 1)
    assert "daily quota" in str(error)


def test_one_429_pauses_every_call_to_that_address(standin, waits):
    heard = []
    on_pause(heard.append)
    standin.script(Fail(429, headers={"retry-after": "60"}), "OK")
    assert failure(standin.settings(max_retries=0)).kind == "outage"
    assert failure(standin.settings(model="other"), deadline=30).kind == "outage"
    assert (heard, waits, len(standin.requests)) == ([60], [], 1)
    with StandIn(validate=False) as elsewhere:
        complete(elsewhere.settings())
    assert not waits
    complete(standin.settings(model="other"))
    assert 59 < sum(waits) <= 66


def test_a_pause_from_another_process_is_kept_and_not_reported_back(standin, waits):
    on_pause(pytest.fail)
    impose_pause(20)
    complete(standin.settings())
    assert 19 < sum(waits) <= 22


def test_a_429_uses_up_no_retry_while_other_calls_get_through(standin):
    def respond(seen):
        if seen.model == "lucky" or len(standin.to("unlucky")) > 5:
            return "OK"
        complete(standin.settings(model="lucky"))
        return Fail(429)

    standin.respond = respond
    assert complete(standin.settings(model="unlucky", max_retries=1)).usage.calls == 6


def test_two_hundred_calls_are_in_flight_at_once_and_keep_their_connections(standin):
    everyone = threading.Barrier(200, timeout=60)
    standin.validate, standin.respond = False, lambda seen: str(everyone.wait())
    settings = standin.settings(price={"input": 0, "output": 0})
    with ThreadPoolExecutor(200) as threads:
        for _ in range(2):
            replies = threads.map(complete, [settings] * 200)
            assert len({reply.message.content for reply in replies}) == 200
    assert standin.connections == 200
