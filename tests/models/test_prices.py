import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._models.budget import _listed, cost, cost_bound
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Usage
from tests.models.common import complete
from tests.standin import Raw

CLAUDE = ModelSettings(api="anthropic", model="claude-opus-4-8")
GPT = ModelSettings(api="openai-responses", model="gpt-5.5")


def test_cached_input_is_priced_at_its_own_rate():
    usage = Usage(input_tokens=1000, cache_read_tokens=990, output_tokens=10)
    assert cost(CLAUDE, usage) == pytest.approx((10 * 5 + 990 * 0.5 + 10 * 25) / 1e6)


@pytest.mark.parametrize("model", ["gpt-5.5", "claude-sonnet-4-5", "gemini-2.5-pro", "gpt-4o"])
@pytest.mark.parametrize("size", [0, 7, 25_000, 25_001, 90_000])
def test_remembered_rates_give_the_lists_own_price(model, size):
    settings = ModelSettings(api="openai-chat", model=model)
    cached = {"cache_read_tokens": size, "cache_write_tokens": 2 * size}
    usage = Usage(input_tokens=4 * size, output_tokens=5 * size, **cached)
    assert cost(settings, usage) == pytest.approx(_listed(settings, usage))


def test_unknown_is_none_and_local_is_free(standin):
    assert complete(standin.settings(model="llama-3.3-70b")).usage.cost is None
    assert cost_bound(ModelSettings(api="openai-chat", model="no-such-model"), 1, 1) is None
    assert cost_bound(ModelSettings(api="local", model="any"), 10**6, 10**6) == 0


def test_a_makers_model_behind_a_gateway_has_its_list_price(standin):
    assert cost_bound(standin.settings(model=CLAUDE.model), 9, 9) == cost_bound(CLAUDE, 9, 9) > 0


def test_a_dearer_tier_is_priced_as_such():
    fast = CLAUDE.model_copy(update={"extra_body": {"speed": "fast"}})
    priority = GPT.model_copy(update={"extra_body": {"service_tier": "priority"}})
    assert cost_bound(fast, 9, 9) > cost_bound(CLAUDE, 9, 9)
    assert cost_bound(priority, 9, 9) > cost_bound(GPT, 9, 9)


def test_a_reply_without_counts_has_no_known_cost(standin):
    standin.script(Raw({"choices": [{"message": {"content": "Hi"}}]}))
    assert complete(standin.settings(model="gpt-5.5")).usage.cost is None
    assert complete(standin.settings(price={"input": 0, "output": 0})).usage.cost == 0


@pytest.mark.parametrize("settings", [CLAUDE, GPT], ids=["claude", "gpt"])
@given(calls=st.lists(st.tuples(*[st.integers(0, 200_000)] * 4), min_size=1, max_size=3))
def test_the_bound_covers_any_split_into_calls_and_cache_use(settings, calls):
    used = [
        Usage(input_tokens=a + b + c, cache_read_tokens=b, cache_write_tokens=c, output_tokens=d)
        for a, b, c, d in calls
    ]
    total = sum(used, Usage())
    bound = cost_bound(settings, total.input_tokens, total.output_tokens)
    assert sum(cost(settings, usage) for usage in used) <= bound + 1e-9


def test_identity_holds_what_can_alter_a_score():
    neutral = {"timeout": 1, "max_retries": 1, "retry_deadline": 1, "api_key_env": "K"}
    same = ModelSettings(**GPT.identity(), **neutral, price={"input": 1, "output": 1})
    assert same.identity() == GPT.identity()
    for change in ({"extra_body": {"top_p": 1}}, {"omit": ["seed"]}, {"headers": {"beta": "x"}}):
        assert ModelSettings(**GPT.identity(), **change).identity() != GPT.identity()
