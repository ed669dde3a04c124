"""The target of an audit: a model, a Python callable or a command."""

from pytest_geode._audit.targets.recording import RecordingTarget
from pytest_geode.protocols import Target

__all__ = ["RecordingTarget", "Target"]
