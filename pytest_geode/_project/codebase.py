"""The user's own code: whether it has changed since an audit was stored, or since a commit."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_geode._project import git
from pytest_geode._project.fingerprints import fingerprint
from pytest_geode._project.records import digest
from pytest_geode.errors import GeodeError

OUTPUT_MARK = ".geode-output"
"""A file of this name marks a folder as a command's output, which is nobody's code."""

_CODE = {
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".rs", ".java", ".kt", ".cs"),
    *(".j2", ".jinja", ".jinja2", ".lock"),
}
_FOR_PEOPLE = {"readme", "changelog", "contributing", "license", "licence", "notes", "docs"}
_FOREIGN = {"node_modules", "__pycache__", "site-packages"}
_FOREIGN_MARKS = (OUTPUT_MARK, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@dataclass
class Codebase:
    """Files are named relative to `root`, and may lie above it in the same repository.

    `agent` is the setting of that name. `inputs` are the scaffolds, seeds and baselines, which
    have hashes of their own. Any word of the target's `command` that names a file is the agent's.
    """

    root: Path
    agent: tuple[str, ...] | None
    inputs: tuple[str, ...]
    audit_test: Path
    command: tuple[str, ...] = ()
    _times: dict[str, int | None] = field(default_factory=dict)
    _next_check: float = 0.0

    @cached_property
    def digest(self) -> str:
        """The hash of the agent and of the code that audits it."""
        return digest({name: mark for name, mark in self._fingerprints.items() if mark})

    def changed(
        self, commit: str, tree: Path, inputs: Iterable[str]
    ) -> tuple[list[str], list[str]]:
        """How a commit, exported to `tree`, differs: in the agent, and in what it might read."""
        skipped = (*self.inputs, *inputs)
        names = [
            name
            for name in sorted({*git.changed(self.root, commit), *self._untracked})
            if (self._is_declared(name) or (self._may_matter(name) and not _among_tests(name)))
            and not _within(name, skipped)
            and (
                self._is_submodule(name)
                or fingerprint(tree / name) != fingerprint(self.root / name)
            )
        ]
        agent = names if self.agent is not None else list(filter(self._is_tracked_python, names))
        return agent, [name for name in names if name not in agent]

    def edited(self, *, code_only: bool) -> list[str]:
        """The files that differ from `digest`. Asked often, it looks only now and then."""
        began = time.monotonic()
        if code_only and began < self._next_check:
            return []
        found = [
            name
            for name, then in self._fingerprints.items()
            if (not code_only or _is_code(name) or name in self._declared)
            and self._time(name) != self._times[name]
            and fingerprint(self.root / name) != then
        ]
        self._next_check = 0 if found else began + 50 * (time.monotonic() - began)
        return sorted(found)

    @cached_property
    def _fingerprints(self) -> dict[str, str | None]:
        folder = self.audit_test.parent
        harness = (
            self.audit_test,
            *(path for path in folder.glob("*.py") if not _is_test(path.name)),
            *(above / "conftest.py" for above in folder.parents if above.is_relative_to(self.root)),
        )
        listed = filter(self._may_matter, {*self._tracked, *self._untracked})
        agent = (name for name in {*listed, *self._declared} if not _within(name, self.inputs))
        self._times = {name: self._time(name) for name in {*agent, *map(self._name, harness)}}
        return {name: fingerprint(self.root / name) for name in self._times}

    @cached_property
    def _tracked(self) -> list[str]:
        """Nothing, if the project merely lies inside another's repository."""
        names = git.files(self.root)
        return names if any(not name.startswith("../") for name in names) else []

    @cached_property
    def _untracked(self) -> set[str]:
        return set(git.files(self.root, untracked=True) if self._tracked else self._walk(self.root))

    @cached_property
    def _declared(self) -> set[str]:
        names = {self._name(self.root / word) for word in self.command}
        names = {name for name in names if os.path.isfile(self.root / name)}  # noqa: PTH113
        for pattern in self.agent or ():
            is_glob = any(sign in pattern for sign in "*?[")
            found = list(self.root.glob(pattern)) if is_glob else [self.root / pattern]
            if not any(path.exists() for path in found):
                raise GeodeError(
                    f"`agent` under [tool.geode] lists {pattern!r}, which matches nothing in "
                    f"{self.root}. Give files, folders or globs, relative to that folder."
                )
            for path in found:
                names.update(self._walk(path) if path.is_dir() else [self._name(path)])
        return names

    def _is_declared(self, name: str) -> bool:
        if self._is_submodule(name):
            return any(_within(each, [name]) for each in self._declared)
        if (self.root / name).exists():
            return name in self._declared
        patterns = (str(PurePosixPath(pattern.replace("**/", "*"))) for pattern in self.agent or ())
        return any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}/*") for p in patterns)

    def _may_matter(self, name: str) -> bool:
        """Without an `agent` setting, anything might be the agent's but tests and documents."""
        path = PurePosixPath(name)
        parts = [part for part in path.parts if part != ".."]
        if self.agent is not None or _is_test(path.name) or path.suffix == ".log":
            return False
        if any(part.startswith(".") for part in parts):
            return False
        # An untracked file that is not code is more often something that the tests wrote.
        is_doc = not _FOR_PEOPLE.isdisjoint({parts[0].lower(), path.stem.lower()})
        if not _is_code(name) and (is_doc or name in self._untracked):
            return False
        folders = (self.root / parent for parent in path.parents[:-1] if parent.name != "..")
        return name not in self._untracked or not any(map(_is_foreign, folders))

    def _is_tracked_python(self, name: str) -> bool:
        return name not in self._untracked and (name.endswith(".py") or self._is_submodule(name))

    def _is_submodule(self, name: str) -> bool:
        return (self.root / name / ".git").exists()

    def _time(self, name: str) -> int | None:
        try:
            return (self.root / name).stat().st_mtime_ns
        except OSError:
            return None

    def _walk(self, top: Path) -> Iterable[str]:
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if not _is_foreign(Path(parent, name))]
            yield from (self._name(Path(parent, name)) for name in names if name[0] != ".")

    def _name(self, path: Path) -> str:
        return relative(path, self.root)


def relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def _within(name: str, places: Iterable[str]) -> bool:
    return any(name == place or name.startswith(f"{place}/") for place in places)


def _is_code(name: str) -> bool:
    return PurePosixPath(name).suffix in _CODE


def _is_test(file: str) -> bool:
    return file.startswith("test_") or file.endswith("_test.py")


def _among_tests(name: str) -> bool:
    return not {"tests", "test", "conftest.py"}.isdisjoint(PurePosixPath(name).parts)


def _is_foreign(folder: Path) -> bool:
    hidden = folder.name.startswith(".") or folder.name in _FOREIGN
    return hidden or any((folder / mark).exists() for mark in _FOREIGN_MARKS)
