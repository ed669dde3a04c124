"""What tokens cost, in US dollars. None means that the price is unknown."""

from contextlib import suppress
from typing import Any

from pytest_geode._models.endpoint import base_url
from pytest_geode._project.config import ModelSettings, Price
from pytest_geode._project.records import Usage

# Behind a gateway, these makers' models are taken to cost their list price.
_MAKERS = ("openai", "anthropic", "google")


def cost(settings: ModelSettings, usage: Usage) -> float | None:
    """The price of one call's tokens."""
    if settings.price:
        return _at(settings.price, usage)
    return 0.0 if settings.api == "local" else _listed(settings, usage)


def cost_bound(settings: ModelSettings, input_tokens: int, output_tokens: int) -> float | None:
    """The most that so many tokens can cost: none read from a cache, and perhaps all written."""
    plain = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    written = plain.model_copy(update={"cache_write_tokens": input_tokens})
    low, high = cost(settings, plain), cost(settings, written)
    return None if low is None or high is None else max(low, high)


def _at(price: Price, usage: Usage) -> float:
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    parts = (
        (fresh, price.input),
        (usage.cache_read_tokens, price.cache_read),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6


def _listed(settings: ModelSettings, usage: Usage) -> float | None:
    import genai_prices

    counted = {"input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"}
    tokens = genai_prices.Usage(**usage.model_dump(include=counted))
    extra = settings.extra_body
    tier: Any = {name: extra[name] for name in ("service_tier", "speed") if name in extra}
    sellers: list[Any] = [{"provider_api_url": base_url(settings)}]
    for seller in sellers + [{"provider_id": maker} for maker in _MAKERS]:
        with suppress(LookupError):
            listed = genai_prices.calc_price(tokens, settings.model, price_context=tier, **seller)
            return float(listed.total_price)
    return None
