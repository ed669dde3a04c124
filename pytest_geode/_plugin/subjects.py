"""What each track of a run audits, and the hashes that say when a stored audit serves."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_geode._audit.preflight import preflight, scoring_config
from pytest_geode._plugin.briefing import Briefing, Lane
from pytest_geode._plugin.selection import Selection
from pytest_geode._plugin.sources import Source, Sources
from pytest_geode._project.baseline import Baseline, load_baseline
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.fingerprints import fingerprint
from pytest_geode._project.records import digest
from pytest_geode._project.runs import BASELINE, ArmSpec, Contest
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.verdict import Arm
from pytest_geode.errors import GeodeError, some


class Subjects:
    """Reads every scaffold of a job, and refuses what could not be audited or compared."""

    def __init__(self, selection: Selection, scratch: Path) -> None:
        self._selection, self._project = selection, selection.project
        self._sources = Sources(selection, scratch)
        self.scoring_config = scoring_config(self._project.settings, self._project.dims)
        self.lanes: dict[str, Lane] = {}
        self.baseline: Baseline | None = None
        self.identical = False
        self._notes: list[str] = []
        self._record_refusal: str | None = None
        if selection.job.setup not in (None, self.setup):
            raise GeodeError(
                "the agent's code, the audit test, the models or a variable listed in `env` have "
                "changed since the earlier audits, so new ones could not be compared with them. "
                "Put the change back, or start afresh with another --out."
            )
        if selection.job.contest:
            self._add_contest(selection.job.contest)
        for each in selection.job.measurements:
            source = self._sources.read(each.scaffold)
            self._check_record(source, replace(source, settings=self._project.settings))
            comparison_id = digest(self._subject(source), each.name, each.salt)
            self._add(each.name, each.arm, source, comparison_id)

    @cached_property
    def setup(self) -> str:
        """The subject that today's agent would be with no scaffold."""
        nothing = Snapshot(name="", is_file=False, files={})
        return self._subject(Source("", nothing, self._project.settings))

    def briefing(self) -> Briefing:
        return Briefing(
            roster=self._selection.roster,
            lanes=self.lanes,
            dims=tuple(self._project.dims.values()),
            record_refusal=self._record_refusal,
            replicate_offset=self._selection.job.replicate_offset,
        )

    def check_ready(self) -> None:
        """Look for missing roles, keys and programs. A verdict from the store needs none."""
        for name, lane in self.lanes.items():
            if lane.settings.models.target:
                seeds = self._selection.roster.arms[name].seeds
                preflight(lane.settings, seeds, self._project.dims, lane.code or self._project.root)

    def edited_code(self) -> str | None:
        """Why audits from now on would not be of the code that they are stored under."""
        if isinstance(self._project.settings.models.target, ModelSettings):
            return None
        if names := self._sources.codebase.edited(code_only=True):
            return f"{some(names)} changed in mid-run. Put that back to continue, or start afresh."
        return None

    def notes(self) -> list[str]:
        if names := self._sources.codebase.edited(code_only=False):
            edit = (
                f"{some(names)} changed during the run, so the next one starts afresh. If the "
                "tests write that, untrack it or list the agent's files as `agent`."
            )
            return [*self._notes, edit]
        return self._notes

    def _add_contest(self, contest: Contest) -> None:
        candidate = self._sources.read(contest.scaffold)
        name = contest.champion or self._project.settings.champion
        if name.startswith(BASELINE):
            against = self._use_baseline(name.removeprefix(BASELINE), candidate)
            comparison_id = digest(against, self._subject(candidate), contest.salt)
        else:
            champion = self._sources.read(name)
            self._check_record(champion, candidate)
            comparison_id = digest(self._subject(champion), self._subject(candidate), contest.salt)
            self._add("champion", "champion", champion, comparison_id)
            self.identical = not contest.audit_identical and _alike(champion, candidate)
        self._add("candidate", "candidate", candidate, comparison_id)

    def _use_baseline(self, path: str, candidate: Source) -> str:
        self.baseline = load_baseline(self._project.root / path)
        try:
            self.baseline.check(
                self._seed_digests("candidate"), candidate.target, self.scoring_config
            )
        except GeodeError as error:
            raise GeodeError(f"{path}: {error}") from None
        return digest(self.baseline)

    def _add(self, name: str, arm: Arm, source: Source, comparison_id: str) -> None:
        track = ArmSpec(
            name=name,
            arm=arm,
            source=source.label,
            scaffold=source.snapshot.digest,
            comparison_id=comparison_id,
            cache_key=self._subject(source),
            target=source.target,
            seeds=self._seed_digests(name),
        )
        self.lanes[name] = Lane(
            track=track, snapshot=source.snapshot, settings=source.settings, code=source.code
        )

    def _seed_digests(self, track: str) -> dict[str, str]:
        return {seed.id: seed.digest for seed in self._selection.roster.arms[track].seeds}

    def _subject(self, source: Source) -> str:
        return digest(
            source.snapshot.digest,
            source.target,
            self.scoring_config,
            self._sources.codebase.digest,
            self._selection.audit_test.name,
            source.code and [(name, fingerprint(source.code / name)) for name in source.changes],
            {name: os.environ.get(name) for name in self._project.settings.env},
        )

    def _check_record(self, old: Source, new: Source) -> None:
        """`audit.record` runs today's agent in both arms, so it can test only the scaffold."""
        untested = old.agent_changes + ["the target's settings"] * (old.target != new.target)
        if not untested and old.snapshot.digest == new.snapshot.digest:
            untested = old.other_changes
        if untested:
            self._record_refusal = (
                f"the agent differs from {old.label}: {some(untested)}. `audit.record` would run "
                "today's agent in both arms and pass that change untested. Make the agent a "
                "callable or command target and use `audit.run()`; or gate against a baseline "
                "measured at that commit (--geode-champion baseline:FILE); or, if those files are "
                "not the agent, list the ones that are as `agent` under [tool.geode]."
            )
        if new.settings.models.target:
            return
        if self._record_refusal:
            raise GeodeError(self._record_refusal)
        if old.other_changes:
            self._notes.append(
                f"both arms ran with today's {some(old.other_changes)}. If the agent reads that, "
                "move it into the scaffold or list it as `agent`."
            )


def _alike(champion: Source, candidate: Source) -> bool:
    return (
        champion.snapshot.digest == candidate.snapshot.digest
        and champion.target == candidate.target
        and not (champion.changes or candidate.changes)
    )
