"""The embedded model: a small real one that runs on the CPU, with no key."""

from pytest_geode._models.local.serving import serve

__all__ = ["serve"]
