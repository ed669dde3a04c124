"""What each track of a run audits, and the hashes that say when a stored audit serves."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from pytest_geode import git
from pytest_geode.audits.outline import preflight, ruler
from pytest_geode.baseline import Baseline, load_baseline
from pytest_geode.codebase import Codebase, content
from pytest_geode.config import CommandSettings, ModelSettings, Settings, load_settings
from pytest_geode.errors import GeodeError, some
from pytest_geode.job import BASELINE, GIT, Contest, Track
from pytest_geode.plugin.briefing import Briefing, Lane
from pytest_geode.plugin.selection import Selection
from pytest_geode.records import digest
from pytest_geode.root import has_settings
from pytest_geode.scaffold import parse_scaffold
from pytest_geode.snapshot import Snapshot
from pytest_geode.verdict import Arm


@dataclass(frozen=True)
class Source:
    """A scaffold and the agent that goes with it.

    For a commit, `agent_changes` and `other_changes` list how the working tree's code differs.
    """

    label: str
    snapshot: Snapshot
    settings: Settings
    tree: Path | None = None
    agent_changes: list[str] = field(default_factory=list)
    other_changes: list[str] = field(default_factory=list)

    @property
    def target(self) -> dict[str, object]:
        target = self.settings.models.target
        return target.identity() if target else {}

    @property
    def changes(self) -> list[str]:
        return self.agent_changes + self.other_changes

    @property
    def code(self) -> Path | None:
        """Where its callable or command runs from, if not from the working tree."""
        is_code = not isinstance(self.settings.models.target, ModelSettings | None)
        return self.tree if is_code and self.changes else None


class Subjects:
    """Reads every scaffold of a job, and refuses what could not be audited or compared."""

    def __init__(self, selection: Selection, scratch: Path) -> None:
        self._selection, self._project, self._scratch = selection, selection.project, scratch
        self.ruler = ruler(self._project.settings, self._project.dims)
        self.lanes: dict[str, Lane] = {}
        self.baseline: Baseline | None = None
        self.identical = False
        self.notes: list[str] = []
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
            source = self._source(each.scaffold or self._project.settings.scaffold)
            series = digest(self._subject(source), each.name, each.salt)
            self._add(each.name, each.arm, source, series)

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
        )

    def check_ready(self) -> None:
        """Look for missing roles, keys and programs. A verdict from the store needs none."""
        for name, lane in self.lanes.items():
            if lane.settings.models.target:
                seeds = self._selection.roster.tracks[name].seeds
                preflight(lane.settings, seeds, self._project.dims, lane.code or self._project.root)

    def _add_contest(self, contest: Contest) -> None:
        settings = self._project.settings
        candidate = self._source(contest.scaffold or settings.scaffold)
        name = contest.champion or settings.champion
        if name.startswith(BASELINE):
            against = self._use_baseline(name.removeprefix(BASELINE), candidate)
            series = digest(against, self._subject(candidate), contest.salt)
        else:
            champion = self._source(name)
            series = digest(self._subject(champion), self._subject(candidate), contest.salt)
            self._add("champion", "champion", champion, series)
            self.identical = not contest.audit_identical and _alike(champion, candidate)
        self._add("candidate", "candidate", candidate, series)

    def _use_baseline(self, path: str, candidate: Source) -> str:
        self.baseline = load_baseline(self._project.root / path)
        try:
            self.baseline.check(self._seed_digests("candidate"), candidate.target, self.ruler)
        except GeodeError as error:
            raise GeodeError(f"{path}: {error}") from None
        return digest(self.baseline)

    def _add(self, name: str, arm: Arm, source: Source, series: str) -> None:
        track = Track(
            name=name,
            arm=arm,
            source=source.label,
            scaffold=source.snapshot.digest,
            series=series,
            subject=self._subject(source),
            target=source.target,
            seeds=self._seed_digests(name),
        )
        self.lanes[name] = Lane(
            track=track, snapshot=source.snapshot, settings=source.settings, code=source.code
        )

    def _seed_digests(self, track: str) -> dict[str, str]:
        return {seed.id: seed.digest for seed in self._selection.roster.tracks[track].seeds}

    def _subject(self, source: Source) -> str:
        return digest(
            source.snapshot.digest,
            source.target,
            self.ruler,
            self._codebase.digest,
            self._selection.audit_test.name,
            source.code and [(name, content(source.code / name)) for name in source.changes],
            {name: os.environ.get(name) for name in self._project.settings.env},
        )

    def _source(self, name: str) -> Source:
        if name.startswith(GIT):
            return self._from_git(name.removeprefix(GIT))
        root, settings = self._project.root, self._project.settings
        path = root / name
        label = path.relative_to(root).as_posix() if path.is_relative_to(root) else name
        return Source(label, _checked(path, Path(label), settings), settings)

    def _from_git(self, ref: str) -> Source:
        root, settings = self._project.root, self._project.settings
        commit = git.resolve(root, ref)
        label = f"{GIT}{ref} ({commit[:8]})"
        tree = git.export(root, commit, Path(mkdtemp(dir=self._scratch)))
        then = load_settings(tree, f"{label} pyproject.toml") if has_settings(tree) else settings
        path = tree / os.path.relpath(root / then.scaffold, root)
        if not path.exists():
            raise GeodeError(
                f"the scaffold {then.scaffold} does not exist at {label}. Commit it there first, "
                "or name the champion's files with --geode-champion PATH."
            )
        if then.models.target and settings.models.target:
            models = settings.models.model_copy(update={"target": then.models.target})
            settings = settings.model_copy(update={"models": models})
        snapshot = _checked(path, Path(f"{GIT}{ref}:{then.scaffold}"), settings)
        source = Source(label, snapshot, settings, tree, *self._codebase.changed(commit))
        self._check_record(source)
        return source

    def _check_record(self, source: Source) -> None:
        """`audit.record` runs the working tree's code in both arms, so cannot test its change."""
        if source.agent_changes:
            self._record_refusal = (
                f"the agent's code differs from {source.label}: {some(source.agent_changes)}. "
                "`audit.record` would run today's code in both arms and pass that change "
                "untested. Make the agent a callable or command target and use `audit.run()`; or "
                "gate against a baseline measured at that commit (--geode-champion baseline:FILE); "
                "or, if those files are not the agent, list the ones that are as `agent` under "
                "[tool.geode]."
            )
        if source.settings.models.target:
            return
        if self._record_refusal:
            raise GeodeError(self._record_refusal)
        if source.other_changes:
            self.notes.append(
                f"both arms ran with today's {some(source.other_changes)}. If the agent reads "
                "that, move it into the scaffold or list it as `agent`."
            )

    @cached_property
    def _codebase(self) -> Codebase:
        root, settings, job = self._project.root, self._project.settings, self._selection.job
        inputs = [settings.scaffold, settings.champion, settings.seeds, settings.held_out]
        inputs += [path for each in job.measurements for path in (each.scaffold, each.seeds)]
        if job.contest:
            inputs += [job.contest.scaffold, job.contest.champion, job.contest.seeds]
        paths = {Path(os.path.normpath(root / i.removeprefix(BASELINE))) for i in inputs if i}
        target = settings.models.target
        programs = target.command if isinstance(target, CommandSettings) else ()
        return Codebase(
            root,
            settings.agent,
            tuple(path for path in paths if not root.is_relative_to(path)),
            self._selection.audit_test.path,
            tuple(word for word in programs if not Path(word).is_absolute()),
        )


def _alike(champion: Source, candidate: Source) -> bool:
    return (
        champion.snapshot.digest == candidate.snapshot.digest
        and champion.target == candidate.target
        and not (champion.changes or candidate.changes)
    )


def _checked(path: Path, shown_as: Path, settings: Settings) -> Snapshot:
    snapshot = Snapshot.read(path)
    scaffold = parse_scaffold(snapshot, shown_as)
    reaches_model = scaffold.sections or scaffold.tools or scaffold.examples
    if isinstance(settings.models.target, ModelSettings) and not reaches_model:
        raise GeodeError(
            f"nothing in the scaffold {shown_as} would reach the model. Put each prompt section "
            "in a .md file at its top level."
        )
    return snapshot
