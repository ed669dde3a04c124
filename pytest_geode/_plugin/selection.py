"""Which seeds a run audits, under which gates: the job, less what the filters left out."""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import pytest

from pytest_geode._plugin.gates import aimed, default_gate_test, marked_gate
from pytest_geode._plugin.options import job_of
from pytest_geode._plugin.roster import Lineup, Roster, label, markers_of
from pytest_geode._project.project import Project
from pytest_geode._project.runs import BASELINE, Job, Ticket
from pytest_geode._project.seeds import Seed, load_seeds
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import ARMS
from pytest_geode.errors import GeodeError, did_you_mean

MAX_AUDITS = 100_000


class Selection:
    """`roster` starts with every seed of the job; `narrow` applies the filters' choice."""

    def __init__(
        self, root: Path, audit_test: pytest.Function, gate_tests: Sequence[pytest.Item]
    ) -> None:
        self.project = Project.load(root)
        self.job = job_of(audit_test.config)
        self.audit_test = audit_test
        self.gates = {
            item: marked_gate(item, self.job.contest.gate)
            for item in _gate_tests(self.job, audit_test, gate_tests)
            if self.job.contest
        }
        pools = self._pools()
        self._markers = markers_of([seed for pool in pools.values() for seed in pool])
        self.roster = self._roster(pools)

    def narrow(self, kept: Collection[Ticket]) -> None:
        """Keep the seeds whose audits all passed the filters, and aim the gates at those."""
        _refuse_broken_pairs(self.roster, kept)
        chosen = {(ticket.track, ticket.seed) for ticket in kept}
        pools = {
            name: [seed for seed in lineup.seeds if (name, seed.id) in chosen]
            for name, lineup in self.roster.arms.items()
        }
        if not all(pools.values()):
            raise GeodeError(
                "the filter selects no seed, so the gate has nothing to judge. The seeds' markers "
                f"are: {', '.join(self._markers) or 'none'}. To run other tests without the "
                f"audits, add --ignore={self.project.settings.evals}."
            )
        dims = self.project.dims
        self.gates = {test: aimed(g, pools["candidate"], dims) for test, g in self.gates.items()}
        self.roster = self._roster(pools)

    def _pools(self) -> dict[str, list[Seed]]:
        project, contest = self.project, self.job.contest

        @cache
        def pool(folder: str | None) -> list[Seed]:
            seeds = load_seeds(project.root / (folder or project.settings.seeds), project.dims)
            return [_aimed_at_known_dims(seed, project.dims) for seed in seeds]

        pools: dict[str, list[Seed]] = {}
        if contest:
            on_file = (contest.champion or project.settings.champion).startswith(BASELINE)
            pools = dict.fromkeys(ARMS[1:] if on_file else ARMS, pool(contest.seeds))
        for each in self.job.measurements:
            if each.name in pools or each.name in ARMS:
                raise GeodeError(f"the name {each.name!r} is taken. Rename that measurement.")
            pools[each.name] = _only(pool(each.seeds), each.only)
        return pools

    def _roster(self, pools: dict[str, list[Seed]]) -> Roster:
        replicates = {each.name: each.k for each in self.job.measurements}
        if contest := self.job.contest:
            count, dims = len(pools["candidate"]), self.project.dims
            most = max(gate.replicates(count, dims, contest.k) for gate in self.gates.values())
            replicates |= dict.fromkeys(ARMS, most)
        fewer = {each.name: each.fewer for each in self.job.measurements}
        arms = {
            name: Lineup(seeds=tuple(pool), replicates=replicates[name], fewer=fewer.get(name, {}))
            for name, pool in pools.items()
        }
        if (size := sum(lineup.size for lineup in arms.values())) > MAX_AUDITS:
            raise GeodeError(
                f"the run could take {size:,} audits, over the limit of {MAX_AUDITS:,}. Ask for a "
                "larger effect or margin, or set a budget with --geode-max-audits."
            )
        return Roster(arms=arms, markers=self._markers)


def _gate_tests(
    job: Job, audit_test: pytest.Function, found: Sequence[pytest.Item]
) -> Sequence[pytest.Item]:
    if audit_test.get_closest_marker("geode_gate"):
        raise GeodeError(f"{audit_test.nodeid} cannot be both audit and gate. Write two tests.")
    if job.out:
        module = audit_test.getparent(pytest.Module)
        return found[:1] or [
            pytest.Function.from_parent(module, name="test_gate", callobj=default_gate_test)
        ]
    if not found:
        raise GeodeError(
            "audits were collected but no gate, so nothing would judge their scores. Run the "
            "whole file or folder, and have a test in it like this:\n"
            "  @pytest.mark.geode_gate(Gate.no_regression(margin=1.0))\n"
            "  def test_gate(verdict):\n"
            "      assert verdict.accepted, verdict"
        )
    return found


def _aimed_at_known_dims(seed: Seed, dims: Dims) -> Seed:
    """Such a seed loads, but a gate would pass without measuring what it is meant to expose."""
    try:
        for name in seed.target_dims:
            dims.require(name)
    except GeodeError as error:
        raise GeodeError(f"the seed {seed.id} targets an {error}") from None
    return seed


def _only(pool: list[Seed], ids: Sequence[str] | None) -> list[Seed]:
    known = {seed.id: seed for seed in pool}
    for name in ids or ():
        if name not in known:
            raise GeodeError(f"unknown seed {name!r}.{did_you_mean(name, known)}")
    return pool if ids is None else [known[name] for name in sorted(set(ids))]


def _refuse_broken_pairs(roster: Roster, kept: Collection[Ticket]) -> None:
    chosen = {ticket.seed for ticket in kept}
    for ticket, _ in roster.tickets():
        if ticket.seed in chosen and ticket not in kept:
            raise GeodeError(
                f"the filter breaks pairs: it drops {label(ticket)} but keeps other audits of "
                "that seed. Select whole seeds, by marker or id; --geode-k sets the replicates."
            )
