"""The hooks through which a conftest.py or a plugin extends pytest-geode.

The first three are called in every process that collects the evals, each arm's included.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_geode._project.records import AuditRow
    from pytest_geode._stats.verdict import Verdict
    from pytest_geode.protocols import Scorer, SeedSource, TargetFactory


@pytest.hookspec(firstresult=True)
def pytest_geode_seeds(config: pytest.Config, path: Path) -> SeedSource | None:
    """The source of the pool at `path`, which need not exist; or None, to leave it to others."""


@pytest.hookspec
def pytest_geode_scorers(config: pytest.Config) -> Sequence[Scorer] | None:
    """Scorers for `audit.run()`. They come after a script's checks and before the judge."""


@pytest.hookspec(firstresult=True)
def pytest_geode_make_target(
    config: pytest.Config, name: str, options: Mapping[str, Any]
) -> TargetFactory | None:
    """What makes the targets for `api = "plugin"` with that `name`; or None if it is another's."""


@pytest.hookspec
def pytest_geode_audit_finished(config: pytest.Config, audit: AuditRow) -> None:
    """An audit has been made and stored. Called in the process that the user started."""


@pytest.hookspec
def pytest_geode_verdict(config: pytest.Config, test: str, verdict: Verdict) -> None:
    """The gate of the test with that id has its verdict. Called before that test runs."""
