"""Reading a scaffold, and the agent that goes with it, from a path or from a commit."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from pytest_geode._plugin.selection import Selection
from pytest_geode._project import git
from pytest_geode._project.codebase import Codebase, relative
from pytest_geode._project.config import CommandSettings, ModelSettings, Settings, load_settings
from pytest_geode._project.root import has_settings
from pytest_geode._project.runs import BASELINE, GIT
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError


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


class Sources:
    """Commits are exported under `scratch`."""

    def __init__(self, selection: Selection, scratch: Path) -> None:
        self._root, self._settings = selection.project.root, selection.project.settings
        self._job, self._scratch = selection.job, scratch
        settings, target = self._settings, self._settings.models.target
        words = target.command if isinstance(target, CommandSettings) else ()
        inputs = settings.scaffold, settings.champion, settings.seeds, settings.held_out
        self.codebase = Codebase(
            self._root,
            settings.agent,
            self._names(*inputs, *self._job.own),
            selection.audit_test.path,
            tuple(word for word in words if not Path(word).is_absolute()),
        )

    def read(self, name: str | None) -> Source:
        """A path or `git:REF`; by default, the candidate."""
        name = name or self._settings.scaffold
        if name.startswith(GIT):
            return self._from_git(name.removeprefix(GIT))
        path = self._root / name
        label = relative(path, self._root) if path.is_relative_to(self._root) else name
        return Source(label, _checked(path, Path(label), self._settings), self._settings)

    def _from_git(self, ref: str) -> Source:
        root, settings = self._root, self._settings
        commit = git.resolve(root, ref)
        label, folder = f"{GIT}{ref} ({commit[:8]})", Path(mkdtemp(dir=self._scratch))
        tree = git.export(root, commit, folder)
        then = load_settings(tree, f"{label} pyproject.toml") if has_settings(tree) else settings
        path = tree / relative(root / then.scaffold, root)
        if not path.exists():
            raise GeodeError(
                f"the scaffold {then.scaffold} does not exist at {label}. Commit it there first, "
                "or name the champion's files with --geode-champion PATH."
            )
        for file in (path, *path.rglob("*")):
            if not file.resolve().is_relative_to(folder.resolve()):
                raise GeodeError(
                    f"{relative(file, tree)} links to a file outside {label}, so its content at "
                    "that commit is unknown. Make the link relative, or commit the file itself."
                )
        if then.models.target and settings.models.target:
            models = settings.models.model_copy(update={"target": then.models.target})
            settings = settings.model_copy(update={"models": models})
        snapshot = _checked(path, Path(f"{GIT}{ref}:{then.scaffold}"), settings)
        changes = self.codebase.changed(commit, tree, self._inputs(path, tree, then))
        return Source(label, snapshot, settings, tree, *changes)

    def _inputs(self, scaffold: Path, tree: Path, then: Settings) -> tuple[str, ...]:
        """The job's scaffolds and seeds, the commit's, and the files that its scaffold links to."""
        names = [then.scaffold, then.seeds]
        names += [relative(f.resolve(), tree.resolve()) for f in (scaffold, *scaffold.rglob("*"))]
        names += [n for each in self._job.measurements for n in (each.scaffold, each.seeds) if n]
        if contest := self._job.contest:
            return self._names(*names, contest.scaffold, contest.champion, contest.seeds)
        return self._names(*names)

    def _names(self, *paths: str | None) -> tuple[str, ...]:
        full = (self._root / path.removeprefix(BASELINE) for path in paths if path)
        return tuple(relative(path, self._root) for path in full)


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
