"""The evals as they were at the champion's commit, and how today's cases relate to theirs."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_geode._project.records import digest
from pytest_geode._run.job import Case, Suite
from pytest_geode._run.versions import Code, Versions
from pytest_geode.errors import GeodeError

_NONE = Suite(args=(), cwd="")


class FormerEvals:
    """`suite` is today's. `collect` has a process collect the evals in a checkout."""

    def __init__(self, versions: Versions, suite: Suite, collect: Callable[[Code], Suite]) -> None:
        self._versions, self._today, self._collect = versions, suite, collect
        self._collected: dict[str, Suite] = {}
        self.suites: dict[str, Suite] = {}
        """What the processes of each `checkout` collect, by its key."""

    def added_seeds(self, champion: Code, eval: str, cases: Mapping[str, Case]) -> list[str]:
        """The ids of the cases that the champion's commit lacks, by content, since ids shift."""
        for old in (each.cases for each in self._suite(champion).evals if each.id == eval):
            known = set(map(_content, old.values()))
            new = (id for id, case in cases.items() if _content(case) not in known)
            return sorted(new, key=old.__contains__)[: len(cases.keys() - old)]
        return []

    def cases(self, champion: Code, eval: str, cases: Mapping[str, Case]) -> dict[str, Case]:
        """What each case was, matched by content, else by id, else by order."""
        others = {each.id for each in self._today.evals} - {eval}
        olds = (each for each in self._suite(champion).evals if each.id not in others)
        # An eval that was renamed is known by its cases.
        known = (each for each in olds if each.id == eval or each.cases.keys() & cases)
        if not (old := max(known, key=lambda each: each.id == eval, default=None)):
            return {}
        left, found = dict(old.cases), {}
        ids = {_content(case): id for id, case in left.items()}
        by_content = [(id, ids.get(_content(case))) for id, case in cases.items()]
        for id, former in (*by_content, *((id, id) for id in cases)):
            if id not in found and former in left:
                found[id] = left.pop(former)
        return found | dict(zip((i for i in cases if i not in found), left.values(), strict=False))

    def checkout(self, champion: Code, code: Code) -> Code:
        """`code` with the champion's former evals."""
        old, today = self._suite(champion), self._today
        # They were collected in a copy, and a suite's paths are those of the working tree.
        files = (Path(today.rootdir, os.path.relpath(each, old.rootdir)) for each in old.files)
        own = {name: getattr(old, name) for name in ("digests", "common_values", "tables", "dims")}
        code = self._versions.with_former_evals(champion, code)
        update = own | {"evals": (), "files": tuple(map(os.path.normpath, files))}
        self.suites[code.key] = today.model_copy(update=update)
        return code

    def _suite(self, champion: Code) -> Suite:
        if champion.commit and champion.key not in self._collected:
            self._collected[champion.key] = _NONE
            with suppress(GeodeError):  # the commit has no such evals
                code = self._versions.with_former_evals(champion)
                self._collected[champion.key] = self._collect(code)
        return self._collected.get(champion.key, _NONE)


def _content(case: Case) -> str:
    return digest(case.seed.text, case.seed.data)
