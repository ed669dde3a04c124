"""What all the jobs of one pytest run or command share: the project as it was when that began."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pytest_geode._audit.preflight import scoring_config
from pytest_geode._project.files import exclusive
from pytest_geode._project.project import Project
from pytest_geode._project.records import digest
from pytest_geode._project.store import Store
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.edits import readers
from pytest_geode._run.former_evals import Collect, FormerEvals
from pytest_geode._run.inputs import Seen, SeenInputs
from pytest_geode._run.job import Case, Suite
from pytest_geode._run.servers import Servers
from pytest_geode._run.untested import CodeChecks, EditWatch
from pytest_geode._run.versions import Code, Version, Versions
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError, some

FINGERPRINT = "2-"


class Workspace:
    """`variables` is the environment before any of the project's code ran."""

    def __init__(
        self,
        project: Project,
        tree: WorkingTree,
        suite: Suite,
        store: Store,
        variables: Mapping[str, str],
        scratch: Path,
        say: Callable[[str], None],
        collect: Collect,
        *,
        for_command: bool,
    ) -> None:
        self.project, self.tree, self.suite, self.store = project, tree, suite, store
        self.for_command = for_command
        self.dims = Dims([*project.dims.values(), *suite.dims])
        self.scoring_config = scoring_config(project.settings, self.dims)
        if suite.extensions:
            self.scoring_config["extensions"] = digest(suite.extensions)[:12]
        listed = {name: os.environ.get(name) for name in project.settings.env}
        self.scoring = digest(self.scoring_config, listed)
        self.versions = Versions(project, tree, suite, scratch)
        self.code_checks = CodeChecks(tree, self.versions, has_setup=bool(project.settings.setup))
        self.edits = EditWatch(tree, self.versions)
        self.edited_since = math.inf
        """The Unix time from which audits may have met an edit that was noticed late."""
        self.untested: str | None = None
        """Why the audits no longer test the change, once that has been seen."""
        self._variables, self._say, self._collect = variables, say, collect
        self._former: dict[str, FormerEvals] = {}
        self._servers = Servers(tree, self.versions)
        self._inputs: dict[str, SeenInputs] = {}
        self._seen: dict[str, dict[Seen, None]] = {}
        self._digests: dict[int, tuple[object, str]] = {}
        self._locks, self._locked = ExitStack(), set[str]()

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the working tree's code and inputs, the models and the scoring settings."""
        target = self.project.settings.models.target
        return FINGERPRINT + digest(
            self.inputs(self.versions.working).key, target and target.identity(), self.scoring
        )

    def inputs(self, code: Code) -> SeenInputs:
        if code.key not in self._inputs:
            covers = partial(self.versions.covers, code)
            self._inputs[code.key] = SeenInputs(
                self.store, self.tree, self._variables, code.key, covers
            )
            self._inputs[code.key].add(self._seen.pop(code.key, ()))
        return self._inputs[code.key]

    def check_edits(self, *, is_last: bool = False) -> None:
        try:
            self.edits.check(is_last=is_last)
        except GeodeError as error:
            self.untested = self.untested or str(error)
            self.edited_since = min(self.edited_since, self.edits.skipped_since)

    def add_seen(self, code: Code, lines: list[Seen]) -> None:
        """Record what a checkout's process read. Raises if that leaves the change untested."""
        servers = (server for each in lines for server in self._servers.of(each))
        lines = [*lines, *servers, *readers(lines, self.versions, code)]
        if code.key in self._inputs:
            self._inputs[code.key].add(lines)
        else:
            self._seen.setdefault(code.key, {}).update(dict.fromkeys(lines))
        if code.overlay is None:
            self.edits.add(lines)
        self.code_checks.seen(code, lines)

    def digests(self, cases: Mapping[str, Case]) -> dict[str, str]:
        """Each seed's digest, by id. A large pool's are worked out once."""
        for case in cases.values():
            if id(case.seed) not in self._digests:
                self._digests[id(case.seed)] = case.seed, case.seed.digest
        return {name: self._digests[id(case.seed)][1] for name, case in cases.items()}

    def former_evals(self, champion: Version) -> FormerEvals:
        if (commit := champion.code.commit) not in self._former:
            self._former[commit] = FormerEvals(
                self.project, self.tree, self.versions, self.suite, champion, self._collect
            )
        return self._former[commit]

    def start_overrides(self, code: Code) -> dict[str, Any]:
        """The fields of `Start` that differ for a checkout with former evals."""
        found = (each.start_overrides.get(code.key) for each in self._former.values())
        return next(filter(None, found), {})

    def lock(self, name: str) -> None:
        """Two runs of the same audits would pay twice, and could reach two verdicts."""
        if name not in self._locked:
            waiting = partial(self._say, "waiting for another run of the same audits to end")
            self._locks.enter_context(exclusive(self.project.state / "locks" / name, waiting))
            self._locked.add(name)

    def unlock(self) -> None:
        self._locks.close()
        self._locked.clear()

    def close(self) -> None:
        self.unlock()
        for inputs in self._inputs.values():
            inputs.close()

    def refuse_change_of_code_alone(self, eval: str) -> None:
        """Under a path champion both arms run today's code, so a change to it is never tested."""
        changed: Iterable[str] | None = self.versions.changed_since_default_branch
        if changed is None:  # outside git, only the last audits can tell
            last = self.store.last_audited_setup(eval)
            changed = ["the code or its inputs"] * (last not in (None, self.fingerprint))
        else:
            changed = [self.tree.shown(n) for n in changed if not self.versions.is_shared(n)]
        if changed:
            raise GeodeError(
                f"the two scaffolds are the same, but {some(list(changed))} changed. With a path "
                "as the champion, both arms run today's code, so that change would pass "
                "untested. Leave `champion` unset to compare with the default branch, or name a "
                "commit with --geode-champion git:REF."
            )
