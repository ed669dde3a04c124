"""Following a case through an eval's source, to tell the agent from what may judge it.

The first call that hands the case to the project's code cannot be scoring, since there is no reply
yet. So it is the agent's, with all that feeds it. Whatever the eval uses from then on may be a
second step of the agent, or a scorer, or the answers. No reading of the code can tell which.
"""

import ast
import builtins
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_geode._run.definitions import Definitions, Function, Name, dotted

_CASE, _REPLY = "case", "reply"
# Calls that only shape a value, as a constructor does too.
_SHAPING = {
    *dir(builtins),
    "format",
    "replace",
    "join",
    "strip",
    "get",
    "append",
    "extend",
    "dumps",
}
# Calls through which an eval reaches an agent that is not Python code of the project.
_SENDING = re.compile(r"a?(run|post|create|invoke|request|urlopen|completion|check_output)")


@dataclass(frozen=True, eq=False)
class Site:
    """A call in the eval's own code, which may read a file."""

    file: str
    call: ast.Call


Part = Name | Site
_Origins = frozenset[Part | str]


class _Scope(NamedTuple):
    file: str
    values: dict[str, _Origins]


class Split(NamedTuple):
    """What an eval uses, by role.

    `cases` makes its parameters. `runners` are functions outside the evals that call the agent and
    also give the score.
    """

    agent: set[Part]
    judges: set[Part]
    cases: set[Name]
    runners: set[Name]


def split(
    definitions: Definitions, is_shared: Callable[[str], bool], code: Mapping[str, tuple[str, int]]
) -> Split:
    """`code` has the file and first line of each fixture, and of the test under the empty name."""

    def follow(runners: set[Name]) -> _Flow:
        flow = _Flow(definitions, is_shared, code, runners, literal_case=False)
        return (
            flow if flow.firsts else _Flow(definitions, is_shared, code, runners, literal_case=True)
        )

    flow = follow(set())
    while not flow.compares:  # then the score is made inside the call
        called = {each for each in flow.agent if isinstance(each, Name)} - flow.runners
        inner = follow(flow.runners | called)
        outside = {each.file for each in inner.agent if isinstance(each, Name)}
        if inner.runners == flow.runners or outside <= {each.file for each in inner.runners}:
            break
        flow = inner
    return Split(flow.agent, flow.judges, flow.cases, flow.runners)


