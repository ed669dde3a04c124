import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from pytest_geode._models import client, endpoint


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    """No key or address from the developer's shell, and no memory of an earlier test's port."""
    for provider in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
            monkeypatch.delenv(f"{provider}_{name}", raising=False)
    monkeypatch.setattr(client, "_answered", set())
    monkeypatch.setattr(client, "_refused", defaultdict(frozenset))
    for name, value in {"listener": None, "imposed_until": 0.0, "_by_address": {}}.items():
        monkeypatch.setattr(endpoint.RateLimit, name, value)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept. Its clock moves on by as much."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: time.monotonic() + sum(slept))
    clock.time = time.time
    for module in (client, endpoint):
        monkeypatch.setattr(module, "time", clock)
    return slept
