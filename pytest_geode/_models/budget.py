"""What calls cost in US dollars, and caps that refuse work before it could pass them."""

import math
import threading
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pytest_geode._format import dollars
from pytest_geode._models import Model, Reply, Request
from pytest_geode._models.endpoint import base_url
from pytest_geode._project.config import ModelSettings, Price
from pytest_geode._project.records import Usage
from pytest_geode.errors import GeodeError, StopError, StopReason

PREAMBLE = 1000
"""Tokens that a provider may add to a request, mostly to explain tools and schemas."""
# Behind a gateway, these makers' models are taken to cost their list price.
_MAKERS = ("openai", "anthropic", "google")
_ORDINARY = Usage(input_tokens=100_000, cache_read_tokens=30_000, output_tokens=30_000)


class Budget:
    """Amounts are in US dollars, and `minutes` count from now. Threads may share one."""

    def __init__(self, cap: float, minutes: float | None = None, spent: float = 0.0) -> None:
        if not cap >= 0:
            raise GeodeError(f"the cost cap must be a number of dollars above 0, not {cap}.")
        self.cap, self.spent = cap, spent
        self._minutes, self._started = minutes, time.monotonic()
        self._held: list[float] = []
        self._changed = threading.Condition()

    def minutes_left(self) -> float | None:
        """None if there is no time cap. Raises a `StopError` once the time is up."""
        if not self._minutes:
            return None
        if (left := self._minutes - (time.monotonic() - self._started) / 60) <= 0:
            raise StopError(
                StopReason.TIME_CAP,
                f"The time cap of {self._minutes:g} minutes (max_minutes) was reached. Run again "
                "to continue.",
            )
        return left

    def hold(self, most: float) -> None:
        """Set aside the most that a piece of work can cost, or raise a `StopError`."""
        with self._changed:
            self.minutes_left()
            if not self._fits(most):
                raise self.refusal(f"the next step may cost up to {dollars(most)}")
            self._held.append(most)

    def wait_and_hold(self, most: float) -> None:
        """`hold`, but first wait for other threads' work, which may cost less than was held."""
        with self._changed:
            self._changed.wait_for(lambda: self._fits(most) or not self._held)
            self.hold(most)

    def settle(self, most: float, cost: float | None) -> None:
        """Release a hold and charge what the work cost, or all of `most` if that is unknown."""
        with self._changed:
            self._held.remove(most)
            self.charge(most if cost is None else cost)
            self._changed.notify_all()

    def charge(self, cost: float) -> None:
        """Count money that is already spent, such as on stored work."""
        with self._changed:
            self.spent += cost

    def refusal(self, because: str) -> StopError:
        return StopError(
            StopReason.COST_CAP,
            f"The cost cap of {dollars(self.cap)} was reached: {dollars(self.spent)} is spent and "
            f"{because}. Raise max_cost (--geode-max-cost for pytest, --max-cost for a command) to "
            "continue.",
        )

    def _fits(self, most: float) -> bool:
        return self.spent + math.fsum(self._held) + most <= self.cap


class BudgetedModel:
    """A model that raises a `StopError` rather than make a call that could pass the caps.

    Give each thread its own. A model with no known price is held to the time cap alone.
    `charged` is what it has cost the budget, where a call of unknown cost counts as its bound.
    """

    def __init__(self, model: Model, budget: Budget) -> None:
        self.settings = model.settings
        self.charged = 0.0
        self._model, self._budget = model, budget

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def complete(self, request: Request) -> Reply:
        # A token is at least a byte, so no tokenizer is needed for an upper bound.
        tokens = PREAMBLE + len(request.as_bytes()), request.max_tokens or self.settings.max_tokens
        most, before = cost_bound(self.settings, *tokens) or 0.0, self.usage
        self._budget.wait_and_hold(most)
        try:
            return self._model.complete(request)
        finally:
            after = self.usage
            used = most if after.cost is None or before.cost is None else after.cost - before.cost
            used += after.uncounted_cost - before.uncounted_cost
            self.charged += used
            self._budget.settle(most, used)


def cost(settings: ModelSettings, usage: Usage) -> float | None:
    """The price of one call's tokens, or None if it is unknown."""
    if settings.price:
        return _at(settings.price, usage)
    if settings.api == "local":
        return 0.0
    if usage.input_tokens <= _ORDINARY.input_tokens and (
        rates := _flat_rates(settings, minute=time.time() // 60)
    ):
        return _at(rates, usage)
    return _listed(settings, usage)


def uncounted(settings: ModelSettings, request_bytes: int, output_tokens: int) -> Usage:
    """A call that reported no tokens, priced at three bytes a token."""
    estimate = cost(settings, Usage(input_tokens=request_bytes // 3, output_tokens=output_tokens))
    return Usage(uncounted=1, uncounted_cost=estimate or 0.0)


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


@lru_cache(maxsize=64)
def _flat_rates(settings: ModelSettings, minute: float) -> Price | None:
    """The list's rates, if they hold up to an ordinary call's size. Some vary by time of day.

    Looking every call up in the list takes a fifth of an audit's CPU time.
    """
    tokens = {
        "input": Usage(input_tokens=1),
        "output": Usage(output_tokens=1),
        "cache_read": Usage(input_tokens=1, cache_read_tokens=1),
        "cache_write": Usage(input_tokens=1, cache_write_tokens=1),
    }
    rates = Price(**{name: (_listed(settings, one) or 0) * 1e6 for name, one in tokens.items()})
    listed = _listed(settings, _ORDINARY)
    return rates if listed is not None and math.isclose(listed, _at(rates, _ORDINARY)) else None


def _listed(settings: ModelSettings, usage: Usage) -> float | None:
    import genai_prices

    counted = {"input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"}
    tokens = genai_prices.Usage(**usage.model_dump(include=counted))
    extra = settings.extra_body
    tier: Any = {name: extra[name] for name in ("service_tier", "speed") if name in extra}
    # Gateways put the maker before the model's name, as in openai/gpt-5.5.
    offers: list[tuple[str, Any]] = [(settings.model, {"provider_api_url": base_url(settings)})]
    offers += [(settings.model.rpartition("/")[2], {"provider_id": maker}) for maker in _MAKERS]
    for model, seller in offers:
        with suppress(LookupError):
            listed = genai_prices.calc_price(tokens, model, price_context=tier, **seller)
            return float(listed.total_price)
    return None
