"""The evals as they were at the champion's commit, and how today's cases relate to theirs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.tables import SUFFIXES
from pytest_geode._project.tree import WorkingTree, within
from pytest_geode._run.eval_source import has_evals, is_edited
from pytest_geode._run.job import Case, GateChanges, Suite
from pytest_geode._run.versions import Code, Version, Versions
from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.former_check import FormerEvalsCheck, former
from pytest_geode._stats.gate import Gate
from pytest_geode.errors import GeodeError

Collect = Callable[[Code, Mapping[str, Any]], Suite]
"""Has a process collect the evals in a checkout, with these fields of its `Start` replaced."""

_SETTINGS_OF_EVALS = "evals", "seeds", "dataset", "dims", "rubric"
_NO_FILTERS = "-k", "", "-m", ""


@dataclass(frozen=True)
class FormerEval:
    """One eval at the champion's commit. Its `cases` go by today's ids.

    It has none if it cannot be collected. `edited_files` is empty if it has only gained cases.
    """

    cases: dict[str, Case]
    edited_files: str
    must_pass: list[str]
    dims: Dims
    dims_today: Dims

    def check(self, main: Comparison, gate: Gate, order: str) -> FormerEvalsCheck:
        """Compare the former champion with the candidate under today's evals, then the former."""
        gate = replace(GateChanges(kind="no-regression").applied(gate), alpha=main.gate.alpha)
        arms = [(CHAMPION, main.candidate, self.dims_today)]
        if self.edited_files:
            kept = _comparable(self.dims, self.dims_today)
            arms = [(former(CHAMPION), former(main.candidate), self.dims)]
            if kept == self.dims.keys():
                arms.insert(0, (former(CHAMPION), main.candidate, self.dims_today))
            if margins := gate.named_margins:
                gate = replace(gate, margin={n: margins[n] for n in kept & margins.keys()} or None)
        compare = partial(
            Comparison, eval=main.eval, order=order, must_pass=self.must_pass, as_check=True
        )
        comparisons = [
            compare(gate, self.cases, dims=dims, champion=old, candidate=new)
            for old, new, dims in arms
            if self.cases
        ]
        return FormerEvalsCheck(main, comparisons, self.edited_files)


