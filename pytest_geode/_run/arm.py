"""One version of the agent on an eval's cases: what its audits need, and the most they can cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pytest_geode._audit.preflight import bounds, preflight
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import Role, Usage
from pytest_geode._project.runs import ArmSpec
from pytest_geode._project.scaffold import Scaffold, parse_scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._run.inputs import Seen
from pytest_geode._run.job import Case
from pytest_geode._run.messages import ArmSetup
from pytest_geode._run.versions import Version
from pytest_geode._run.workspace import Workspace
from pytest_geode._stats.dims import PASSED, Scores


class Arm:
    """`marked` is whether the eval is a test with the `geode` marker."""

    def __init__(
        self,
        workspace: Workspace,
        spec: ArmSpec,
        version: Version,
        cases: dict[str, Case],
        marked: bool,
    ) -> None:
        self.spec, self.version, self.cases = spec, version, cases
        self.inputs = workspace.inputs(version.code)
        self.phrases: dict[str, str] = {}
        self.prompts: tuple[str, ...] = ()
        self.bounds = cache(self._bounds)
        self._workspace, self._marked = workspace, marked
        self._scorers = [_OwnScorers(cases)] if workspace.suite.extensions else []
        has_target = version.settings.models.target
        self._engine_seeds = {id: c.seed for id, c in cases.items() if has_target and c.from_pool}

    @cached_property
    def setup(self) -> ArmSetup:
        version = self.version
        return ArmSetup(
            key=self.spec.cache_key,
            settings=version.settings,
            snapshot=version.snapshot,
            model=version.model,
            phrases=self.phrases,
            prompts=self.prompts,
        )

    @cached_property
    def scaffold(self) -> Scaffold:
        snapshot = self.version.snapshot
        return parse_scaffold(snapshot, Path(snapshot.name)) if snapshot else Scaffold.empty()

    @property
    def known_dims(self) -> list[str]:
        """The dims that are sure to be scored."""
        scripts = (seed.script for seed in self._engine_seeds.values() if seed.script)
        checked = {dim for script in scripts for dim in script.dims}
        return sorted(checked | ({PASSED.name} if self._marked else set()))

    def check_ready(self) -> None:
        """Look for missing roles, keys and programs, and for code that could not be tested."""
        workspace, settings = self._workspace, self.version.settings
        if seeds := list(self._engine_seeds.values()):
            preflight(settings, seeds, workspace.dims, workspace.project.root, self._scorers)
        target = settings.models.target
        if seeds and isinstance(target, ModelSettings) and target.address:
            url = urlsplit(target.address)  # an agent can be served as a model is
            port = url.port or (443 if url.scheme == "https" else 80)
            workspace.add_seen(self.version.code, [Seen("server", f"{url.hostname}:{port}")])
        is_model = bool(seeds) and isinstance(target, ModelSettings)
        workspace.code_checks.before_audits(self.version, runs_code=self._marked or not is_model)

    def _bounds(self, seed_id: str) -> dict[Role, Usage]:
        if not (seed := self._engine_seeds.get(seed_id)):
            return {}
        dims = self._workspace.dims
        return bounds(self.version.settings, seed, self.scaffold, dims)


@dataclass(frozen=True)
class _OwnScorers:
    """Stands in for the project's scorers, which live in the arms' processes."""

    cases: dict[str, Case]
    fingerprint: str = ""

    def dims(self, seed: Seed) -> Sequence[str]:
        return self.cases[seed.id].scored

    def score(self, *_: object) -> Scores:
        raise NotImplementedError
