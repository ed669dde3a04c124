"""The target of an audit: a model, a Python callable or a command."""

from pytest_geode._audit.targets.base import Target
from pytest_geode._audit.targets.recording import RecordingTarget

__all__ = ["RecordingTarget", "Target"]