class FormerEvals:
    def __init__(
        self,
        project: Project,
        tree: WorkingTree,
        versions: Versions,
        today: Suite,
        champion: Version,
        collect: Collect,
    ) -> None:
        self._tree, self._versions, self._today, self._collect = tree, versions, today, collect
        self._champion, now = champion.code, project.settings
        then = {name: getattr(champion.committed or now, name) for name in _SETTINGS_OF_EVALS}
        changed = {name: value for name, value in then.items() if value != getattr(now, name)}
        self._project, self._settings = project, now.model_copy(update=changed)
        self.start_overrides: dict[str, dict[str, Any]] = {}
        """For each `checkout`, by its key, the fields of `Start` that differ from today's."""

    @cached_property
    def _changed(self) -> list[str]:
        """The files of the evals, their settings and their rubric that differ from today's."""
        is_reset = self._settings != self._project.settings
        settings = self._differing("pyproject.toml") if is_reset else []
        return sorted({*self._champion.shared, *self._removed, *settings, *self._rubric})

    def of(self, eval: str, cases: Mapping[str, Case], today: Dims) -> FormerEval | None:
        """What an eval was. None if it is new, or as it was."""
        if not self._changed:
            return None
        if not self.suite:
            is_broken = any(has_evals(name, self._then(name)) for name in self._files)
            files = self._tree.listed(self._changed)
            return FormerEval({}, files, [], today, today) if is_broken else None
        old = self._cases(self.suite, eval, cases)
        dims = Dims([*self._start["dims"], *self.suite.dims])
        has_grown = _size(self._today) > _size(self.suite)
        differs = (
            any(_content(case) != _content(cases[id]) for id, case in old.items())
            or _comparable(dims, today) != dims.keys()
            or any(dim.rubric != today[name].rubric for name, dim in dims.items())
            or (not has_grown and any(n.lower().endswith(SUFFIXES) for n in self._champion.shared))
        )
        edited = self._altered or (self._changed if differs else [])
        if not (old and (edited or len(old) < len(cases))):
            return None
        must_pass = [id for id in old if cases[id].seed.must_pass]
        return FormerEval(old, self._tree.listed(edited) if edited else "", must_pass, dims, today)

    @cached_property
    def suite(self) -> Suite | None:
        """None if the commit has none of these files, or they cannot be collected."""
        if self._files:
            with suppress(GeodeError):
                # Today's filters may select only names that the commit lacks.
                return found if (found := self._collected()).evals else self._collected(_NO_FILTERS)
        return None

    def _collected(self, args: tuple[str, ...] = ()) -> Suite:
        suite = self._start["suite"].model_copy(update={"args": self._today.args + args})
        return self._collect(self._old, self._start | {"suite": suite})

    def added_seeds(self, eval: str, cases: Mapping[str, Case]) -> list[str]:
        """The ids of the cases that the commit lacks, by content, since ids can shift."""
        if not self.suite:
            return []
        for old in (each.cases for each in self.suite.evals if each.id == eval):
            known = set(map(_content, old.values()))
            new = (id for id, case in cases.items() if _content(case) not in known)
            return sorted(new, key=old.__contains__)[: len(cases.keys() - old)]
        return []

    def _cases(self, suite: Suite, eval: str, cases: Mapping[str, Case]) -> dict[str, Case]:
        """What each case was, matched by content, else by id, else by order.

        An eval with a new name is taken for the one that is gone and most like it.
        """
        others = self._today.places.keys() - {eval}
        likeness = {
            (old.id == eval, len(old.cases.keys() & cases), -abs(len(old.cases) - len(cases))): old
            for old in suite.evals
            if old.id not in others
        }
        left, found = dict(likeness[max(likeness)].cases if likeness else ()), {}
        ids = {_content(case): id for id, case in left.items()}
        by_content = [(id, ids.get(_content(case))) for id, case in cases.items()]
        for id, was in (*by_content, *((id, id) for id in cases)):
            if id not in found and was in left:
                found[id] = left.pop(was)
        return found | dict(zip((i for i in cases if i not in found), left.values(), strict=False))

    def checkout(self, code: Code) -> Code:
        """`code` with the former evals, to run audits in."""
        names = "digests", "common_values", "tables", "dims"
        own = {name: getattr(self.suite, name) for name in names}
        code = self._code(code)
        suite = self._start["suite"].model_copy(update=own)
        self.start_overrides[code.key] = self._start | {"suite": suite}
        return code

    def _code(self, code: Code) -> Code:
        return self._versions.with_former_evals(self._champion, code, self._removed)

    @cached_property
    def _start(self) -> dict[str, Any]:
        files = tuple(str(self._tree.top / name) for name in self._files)
        suite = self._today.model_copy(update={"evals": (), "files": files})
        root, rubric = self._project.root, self._settings.rubric
        if rubric and self._rubric:
            root = self._versions.root_with(self._champion, rubric)
        dims = tuple(Project.of(root, self._settings).dims.values())
        return {"suite": suite, "settings": self._settings, "dims": dims, "former": True}

    @cached_property
    def _removed(self) -> list[str]:
        """The evals' files that are gone, and that the champion's checkout keeps."""
        settings, overlay = self._settings, self._champion.overlay or {}
        places = [self._name(each) for each in (settings.evals, settings.seeds)]
        return [
            name
            for name, file in overlay.items()
            if file and not self._tree.modified(name)
            if within(name, places) or has_evals(name, file.data)
        ]

    @cached_property
    def _files(self) -> list[str]:
        """Today's test files that existed, and any from which an eval may have moved."""
        names = {name for name in self._changed if has_evals(name, self._then(name))}
        names |= {n for n in self._versions.test_files if not n.endswith("conftest.py")}
        return [name for name in sorted(names) if self._then(name)]

    @cached_property
    def _old(self) -> Code:
        return self._code(self._champion)

    @cached_property
    def _altered(self) -> list[str]:
        content, now = self._versions.content, self._versions.working
        names = sorted({*self._champion.shared, *self._removed})
        return [n for n in names if is_edited(n, self._then(n), content(n, now) or b"")]

    @property
    def _rubric(self) -> list[str]:
        return self._differing(self._settings.rubric) if self._settings.rubric else []

    def _differing(self, path: str) -> list[str]:
        names, place = {*(self._champion.overlay or ()), *self._champion.shared}, self._name(path)
        return [name for name in names if within(name, [place])]

    def _name(self, path: str) -> str:
        return self._tree.name(self._project.root / path)

    def _then(self, name: str) -> bytes:
        return self._versions.content(name, self._old) or b""


def _size(suite: Suite) -> int:
    return sum(len(each.cases) for each in suite.evals)


def _comparable(dims: Dims, today: Dims) -> set[str]:
    """The former dims that still have their scale."""
    scale = attrgetter("min", "max", "better")
    return {name for name in dims.keys() & today if scale(dims[name]) == scale(today[name])}


def _content(case: Case) -> str:
    return digest(case.seed.text, case.seed.data)
