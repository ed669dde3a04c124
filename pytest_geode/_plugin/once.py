"""--geode-once: each eval runs once in this process, as a plain test, for debugging."""

from collections.abc import Generator

import pytest

from pytest_geode._audit.assignment import Assignment
from pytest_geode._plugin.audit import Audit, recorded
from pytest_geode._plugin.cases import case_tables, own_seed
from pytest_geode._plugin.collection import AUDIT, SEED, Collection, params_of
from pytest_geode._plugin.controller import usage_errors
from pytest_geode._plugin.event_loop import EventLoop
from pytest_geode._plugin.suite import project_scorers, target_factory
from pytest_geode._project.scaffold import Scaffold, load_scaffold
from pytest_geode._stats.dims import PASSED, Dims


class Once(Collection):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        config.pluginmanager.register(EventLoop())

    def after_filters(self, items: list[pytest.Item]) -> None:
        with usage_errors():
            if self.selected and self.pools.error:
                raise self.pools.error
        items += self.selected

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not (isinstance(item, pytest.Function) and SEED in item.fixturenames):
            return
        project, config = self.project, self.config
        here, given = config.invocation_params.dir, config.option.geode_scaffold
        path = here / given[0] if given else project.root / project.settings.scaffold
        declared = (
            dim for mark in item.iter_markers("geode") for dim in mark.kwargs.get("dims", ())
        )
        seed = params_of(item).get(SEED)
        assignment = Assignment(
            seed=seed or own_seed(item, case_tables(item))[0],
            scaffold=load_scaffold(path) if given or path.exists() else Scaffold.empty(),
            settings=project.settings,
            dims=Dims([*project.dims.values(), *declared]),
            code=project.root,
            logs=project.state / "logs",
            sampling_seed=0,
            scorers=project_scorers(config),
            factory=target_factory(config, project.settings),
            model=next(iter(config.option.geode_model or ()), None),
        )
        item.stash[AUDIT] = Audit(assignment, "candidate", 1, from_pool=bool(seed))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """With no gate to count a missed answer, it fails its own test."""
        yield
        result = recorded(item.stash[AUDIT]) if AUDIT in item.stash else None
        if result and (result.scores or {}).get(PASSED.name) == PASSED.min:
            pytest.fail(result.reasons.get(PASSED.name) or "`passed` is 0", pytrace=False)
