"""The evals as they were at the champion's commit, and how today's cases relate to theirs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.tree import WorkingTree, within
from pytest_geode._run.eval_source import has_evals, is_edited
from pytest_geode._run.job import Case, Suite
from pytest_geode._run.versions import Code, Version, Versions
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

Collect = Callable[[Code, Mapping[str, Any]], Suite]
"""Has a process collect the evals in a checkout, with these fields of its `Start` replaced."""
_SETTINGS_OF_EVALS = "evals", "seeds", "dataset", "dims"
_NONE = Suite(args=(), cwd="")


class FormerEvals:
    """`suite` is today's."""

    def __init__(
        self,
        project: Project,
        tree: WorkingTree,
        versions: Versions,
        suite: Suite,
        champion: Version,
        collect: Collect,
    ) -> None:
        self._tree, self._versions, self._today, self._collect = tree, versions, suite, collect
        self._champion, now = champion.code, project.settings
        then = {name: getattr(champion.committed or now, name) for name in _SETTINGS_OF_EVALS}
        changed = {name: value for name, value in then.items() if value != getattr(now, name)}
        self._root, self._settings = project.root, now.model_copy(update=changed)
        self.starts: dict[str, dict[str, Any]] = {}
        """For each `checkout`, by its key, the fields of `Start` that differ from today's."""

    @cached_property
    def edited(self) -> list[str]:
        """The files in which something was altered or removed, and not only added."""
        content, old = self._versions.content, self._code(self._champion)
        names = sorted({*self._champion.shared, *self._removed})
        now = self._versions.working
        return [n for n in names if is_edited(n, content(n, old) or b"", content(n, now) or b"")]

    @cached_property
    def suite(self) -> Suite | None:
        """None if the commit has no such evals, or they cannot be collected."""
        with suppress(GeodeError):
            return self._collect(self._code(self._champion), self._start) if self._files else None
        return None

    @property
    def are_broken(self) -> bool:
        """Whether the commit has evals that cannot be collected."""
        content, old = self._versions.content, self._code(self._champion)
        return not self.suite and any(has_evals(n, content(n, old) or b"") for n in self._files)

    @cached_property
    def dims(self) -> Dims:
        return Dims([*self._start["dims"], *(self.suite.dims if self.suite else ())])

    def added_seeds(self, eval: str, cases: Mapping[str, Case]) -> list[str]:
        """The ids of the cases that the commit lacks, by content, since ids can shift."""
        for old in (each.cases for each in (self.suite or _NONE).evals if each.id == eval):
            known = set(map(_content, old.values()))
            new = (id for id, case in cases.items() if _content(case) not in known)
            return sorted(new, key=old.__contains__)[: len(cases.keys() - old)]
        return []

    def cases(self, eval: str, cases: Mapping[str, Case]) -> dict[str, Case]:
        """What each case was, matched by content, else by id, else by order.

        An eval with a new name is taken for the one that is gone and most like it.
        """
        others = self._today.places.keys() - {eval}
        likeness = {
            (old.id == eval, len(old.cases.keys() & cases), -abs(len(old.cases) - len(cases))): old
            for old in (self.suite or _NONE).evals
            if old.id not in others
        }
        left, found = dict(likeness[max(likeness)].cases if likeness else ()), {}
        ids = {_content(case): id for id, case in left.items()}
        by_content = [(id, ids.get(_content(case))) for id, case in cases.items()]
        for id, former in (*by_content, *((id, id) for id in cases)):
            if id not in found and former in left:
                found[id] = left.pop(former)
        return found | dict(zip((i for i in cases if i not in found), left.values(), strict=False))

    def checkout(self, code: Code) -> Code:
        """`code` with the former evals, to run audits in."""
        names = "digests", "common_values", "tables", "dims"
        own = {name: getattr(self.suite, name) for name in names}
        code = self._code(code)
        self.starts[code.key] = self._start | {"suite": self._start["suite"].model_copy(update=own)}
        return code

    def _code(self, code: Code) -> Code:
        return self._versions.with_former_evals(self._champion, code, self._removed)

    @cached_property
    def _start(self) -> dict[str, Any]:
        files = tuple(str(self._tree.top / name) for name in self._files)
        suite = self._today.model_copy(update={"evals": (), "files": files})
        dims = tuple(Project.of(self._root, self._settings).dims.values())
        return {"suite": suite, "settings": self._settings, "dims": dims, "only_files": True}

    @cached_property
    def _removed(self) -> list[str]:
        """The evals' files that are gone, and that the champion's checkout keeps."""
        settings, overlay = self._settings, self._champion.overlay or {}
        places = [self._tree.name(self._root / each) for each in (settings.evals, settings.seeds)]
        return [
            name
            for name, file in overlay.items()
            if file and not self._tree.modified(name)
            if within(name, places) or has_evals(name, file.data)
        ]

    @cached_property
    def _files(self) -> list[str]:
        """Today's test files that existed, and any from which an eval may have moved."""
        content, old = self._versions.content, self._code(self._champion)
        changed = {*self._champion.shared, *self._removed}
        names = {name for name in changed if has_evals(name, content(name, old) or b"")}
        names |= {n for n in self._versions.test_files if not n.endswith("conftest.py")}
        return [name for name in sorted(names) if content(name, old)]


def _content(case: Case) -> str:
    return digest(case.seed.text, case.seed.data)
