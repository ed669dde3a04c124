"""Running the selected evals' audits from pytest, and then the gate tests."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Self

import pytest

from pytest_geode._format import dollars
from pytest_geode._models.budget import Budget
from pytest_geode._plugin import AT_START
from pytest_geode._plugin.collection import Collection
from pytest_geode._plugin.gate_tests import GateTests, clear_reports, outputs
from pytest_geode._plugin.options import job_of
from pytest_geode._plugin.reports import AuditReports, Progress
from pytest_geode._plugin.suite import SuiteBuilder
from pytest_geode._plugin.xdist import Nodes
from pytest_geode._project.records import AuditRow, Usage, collector_paused
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._run.job import Suite
from pytest_geode._run.job_runner import JobRunner
from pytest_geode._run.messages import Finished
from pytest_geode._run.remote import RemoteMachine
from pytest_geode._stats.verdict import AuditKey
from pytest_geode.errors import GeodeError, count, some

_PRICED_SEEDS = _LATEST_AUDITS = 200


class Gating:
    def __init__(
        self, collection: Collection, nodes: Nodes, builder: SuiteBuilder, suite: Suite
    ) -> None:
        self._config, self._project = collection.config, collection.project
        self._selected, self._nodes = collection.selected, nodes
        self._builder, self._suite = builder, suite
        self._job = job_of(self._config)
        clear_reports(self._config)

    @classmethod
    def of(cls, collection: Collection, nodes: Nodes) -> Self | None:
        """None if no eval is selected."""
        if not collection.offered:
            return None
        collection.others_selected |= nodes.ran_others
        builder, (_, import_paths) = SuiteBuilder(collection), collection.config.stash[AT_START]
        with collector_paused():
            suite = builder.build([str(Path(each).resolve()) for each in import_paths], nodes.specs)
        return cls(collection, nodes, builder, suite) if suite else None

    def listed(self) -> list[pytest.Item]:
        """What --collect-only shows."""
        return [*self._selected, *self._builder.gate_items.values()]

    def run(self, session: pytest.Session, ordinary: int) -> None:
        """`ordinary` is the number of other tests that the session has run."""
        config, settings, option = self._config, self._project.settings, self._config.option
        progress = Progress(config)
        minutes = option.geode_max_minutes or settings.max_minutes
        budget = Budget(option.geode_max_cost or settings.max_cost, minutes)
        variables, _ = config.stash[AT_START]
        with JobRunner(self._project, progress.say, outputs(config), variables) as runner:
            remote = [RemoteMachine(gateway, self._project) for gateway in self._nodes.remote]
            runner.adopt(self._suite, remote, self._nodes.workerinput)
            runs = [
                EvalRun(runner.workspace, lambda _, each=each: each, self._job)  # type: ignore[misc]
                for each in self._suite.evals
            ]
            dry_run = option.geode_dry_run or option.setuponly
            for run in runs:
                if not (run.finished or dry_run):
                    run.check_ready()
            for line in (*_opening(runs), *self._cost(runs, budget, dry_run=dry_run)):
                progress.say(line)
            session.testscollected = max(session.testscollected, 1)
            if dry_run:
                return
            reports = AuditReports(session, self._builder.items, progress, runs, ordinary)
            gates = GateTests(session, self._project, self._builder.gate_items, reports)

            def on_audit(run: EvalRun, key: AuditKey, row: AuditRow, message: Finished) -> None:
                reports.audit(run, key, row, message)
                whole = row._replace(result=message.result)
                config.hook.pytest_geode_audit_finished(config=config, audit=whole)

            try:
                runner.drive(runs, budget, on_audit)
            except KeyboardInterrupt:
                runner.interrupt()
                raise
            except GeodeError as error:
                runner.fail(str(error))
                raise
            finally:
                progress.clear()
                gates.records = [runner.record(run) for run in runs]
                reports.stored()
            reports.teardown_errors(runner.close_processes())
        gates.run()

    def _cost(self, runs: Sequence[EvalRun], budget: Budget, *, dry_run: bool) -> Iterator[str]:
        """The likely figure first, and then the most."""
        likely = sum(run.queue.likely_audits() for run in runs)
        most = sum(run.queue.most_audits() for run in runs)
        each = [(run, _dearest(run)) for run in runs if not run.finished]
        bounds = [usage for run, usage in each if usage for _ in range(run.queue.most_audits())]
        whole = sum(bounds, Usage())
        if dry_run or most:
            calls = f", {whole.calls:,} model calls" if bounds else ""
            ceiling = None if most and not bounds else whole.cost
            shown = ceiling or (dry_run and ceiling is not None)
            price = f"; cost at most {dollars(ceiling)}" if shown else ""
            audits = f"likely {likely:,} audits, and at most {most:,} audits"
            yield f"{'dry run: ' * dry_run}{audits}{calls}{price}"
            if dry_run and most and (cost := _likely_cost(runs)):
                yield f"likely cost {dollars(cost)}, going by the latest stored audits"
            elif dry_run and ceiling is None:
                yield "the cost is unknown, since no audit with a price is stored yet"
        yield from {each.margin_note for run in runs for each in run.queue.gates.values()} - {""}
        seeds = sum(len(run.eval.cases) for run in runs)
        if likely > 8 * seeds and not self._config.option.geode_k:
            yield (
                "a small pool is audited many times over, to rule out a change as small as the "
                "margin. A clear change takes far fewer, and so does a wider --geode-margin."
            )
        if whole.cost is None and self._config.option.geode_max_cost:
            raise GeodeError(
                "--geode-max-cost cannot be held, because a model's price is unknown. Set its "
                "`price` under [tool.geode.models], or cap the run with --geode-max-audits."
            )
        cap = dollars(budget.cap)
        if whole.cost is None:
            yield f"a model's price is unknown, so the cost cap of {cap} covers only the others"
        elif whole.cost:
            yield f"cost cap {cap} (max_cost or --geode-max-cost changes it)"


def _opening(runs: Sequence[EvalRun]) -> Iterator[str]:
    first = runs[0]
    sources = [first.arms[name].spec.source for name in first.candidates]
    yield f"{some(sources)} against {first.champion}"
    if first.change.files:
        yield f"files that differ: {some(list(first.change.files))}"
    if first.change.shared:
        yield f"changed, and shared by both arms: {some(first.change.shared)}"
    for run in runs:
        gates = " and ".join(
            f"{gate.kind} gate" + (f" on {gate.target}" if gate.target else "")
            for gate in run.gates.values()
        )
        yield (
            f"{run.eval.id}: " * (len(runs) > 1) + f"{gates}, {count(len(run.eval.cases), 'seed')}"
        )


def _likely_cost(runs: Sequence[EvalRun]) -> float | None:
    """None unless each eval that has audits to make has some with a price in the store."""
    total = 0.0
    for run in (run for run in runs if not run.finished):
        rows = run.workspace.store.scores(eval=run.eval.id)
        costs = [row.cost for row in rows if row.scores and row.cost is not None]
        if not any(costs := costs[-_LATEST_AUDITS:]):
            return None
        total += run.queue.likely_audits() * fmean(costs)
    return total


def _dearest(run: EvalRun) -> Usage | None:
    """The most that the engine can use in any one audit. In a large pool, long seeds stand in."""
    cases = sorted(run.eval.cases.items(), key=lambda pair: -len(pair[1].seed.text))
    keys = (AuditKey("", id, arm, 1) for id, _ in cases[:_PRICED_SEEDS] for arm in run.main_arms)
    usages = [sum(by_role.values(), Usage()) for by_role in map(run.bounds, keys) if by_role]
    if not usages:
        return None
    costs = [usage.cost for usage in usages]
    cost = None if None in costs else max(each or 0.0 for each in costs)
    return Usage(calls=max(usage.calls for usage in usages), cost=cost)