class _Flow:
    """One pass through a test, and through the fixtures and shared functions that it calls.

    It enters the functions in `entered` too. With `literal_case`, the case is written in the test.
    """

    def __init__(
        self,
        definitions: Definitions,
        is_shared: Callable[[str], bool],
        code: Mapping[str, tuple[str, int]],
        entered: set[Name],
        *,
        literal_case: bool,
    ) -> None:
        self._definitions, self._is_shared, self._code = definitions, is_shared, code
        self._entered, self._literal = entered, frozenset([_CASE] * literal_case)
        self._results: dict[object, _Origins] = {}
        self._later: set[Part | str] = set()
        self._members: list[ast.AST] = []
        self.firsts: list[_Origins] = []
        self.runners: set[Name] = set()
        self.cases: set[Name] = set()
        self.compares = False
        """Whether the code that was entered looks into the reply, beyond a threshold."""
        self._fixture("")
        # Of two first calls, one may be fetching the answer.
        self.agent = _parts(frozenset.intersection(*self.firsts or [frozenset()]))
        self.judges = _parts(self._later.union(*self.firsts)) - self.agent

    def _fixture(self, name: str) -> _Origins:
        if name not in self._code:  # a parameter, `request` or `audit`
            return frozenset([_CASE])
        file, line = self._code[name]
        tree = self._definitions.module(file).tree
        node = next(
            (n for n in ast.walk(tree) if isinstance(n, Function) and _first_line(n) == line), None
        )
        if not node or name in self._results:
            return self._results.get(name, frozenset())
        self._results[name] = frozenset()
        if not name:
            self._members = [
                part
                for c in tree.body
                if isinstance(c, ast.ClassDef) and node in c.body
                for part in ast.walk(c)
            ]
        marks = (dotted(part) for mark in node.decorator_list for part in ast.walk(mark))
        self.cases.update(*(self._definitions.resolve(file, words) for words in marks if words))
        given = {each: self._fixture(each) for each in _parameters(node)}
        if name and not (self._is_shared(file) or Name(file, node.name) in self._entered):
            self._results[name] = self._hand_over(
                frozenset([Name(file, node.name)]).union(*given.values())
            )
        else:
            self._results[name] = self._enter(file, node, given)
        return self._results[name]

    def _enter(self, file: str, node: Function, given: dict[str, _Origins]) -> _Origins:
        if not self._is_shared(file):
            self.runners.add(Name(file, node.name))
        if node not in self._results:  # else it is calling itself
            self._results[node], scope = frozenset(), _Scope(file, given)
            for statement in node.body:
                self._visit(statement, scope)
            del self._results[node]
        return given.get("return", frozenset())

    def _visit(self, node: ast.AST, scope: _Scope) -> _Origins:
        """Where a node's value comes from."""
        if words := dotted(node):
            found = self._look_up(words, scope)
        elif isinstance(node, ast.Call):
            found = self._call(node, scope)
        elif isinstance(node, ast.Constant):
            found = self._literal
        else:
            found = self._combine(node, scope)
        if self.firsts:
            self._later |= found
        return found

    def _combine(self, node: ast.AST, scope: _Scope) -> _Origins:
        stored: list[str] = []
        match node:
            case ast.Return(ast.expr() as source) | ast.Yield(ast.expr() as source):
                stored = ["return"]
            case ast.Assign(targets, source):
                stored = [name for each in targets for name in _variables(each)]
            case (
                ast.AnnAssign(target, _, ast.expr() as source)
                | ast.AugAssign(target, _, source)
                | ast.NamedExpr(target, source)
                | ast.withitem(source, ast.expr() as target)
                | ast.For(target, source)
                | ast.AsyncFor(target, source)
                | ast.comprehension(target, source)
            ):
                stored = _variables(target)
        found = self._visit(source, scope) if stored else frozenset()
        for name in stored:
            scope.values[name] = scope.values.get(name, frozenset()) | found
        children = (each for each in ast.iter_child_nodes(node) if not (stored and each is source))
        for child in sorted(children, key=lambda each: not isinstance(each, ast.comprehension)):
            found |= self._visit(child, scope)
        if isinstance(node, Function):
            scope.values[node.name] = found
        if isinstance(node, ast.Compare) and _REPLY in found:
            self.compares |= not isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        return found

    def _look_up(self, words: list[str], scope: _Scope) -> _Origins:
        if (name := _variable(words)) in scope.values:
            return scope.values[name]
        if words[0] != "self":
            return frozenset(self._definitions.resolve(scope.file, words))
        scope.values[name] = frozenset()
        for node in (each for each in self._members if isinstance(each, ast.Assign)):
            if any(dotted(each)[-1:] == words[1:2] for each in node.targets):
                scope.values[name] |= self._visit(node.value, scope)
        return scope.values[name]

    def _call(self, node: ast.Call, scope: _Scope) -> _Origins:
        words = dotted(node.func)
        arguments = [self._visit(each, scope) for each in node.args]
        named = {each.arg or "": self._visit(each.value, scope) for each in node.keywords}
        inputs = frozenset[Part | str]().union(*arguments, *named.values())
        if entered := self._function(words, scope):
            names = _parameters(entered[1])
            given = dict.fromkeys(names, inputs) | dict(zip(names, arguments, strict=False)) | named
            return self._enter(*entered, given)
        verb = getattr(node.func, "attr", "") or "".join(words)
        self.compares |= _REPLY in inputs and verb != "record" and not _SENDING.match(verb)
        inputs |= self._visit(node.func, scope) | {Site(scope.file, node)}
        shapes = verb in _SHAPING or verb[:1].isupper()
        reached = self._definitions.reach(each for each in inputs if isinstance(each, Name))
        if not shapes and (
            _SENDING.match(verb) or not all(self._is_shared(n.file) for n in reached)
        ):
            inputs = self._hand_over(inputs)
        if words[1:] and (receiver := _variable(words)) in scope.values:
            scope.values[receiver] |= inputs
        return inputs

    def _hand_over(self, inputs: _Origins) -> _Origins:
        if _CASE not in inputs or _REPLY in inputs:
            return inputs
        self.firsts.append(inputs)
        return frozenset([_REPLY])

    def _function(self, words: list[str], scope: _Scope) -> tuple[str, Function] | None:
        """The file and definition of a function that is to be entered."""
        found = [
            (scope.file, n) for n in self._members if words == ["self", getattr(n, "name", "")]
        ]
        if words and _variable(words) not in scope.values:
            for each in self._definitions.resolve(scope.file, words):
                if self._is_shared(each.file) or each in self._entered:
                    found += ((each.file, n) for n in self._definitions.statements(each)[:1])
        return next(((file, node) for file, node in found if isinstance(node, Function)), None)


def _parts(origins: Iterable[Part | str]) -> set[Part]:
    return {each for each in origins if not isinstance(each, str)}


def _first_line(node: Function) -> int:
    return min(each.lineno for each in (node, *node.decorator_list))


def _parameters(node: Function) -> list[str]:
    return [
        each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg) and each.arg != "self"
    ]


def _variable(words: list[str]) -> str:
    return ".".join(words[: 2 if words[0] == "self" else 1])


def _variables(target: ast.AST) -> list[str]:
    """Those that an assignment to `target` sets or alters."""
    if words := dotted(target):
        return [_variable(words)]
    parts = getattr(target, "elts", None) or [getattr(target, "value", None)]
    return [name for each in parts if isinstance(each, ast.AST) for name in _variables(each)]
