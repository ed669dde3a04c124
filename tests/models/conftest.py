import pytest
import tenacity.nap

from pytest_geode._models import hosted


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    """No key or address from the developer's shell, and no memory of an earlier test's port."""
    for provider in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
            monkeypatch.delenv(f"{provider}_{name}", raising=False)
    monkeypatch.setattr(hosted, "_answered", set())
    monkeypatch.setattr(hosted, "_takes_tools", {})


@pytest.fixture
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    slept = []
    monkeypatch.setattr(tenacity.nap, "time", type("Clock", (), {"sleep": slept.append}))
    return slept
