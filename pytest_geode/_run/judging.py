"""Whether one scorer judges both arms, when scoring code or answers may lie outside the evals.

A change to what may judge is the agent's if its new text is in the agent's first request to a
model. Otherwise only the user knows. If nothing else changed, a no-regression gate may accept in
either case: the agent was tested by an unchanged scorer, or is itself unchanged. Any other
acceptance waits until the user has said whose the change is.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pytest_geode._project import git
from pytest_geode._project.records import digest
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.definitions import Definitions, Module, Name
from pytest_geode._run.eval_flow import EvalFlow, Part, Site, follow
from pytest_geode._run.eval_source import changed_phrases, digest_without_gates
from pytest_geode._run.inputs import ASKED, OWN_CASES, Seen, SeenInputs
from pytest_geode._run.job import Suite
from pytest_geode._run.versions import Code, Versions
from pytest_geode.errors import some

_READER = "reader"
_MOST_FILES, _MOST_PHRASES = 200, 10

Changes = set[Name]
"""Edited definitions, and changed files of other kinds under the empty name."""


class Doubt(NamedTuple):
    """`is_alone` if nothing else that the audits met has changed."""

    message: str
    is_alone: bool


class _Suspect(NamedTuple):
    """The changes behind one thing that may judge. With `may_prompt`, it may also be the agent."""

    changes: Changes
    may_prompt: bool = False


def readers(lines: Iterable[Seen], versions: Versions, code: Code) -> Iterator[Seen]:
    """For each file that was read, the line at which the evals read it or had it read."""
    for seen in (each for each in lines if each.stack):
        frames = [frame.rpartition(":") for frame in seen.stack.split("\n")]
        inner = list(takewhile(lambda frame: not versions.is_shared(frame[0]), frames))
        file, _, number = inner[-1] if inner else frames[0]
        for text in (versions.content(file, code) or b"").splitlines()[int(number) - 1 :][:1]:
            yield Seen(_READER, f"{_line_id(file, text)} {seen.name}")


class Judging:
    """Compares a champion's code with a candidate's for some `tests`, by what each has read."""

    def __init__(
        self,
        tree: WorkingTree,
        versions: Versions,
        suite: Suite,
        tests: Collection[str],
        codes: tuple[Code, Code],
        inputs: tuple[SeenInputs, SeenInputs],
    ) -> None:
        self._tree, self._versions, self._suite, self._tests = tree, versions, suite, tests
        (self._old, self._new), (self._champion, self._candidate) = codes, inputs
        differing = versions.differing(*codes) if self._old.commit else []
        self.changed = [name for name in differing if not self._only_sets_this_plugin(name)]

    def doubt(self, *, before_audits: bool = False) -> Doubt | None:
        """Why the arms may be judged differently. Before audits, any new text may be a prompt."""
        for test, flow in self._flows.items():
            suspects = [each for each in self._suspects(test, flow) if each.changes]
            agents = self._changes(flow.agent) if suspects and not self._hides_scoring(flow) else ()
            uses = Counter([*agents, *(name for each in suspects for name in each.changes)])
            doubted = {
                name
                for each in suspects
                for name in each.changes
                if not self._versions.is_agents(name.file)
                if not (
                    each.may_prompt and uses[name] == 1 and self._is_prompt(name, before_audits)
                )
            }
            if doubted:
                is_alone = len(suspects) == 1 and not agents and self._met() <= suspects[0].changes
                return Doubt(self._message(test, doubted), is_alone)
        return None

    def unused(self, target: str) -> set[str]:
        """The files with a change that neither the evals' code nor the callable `target` leads to.

        Such a file may have been imported all the same.
        """
        used: set[Part] = set(self._definitions.entry_point(target))
        for flow in self._flows.values():
            used |= flow.agent | flow.others | flow.cases
        return {each.file for each in self._met() - self._changes(used)}

    @cached_property
    def phrases(self) -> dict[str, Name]:
        """Pieces of new text that only one change holds, if an eval leaves room for doubt."""
        flows = self._flows.values()
        if not any(
            f.steps or f.others & set().union(*f.first_calls) or self._hides_scoring(f)
            for f in flows
        ):
            return {}
        files = self.changed[:_MOST_FILES]
        changes = [each for each in self._edits if each.file in files]
        changes += (Name(file, "") for file in files if not file.endswith(".py"))
        texts = {each: self._text(each, self._new) for each in changes}
        found = {
            phrase: each
            for each in changes
            for phrase in sorted(
                changed_phrases(self._text(each, self._old), texts[each]), key=len
            )[-_MOST_PHRASES:]
            if sum(phrase.encode() in text for text in texts.values()) == 1
        }
        elsewhere = git.occurring(self._tree.top, found, but=files) if found else ()
        return {phrase: each for phrase, each in found.items() if phrase not in elsewhere}

    def _only_sets_this_plugin(self, name: str) -> bool:
        texts = (self._versions.content(name, code) or b"" for code in (self._old, self._new))
        return (
            name.endswith("pyproject.toml")
            and len({digest_without_gates(name, text) for text in texts}) == 1
        )

    def _suspects(self, test: str, flow: EvalFlow) -> Iterator[_Suspect]:
        if self._hides_scoring(flow):
            by_file = defaultdict(set)
            for each in self._met() | self._changes(flow.agent | flow.others):
                by_file[each.file].add(each)
            yield from (_Suspect(changes, may_prompt=True) for changes in by_file.values())
            return
        prompting = flow.steps.union(*flow.first_calls)
        for part in flow.others:
            if not (self._is_shared_table(part, test) or self._is_agents_constant(part, flow)):
                yield _Suspect(self._changes([part]), may_prompt=part in prompting)
        if flow.looks_up_examiner:
            yield _Suspect(self._met() - self._changes(flow.agent | flow.others | flow.cases))
        if flow.case_examines_reply or self._champion.has(f"{OWN_CASES}:{test}"):
            yield _Suspect(self._changes(flow.cases))
        if flow.reads_options and self._suite.inifile:
            files = {self._tree.name(Path(self._suite.inifile))}.intersection(self.changed)
            yield _Suspect({Name(file, "") for file in files})
        for file in self._versions.test_files:
            yield _Suspect(self._changes(self._definitions.resolve(file, ["pytest_geode_scorers"])))

    def _hides_scoring(self, flow: EvalFlow) -> bool:
        """Whether a program gives the score, or the first call does with code in several files."""
        if flow.program_examines_reply or flow.examines_reply:
            return flow.program_examines_reply
        files = set()
        for each in self._definitions.reach(p for p in flow.agent if isinstance(p, Name)):
            if not self._versions.is_shared(each.file) and self._holds(each, ast.arguments):
                files.add(each.file)
            if len(files) > 1:
                return True
        return False

    def _is_shared_table(self, part: Part, test: str) -> bool:
        tables = self._suite.tables.get(test, ())
        return (
            isinstance(part, Name) and part.name in tables and self._versions.is_shared(part.file)
        )

    def _is_agents_constant(self, part: Part, flow: EvalFlow) -> bool:
        """A single value, such as a version or a limit, in the very file that defines the agent."""
        beside = any(each.file == part.file and isinstance(each, Name) for each in flow.agent)
        more = ast.Call, ast.arguments, ast.Dict, ast.List, ast.Tuple, ast.comprehension
        return beside and isinstance(part, Name) and not self._holds(part, *more)

    def _holds(self, name: Name, *kinds: type) -> bool:
        nodes = (node for each in self._definitions.statements(name) for node in ast.walk(each))
        return any(isinstance(node, kinds) for node in nodes)

    def _is_prompt(self, change: Name, presumed: bool) -> bool:
        """Text that only one seed sends may be that seed's own."""
        seeds = Counter(each.partition(" ")[0] for each in self._candidate.named(ASKED))
        phrases = (phrase for phrase, each in self.phrases.items() if each == change)
        return any(presumed or seeds[digest(phrase)] > 1 for phrase in phrases)

    def _met(self) -> Changes:
        """The changes in the files that audits have read, or that a program may have."""
        has = self._candidate.has
        files = {file for file in self.changed if has(f"file:{file}") or has("started:")}
        data = {Name(file, "") for file in files if not file.endswith(".py")}
        return data | {each for each in self._edits if each.file in files}

    def _changes(self, parts: Collection[Part]) -> Changes:
        """The edits to these parts and to all that they use, and the changed files they read."""
        used = {*parts, *self._definitions.reach(each for each in parts if isinstance(each, Name))}
        changed = set(self.changed)
        reads = (each.partition(" ") for each in self._candidate.named(_READER))
        if not (files := [(line, file) for line, _, file in reads if file in changed]):
            return self._edits & used
        lines = {_line_id(part.file, text) for part in used for text in self._lines(part)}
        return (self._edits & used) | {Name(file, "") for line, file in files if line in lines}

    def _lines(self, part: Part) -> list[bytes]:
        nodes = [part.call] if isinstance(part, Site) else self._definitions.statements(part)
        return [text for node in nodes for text in self._definitions.module(part.file).lines(node)]

    def _text(self, change: Name, code: Code) -> bytes:
        """A file's content, or the strings in a definition."""
        if not change.file.endswith(".py"):
            return self._versions.content(change.file, code) or b""
        module = (self._definitions.module if code is self._new else self._old_modules.__getitem__)(
            change.file
        )
        nodes = (node for each in module.statements.get(change.name, ()) for node in ast.walk(each))
        values = (node.value for node in nodes if isinstance(node, ast.Constant))
        return "\n".join(each for each in values if isinstance(each, str)).encode(errors="replace")

    def _message(self, test: str, changes: Changes) -> str:
        shown = self._tree.shown
        names = [
            f"`{name}` in {shown(file)}" if name else shown(file) for file, name in sorted(changes)
        ]
        return (
            f"{test.rpartition('::')[2]} may be judging the agent by {some(names, 6)}, which "
            "changed. Each arm has its own copy, so the arms may be judged differently. Under "
            "[tool.geode], list the files or folders of scoring code and answers as `shared`, and "
            "the agent's as `agent`. Split a file that holds both."
        )

    @cached_property
    def _definitions(self) -> Definitions:
        files = {*self._tree.tracked, *self._tree.untracked}
        return Definitions(files, lambda file: self._versions.content(file, self._new))

    @cached_property
    def _flows(self) -> dict[str, EvalFlow]:
        flows = {}
        for test in sorted(self._tests) if self.changed else ():
            places = self._suite.places[test].items()
            named = {name: (self._tree.name(Path(file)), line) for name, (file, line) in places}
            flows[test] = follow(self._definitions, self._versions.is_shared, named)
        return flows

    @cached_property
    def _old_modules(self) -> dict[str, Module]:
        files = (file for file in self.changed if file.endswith(".py"))
        return {
            file: Module(file, self._versions.content(file, self._old) or b"") for file in files
        }

    @cached_property
    def _edits(self) -> Changes:
        return {
            Name(file, name)
            for file, old in self._old_modules.items()
            for name in self._definitions.module(file).differences(old)
        }


def _line_id(file: str, text: bytes) -> str:
    """By its text, since a stored audit stays in use when an edited gate moves the lines."""
    return digest(file, text.strip().hex())
