from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pytest_geode._models import Request, connect
from pytest_geode._models.cache import CachedModel, CallCache
from pytest_geode._project.records import Message, Tool, Usage
from pytest_geode._project.store import Store
from pytest_geode.errors import AuditError
from tests.models.common import LOOKUP, START, results
from tests.standin import APIS, Fail, call


@pytest.fixture
def cached(tmp_path, standin):
    standin.respond = lambda seen: f"reply {len(standin.requests)}"
    with Store.open(tmp_path / "state", create=True) as store:
        calls = CallCache(store)
        yield lambda settings, scope="pair": CachedModel(connect(settings), calls, scope)


def converse(model):
    first = model.complete(Request(START, [LOOKUP]))
    return first, model.complete(Request([*START, first.message, *results(first)], [LOOKUP]))


@pytest.mark.parametrize("api", APIS)
def test_two_arms_pay_once_for_a_whole_conversation(cached, standin, api):
    standin.script(call("lookup", id=7), "Shipped, señor.")
    arms = [cached(standin.settings(api)) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(converse, arms)
    assert one == other
    assert len(standin.requests) == 2
    assert arms[0].usage + arms[1].usage == arms[0].reused + arms[1].reused != Usage()


def test_the_embedded_model_is_the_same_on_any_port(cached, standin):
    standin.script({"tool": "lookup", "arguments": {"id": 7}}, {"answer": "Shipped."})
    here = standin.settings("openai-chat").model_copy(update={"api": "local"})
    there = here.model_copy(update={"base_url": f"{here.base_url}/other"})
    assert converse(cached(here)) == converse(cached(there))
    assert len(standin.requests) == 2


def test_only_the_same_call_is_shared(cached, standin):
    settings, request = standin.settings("openai-chat"), Request(START)
    ordered = [Tool(name="t", parameters={"properties": {k: {} for k in s}}) for s in ("ab", "ba")]
    model = cached(settings)
    model.complete(request)
    model.complete(request)
    cached(settings, "another pair").complete(request)
    cached(settings.model_copy(update={"temperature": 1})).complete(request)
    for change in ({"seed": 1}, {"tools": ordered[:1]}, {"tools": ordered[1:]}, {"max_tokens": 9}):
        cached(settings).complete(replace(request, **change))
    assert len(standin.requests) == 8
    again = cached(settings.model_copy(update={"timeout": 5}))
    noted = Request([*START, Message(role="note", content="rolled back")], deadline=30)
    assert [again.complete(noted).message.content for _ in range(2)] == ["reply 1", "reply 2"]


def test_a_failed_call_is_left_for_the_next_caller(cached, standin):
    standin.script(Fail(400), "fine")
    with pytest.raises(AuditError):
        cached(standin.settings("openai-chat")).complete(Request(START))
    assert (
        cached(standin.settings("openai-chat")).complete(Request(START)).message.content == "fine"
    )


def test_a_reply_with_a_secret_is_shared_as_it_came_but_not_stored(
    cached, standin, monkeypatch, tmp_path
):
    monkeypatch.setenv("SHOP_TOKEN", secret := "made-up-0123456789")
    standin.script(secret)
    for _ in range(2):
        assert cached(standin.settings()).complete(Request(START)).message.content == secret
    assert len(standin.requests) == 1
    assert not any(secret.encode() in file.read_bytes() for file in (tmp_path / "state").iterdir())
