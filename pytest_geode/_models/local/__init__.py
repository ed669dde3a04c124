"""The embedded model: a small real one that runs on the CPU, with no key."""

from pytest_geode._models.local.serving import serve
from pytest_geode._models.local.steps import LocalModel as connect

__all__ = ["connect", "serve"]
