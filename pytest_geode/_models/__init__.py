"""Models behind HTTP: one interface over three wire formats, with retries, usage and cost.

Importing this package loads no HTTP client and no price list. They load on first use.
"""

from pytest_geode._models.base import Model, Reply, Request
from pytest_geode._models.budget import cost_bound
from pytest_geode._models.endpoint import check
from pytest_geode._models.failures import Cause, ModelError
from pytest_geode._models.structured import ASKS, ask
from pytest_geode._project.config import ModelSettings

__all__ = [
    "ASKS",
    "Cause",
    "Model",
    "ModelError",
    "Reply",
    "Request",
    "ask",
    "check",
    "connect",
    "cost_bound",
]


def connect(settings: ModelSettings) -> Model:
    """A model with a usage total of its own. It is cheap: connections are pooled per process."""
    from pytest_geode._models.anthropic import AnthropicMessages
    from pytest_geode._models.local.steps import LocalModel
    from pytest_geode._models.openai import OpenAIChat, OpenAIResponses

    match settings.api:
        case "openai-chat":
            return OpenAIChat(settings)
        case "openai-responses":
            return OpenAIResponses(settings)
        case "anthropic":
            return AnthropicMessages(settings)
        case "local":
            return LocalModel(settings)
