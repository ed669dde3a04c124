"""Whether one scorer judges both arms, when scoring code or answers may lie outside the evals.

Code that might judge is the agent's if it makes an audit's first request to a model, and so is an
edit whose new text is in that request. Otherwise only the user knows. If nothing else changed, a
no-regression gate may accept in either case: the agent was tested by an unchanged scorer, or is
itself unchanged. Any other acceptance waits until the user has said whose the edit is.
"""

import ast
import json
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_geode._run.definitions import Name
from pytest_geode._run.edits import Edits
from pytest_geode._run.eval_flow import EvalFlow, Part, follow
from pytest_geode._run.inputs import LOST_CASES, OWN_CASES
from pytest_geode._run.versions import Code
from pytest_geode._run.workspace import Workspace
from pytest_geode.errors import some

_MORE_THAN_A_VALUE = ast.Call, ast.arguments, ast.Dict, ast.List, ast.Tuple, ast.comprehension


class Doubt(NamedTuple):
    """`is_only_change` if nothing else that the audits met has changed."""

    message: str
    is_only_change: bool


class _Suspect(NamedTuple):
    """The edits behind one thing that may judge. With `may_prompt`, it may call the model first."""

    edits: set[Name]
    may_prompt: bool = False


class Judging:
    """Compares a champion's code with a candidate's, for some `tests`."""

    def __init__(self, workspace: Workspace, tests: Collection[str], old: Code, new: Code) -> None:
        self._tree, self._versions = workspace.tree, workspace.versions
        self._suite, self._tests, self._champion = workspace.suite, tests, workspace.inputs(old)
        self._edits = Edits(self._tree, self._versions, old, new, workspace.inputs(new))

    def doubt(self, *, before_audits: bool = False) -> Doubt | None:
        """Why the arms may be judged differently, if that is known `before_audits` or by now."""
        edits = self._edits
        for test, flow in self._flows.items():
            agent = flow.agent | (_prompting(flow) & edits.callers())
            if not (suspects := [each for each in self._suspects(test, flow, agent) if each.edits]):
                continue
            agents = set() if self._hides_scoring(flow) else edits.behind(agent)
            agents -= self._helpers(flow)
            uses = Counter([*agents, *(edit for each in suspects for edit in each.edits)])
            prompts = {
                edit
                for each in suspects
                for edit in each.edits
                if each.may_prompt
                if before_audits or (uses[edit] == 1 and edits.is_in_first_requests(edit))
            }
            unclear = {edit for each in suspects for edit in each.edits} - prompts
            if unclear := {edit for edit in unclear if not self._versions.is_agents(edit.file)}:
                is_only = len(suspects) == 1 and not agents and edits.met() <= suspects[0].edits
                return Doubt(self._message(test, unclear), is_only)
        return None

    def replaced_parameters(self) -> list[str]:
        """Changed code that makes a test's parameters, where the champion got the candidate's."""
        has = self._champion.has
        flows = (each for test, each in self._flows.items() if has(f"{LOST_CASES}:{test}"))
        edits = (edit for each in flows for edit in self._edits.behind(each.cases))
        return sorted({edit.file for edit in edits if edit.name})

    def phrases(self) -> tuple[str, ...]:
        """The text to look for in the first requests, if that could settle a doubt."""
        may_settle = (
            _prompting(each) or self._hides_scoring(each) or not each.examines_reply
            for each in self._flows.values()
        )
        return tuple(self._edits.phrases) if any(may_settle) else ()

    def unused(self, unread: Collection[str], target: str) -> list[str]:
        """Those files, and any that were imported for something else than what changed in them.

        `target` is the callable that the settings name, if any.
        """
        used: set[Part] = set(self._edits.definitions.entry_point(target))
        for flow in self._flows.values():
            used |= flow.agent | flow.others | flow.cases
        is_opaque = self._champion.has("started:")  # a program may use anything that it reads
        idle = () if is_opaque else self._edits.met() - self._edits.behind(used)
        return sorted(self._edits.files & {*unread, *(edit.file for edit in idle)})

    def _suspects(self, test: str, flow: EvalFlow, agent: frozenset[Part]) -> Iterator[_Suspect]:
        edits = self._edits
        if self._hides_scoring(flow):
            found = edits.met() | edits.behind(flow.agent | flow.others)
            for file in {edit.file for edit in found}:
                yield _Suspect({edit for edit in found if edit.file == file}, may_prompt=True)
            return
        yield _Suspect(self._helpers(flow), may_prompt=True)
        for part in (flow.others - agent) | (flow.used_later & flow.cases):
            if not (isinstance(part, Name) and self._is_settled(part, test, flow)):
                yield _Suspect(edits.behind([part]), may_prompt=part in _prompting(flow))
        if flow.looks_up_examiner:
            yield _Suspect(edits.met() - edits.behind(flow.agent | flow.others | flow.cases))
        if flow.case_examines_reply or self._champion.has(f"{OWN_CASES}:{test}"):
            yield _Suspect(edits.behind(flow.cases))
        if flow.reads_options and self._suite.inifile:
            yield _Suspect(edits.behind([Name(self._tree.name(Path(self._suite.inifile)), "")]))
        for file in self._versions.test_files:
            yield _Suspect(edits.behind(edits.definitions.resolve(file, ["pytest_geode_scorers"])))

    def _hides_scoring(self, flow: EvalFlow) -> bool:
        """Whether a program gives the score, or the first call does with code in several files."""
        if flow.program_examines_reply or flow.examines_reply:
            return flow.program_examines_reply
        files = set()
        for each in self._edits.definitions.reach(p for p in flow.agent if isinstance(p, Name)):
            if not self._versions.is_shared(each.file) and self._holds(each, ast.arguments):
                files.add(each.file)
            if len(files) > 1:
                return True
        return False

    def _helpers(self, flow: EvalFlow) -> set[Name]:
        """The changed functions that may turn the model's reply into the first call's score."""
        callers = set() if flow.examines_reply else self._edits.callers()
        changed = self._edits.behind(flow.agent) - callers if callers else ()
        return {each for each in changed if each.name and self._holds(each, ast.arguments)}

    def _is_settled(self, name: Name, test: str, flow: EvalFlow) -> bool:
        """A table that both arms get, or one value, such as a limit, in the agent's own file."""
        if self._versions.is_shared(name.file):
            return name.name in self._suite.tables.get(test, ())
        is_beside = any(each.file == name.file for each in flow.agent)
        return is_beside and not self._holds(name, *_MORE_THAN_A_VALUE)

    def _holds(self, name: Name, *kinds: type) -> bool:
        statements = self._edits.definitions.statements(name)
        return any(isinstance(node, kinds) for each in statements for node in ast.walk(each))

    def _message(self, test: str, edits: set[Name]) -> str:
        places = [(self._tree.shown(file), name) for file, name in sorted(edits)]
        names = [f"`{name}` in {file}" if name else file for file, name in places]
        return (
            f"{test.rpartition('::')[2]} may be judging the agent by {some(names, 6)}, which "
            "changed. Each arm has its own copy, so the arms may be judged differently. Under "
            "[tool.geode], list the files or folders of scoring code and answers as `shared`, and "
            f"the agent's own files as `agent`, each in the form {json.dumps([places[0][0]])}. "
            "Split a file that holds both."
        )

    @cached_property
    def _flows(self) -> dict[str, EvalFlow]:
        versions, tests = self._versions, sorted(self._tests) if self._edits.files else ()
        return {
            test: follow(self._edits.definitions, versions.is_shared, versions.places(test))
            for test in tests
        }


def _prompting(flow: EvalFlow) -> set[Part]:
    """What may be the first to call a model, though it is not known to be the agent."""
    return flow.steps.union(*flow.first_calls) - flow.agent
