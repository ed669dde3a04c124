"""Whether one scorer judges both arms, when scoring code or answers may lie outside the evals.

A change to what may judge is either the agent's or the scorer's, and only the user knows which. If
nothing else changed, a no-regression gate may accept in either case: the agent was tested by an
unchanged scorer, or is itself unchanged. Any other acceptance waits until the user has said.
"""

import ast
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pytest_geode._project.records import digest
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.definitions import Definitions, Module, Name
from pytest_geode._run.eval_flow import Part, Site, Split, split
from pytest_geode._run.inputs import OWN_CASES, Seen, SeenInputs
from pytest_geode._run.job import Suite
from pytest_geode._run.versions import Code, Versions

_READER = "reader"


class Doubt(NamedTuple):
    """`is_alone` if nothing else that the audits met has changed."""

    message: str
    is_alone: bool


def readers(lines: Iterable[Seen], versions: Versions, code: Code) -> Iterator[Seen]:
    """For each file that was read, the line at which the evals read it or had it read."""
    for seen in (each for each in lines if each.stack):
        frames = [frame.rpartition(":") for frame in seen.stack.split("\n")]
        inner = list(takewhile(lambda frame: not versions.is_shared(frame[0]), frames))
        file, _, number = inner[-1] if inner else frames[0]
        for text in (versions.content(file, code) or b"").splitlines()[int(number) - 1 :][:1]:
            yield Seen(_READER, f"{digest(file, text.strip().hex())} {seen.name}")


class Judging:
    """Compares the code of a champion's commit, `old`, with a candidate's, for some `tests`."""

    def __init__(
        self,
        tree: WorkingTree,
        versions: Versions,
        suite: Suite,
        tests: Collection[str],
        old: Code,
        new: Code,
    ) -> None:
        self._tree, self._versions, self._suite, self._tests = tree, versions, suite, tests
        self._old, self._new = old, new
        self._changed = versions.differing(old, new) if old.commit else []

    def doubt(self, champion: SeenInputs, candidate: SeenInputs) -> Doubt | None:
        """The first change that may alter how the arms are judged, by what was read so far."""
        if not self._changed:
            return None
        reads: dict[str, set[str]] = {}
        for line, _, name in (each.partition(" ") for each in candidate.named(_READER)):
            reads.setdefault(line, set()).update({name}.intersection(self._changed))
        for test, parts in self._splits.items():
            judges = self._judges(test, parts, champion.has(f"{OWN_CASES}:{test}"))
            found = [self._changes(each, reads) for each in judges]
            found = [
                each for each in found if not all(self._versions.is_agents(n.file) for n in each)
            ]
            if found:
                read = {
                    name
                    for name in self._changed
                    if candidate.has(f"file:{name}") or candidate.has("started:")
                }
                met = {each for each in self._edits if each.file in read}
                met |= {Name(name, "") for name in read if not name.endswith(".py")}
                agents = self._changes(self._with_all_used(parts.agent), reads)
                is_alone = len(found) == 1 and not agents and met <= found[0]
                return Doubt(self._message(test, found[0]), is_alone)
        return None

    def _judges(self, test: str, parts: Split, has_own_cases: bool) -> Iterator[set[Part]]:
        """Each thing that may judge, with all that it uses."""
        names = self._definitions
        agents_files = {
            each.file for each in parts.agent if not self._versions.is_shared(each.file)
        }
        for part in sorted(parts.judges, key=str):
            is_constant = isinstance(part, Name) and not any(
                isinstance(node, ast.Call | ast.arguments)
                for each in names.statements(part)
                for node in ast.walk(each)
            )
            is_shared_table = part in parts.cases and getattr(
                part, "name", ""
            ) in self._suite.tables.get(test, ())
            if not (is_shared_table or (is_constant and part.file in agents_files)):
                yield self._with_all_used([part])
        yield set(parts.runners)
        yield self._with_all_used(parts.cases if has_own_cases else ())
        hooks = (
            names.resolve(file, ["pytest_geode_scorers"]) for file in self._versions.test_files
        )
        yield self._with_all_used(set().union(*hooks))

    def _with_all_used(self, parts: Collection[Part]) -> set[Part]:
        return {*parts, *self._definitions.reach(each for each in parts if isinstance(each, Name))}

    def _changes(self, parts: set[Part], reads: dict[str, set[str]]) -> set[Name]:
        """The edits among these parts, and the changed files that their lines read."""
        found = {edit for edit in self._edits if edit in parts}
        for part in parts if any(reads.values()) else ():
            nodes = [part.call] if isinstance(part, Site) else self._definitions.statements(part)
            for text in (
                t for node in nodes for t in self._definitions.module(part.file).lines(node)
            ):
                found |= {
                    Name(name, "") for name in reads.get(digest(part.file, text.strip().hex()), ())
                }
        return found

    def _message(self, test: str, changes: set[Name]) -> str:
        first = min(each for each in changes if not self._versions.is_agents(each.file))
        file = self._tree.shown(first.file)
        return (
            f"{f'`{first.name}` in ' * bool(first.name)}{file} has changed, and "
            f"{test.rpartition('::')[2]} may use it to judge the agent. Each arm has its own copy, "
            "so the arms may be judged differently. If it is scoring code or answers, list "
            f"{file} as `shared` under [tool.geode], after moving any of the agent's code out of "
            "it. If it is part of the agent, list it as `agent` there."
        )

    @cached_property
    def _definitions(self) -> Definitions:
        files = {*self._tree.tracked, *self._tree.untracked}
        return Definitions(
            files, lambda file: self._versions.content(file, self._new) if file in files else None
        )

    @cached_property
    def _splits(self) -> dict[str, Split]:
        return {
            test: split(
                self._definitions,
                self._versions.is_shared,
                {
                    name: (self._tree.name(Path(file)), line)
                    for name, (file, line) in self._suite.code[test].items()
                },
            )
            for test in sorted(self._tests)
        }

    @cached_property
    def _edits(self) -> set[Name]:
        return {
            Name(file, name)
            for file in self._changed
            if file.endswith(".py")
            for name in self._definitions.module(file).differences(
                Module(file, self._versions.content(file, self._old) or b"")
            )
        }
