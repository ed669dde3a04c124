"""Gives the agent a model that needs no key. With a model of your own, you need no such file."""

import pytest

from pytest_geode._models.local import serve
from pytest_geode._project.config import ModelSettings

MODEL = ModelSettings(api="local", model="HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="session", autouse=True)
def model():
    with serve(MODEL, 1, print) as [url], pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL_URL", url)
        yield
