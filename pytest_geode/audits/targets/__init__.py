"""The target of an audit: a model, a Python callable or a command. `Cast.target` opens one."""

from pytest_geode.audits.targets.base import Target
from pytest_geode.audits.targets.witness import Witness

__all__ = ["Target", "Witness"]
