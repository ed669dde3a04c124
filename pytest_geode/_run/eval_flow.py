"""Following a case through an eval's source, to tell the agent from what may judge it.

The first call that hands the case to the project's code cannot be scoring, since there is no reply
yet. It is taken for the agent, with all that feeds it, unless it may be fetching the answer.
Whatever the eval uses from then on may be a further step of the agent, a scorer, or the answers.
"""

import ast
import builtins
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_geode._run.definitions import Definitions, Function, Name, dotted

# Calls that only shape a value, as a constructor does too.
_SHAPING = {*dir(builtins), *("format", "replace", "join", "strip", "get", "append", "dumps")}
# Calls through which an eval reaches an agent that is not Python code of the project.
_SENDING = re.compile(r"a?(run|post|create|invoke|request|urlopen|completion|check_output)")


@dataclass(frozen=True, eq=False)
class Site:
    """A call in the eval's own code, which may read a file."""

    file: str
    call: ast.Call


Part = Name | Site
Places = Mapping[str, tuple[str, int]]
"""The file and first line of each fixture of a test, and its own under the empty name."""


@dataclass(frozen=True)
class _Result:
    """What a call with these parts makes of the reply."""

    parts: frozenset[Part]


@dataclass(frozen=True, eq=False)
class Constant:
    """A constant in the evals. A setting, such as `top_k=5`, is a change even when it is added."""

    file: str
    text: str
    is_setting: bool = False


_CASE, _REPLY = "case", "reply"
_Origins = frozenset[Part | _Result | Constant | str]
"""Where a value comes from."""
_NONE: _Origins = frozenset()


class _Scope(NamedTuple):
    file: str
    values: dict[str, _Origins]


class EvalFlow:
    """One pass through a test, and through its fixtures and the shared functions that it calls.

    With `literal_case`, the case is written in the test's body.
    """

    def __init__(
        self,
        definitions: Definitions,
        is_shared: Callable[[str], bool],
        places: Places,
        *,
        literal_case: bool,
    ) -> None:
        self._definitions, self._is_shared, self._places = definitions, is_shared, places
        self._literal = frozenset([_CASE]) if literal_case else _NONE
        self._fixtures: dict[str, _Origins] = {}
        self._in_progress: list[Function] = []
        self._inherited = _NONE
        self._members: list[ast.AST] = []
        self.used_later: set[Part] = set()
        self._took_reply: set[Name] = set()
        self._first_is_answer = False
        self.first_calls: list[frozenset[Part]] = []
        self.values: set[Constant] = set()
        """The constants that go into the first calls, other than through a global."""
        self.steps: set[Part] = set()
        """The parts of later calls whose results are judged in their turn."""
        self.cases: set[Name] = set()
        """What makes the test's parameters."""
        self.examines_reply = False
        """Whether the reply is seen to be scored outside the first call."""
        self.case_examines_reply = self.program_examines_reply = self.reads_options = False
        self.looks_up_examiner = False
        """Whether it hands the reply to a function that it took from a table or a call."""
        self._fixture("")

    @property
    def agent(self) -> frozenset[Part]:
        """Of two first calls, either may be fetching the answer."""
        is_known = self.first_calls and not self._first_is_answer
        return frozenset.intersection(*self.first_calls) if is_known else frozenset()

    @property
    def others(self) -> set[Part]:
        return self.used_later.union(*self.first_calls) - self.agent

    def _fixture(self, name: str) -> _Origins:
        if name not in self._places:  # a parameter, `request` or `audit`
            return frozenset([_CASE])
        if name not in self._fixtures:
            self._fixtures[name] = _NONE  # it may ask for the fixture that it overrides
            self._fixtures[name] = self._set_up(*self._places[name], is_test=not name)
        return self._fixtures[name]

    def _set_up(self, file: str, line: int, *, is_test: bool) -> _Origins:
        if not (node := self._definitions.module(file).functions.get(line)):
            return _NONE
        for each in self._definitions.module(file).tree.body:
            if is_test and isinstance(each, ast.ClassDef) and node in each.body:
                self._members = list(ast.walk(each))
                self._inherited = frozenset(self._definitions.used_by(file, each.bases))
        self.cases |= self._definitions.used_by(file, node.decorator_list)
        given = {each: self._fixture(each) for each in parameters(node)}
        if is_test or self._is_shared(file):
            return self._enter(file, node, given)
        return self._hand_over(_NONE.union([Name(file, node.name)], *given.values()))

    def _enter(self, file: str, node: Function, given: dict[str, _Origins]) -> _Origins:
        if node not in self._in_progress:
            self._in_progress.append(node)
            for statement in node.body:
                self._visit(statement, _Scope(file, given))
            self._in_progress.pop()
        return given.get("return", _NONE)

    def _visit(self, node: ast.AST, scope: _Scope) -> _Origins:
        if words := dotted(node):
            found = self._look_up(words, scope)
        elif isinstance(node, ast.Call):
            found = self._call(node, scope)
        elif isinstance(node, ast.Constant):
            found = self._literal or frozenset([Constant(scope.file, repr(node.value))])
        elif isinstance(node, ast.Subscript):  # its key is a column's name, and no setting
            key = self._visit(node.slice, scope)
            found = self._visit(node.value, scope) | {e for e in key if not isinstance(e, Constant)}
        else:
            found = self._combine(node, scope)
        if self.first_calls:
            self.used_later |= _parts(found)
        return found

    def _combine(self, node: ast.AST, scope: _Scope) -> _Origins:
        source, names = _assignment(node)
        found = self._visit(source, scope) if source else _NONE
        for name in names:
            scope.values[name] = scope.values.get(name, _NONE) | found
        children = (each for each in ast.iter_child_nodes(node) if each is not source)
        for child in sorted(children, key=lambda each: not isinstance(each, ast.comprehension)):
            found |= self._visit(child, scope)
        if isinstance(node, Function):
            scope.values[node.name] = found
        if isinstance(node, ast.Compare):
            # `== "pass"` and `>= 0.8` may be testing a score that the first call gave.
            is_search = isinstance(node.ops[0], ast.In | ast.NotIn)
            has_case = _CASE in found - self._literal
            is_match = isinstance(node.ops[0], ast.Eq | ast.NotEq | ast.Is) and has_case
            self._examine(found, may_be_score=not (is_search or is_match))
        return found

    def _look_up(self, words: list[str], scope: _Scope) -> _Origins:
        if (name := _variable(words)) in scope.values:
            return scope.values[name]
        if words[0] != "self":
            return frozenset(self._definitions.resolve(scope.file, words))
        scope.values[name] = _NONE
        for node in (each for each in self._members if isinstance(each, ast.Assign)):
            if any(dotted(each)[-1:] == words[1:2] for each in node.targets):
                scope.values[name] |= self._visit(node.value, scope)
        is_inherited = not (scope.values[name] or words[-1].startswith("assert"))
        return scope.values.pop(name) | self._inherited if is_inherited else scope.values[name]

    def _call(self, node: ast.Call, scope: _Scope) -> _Origins:
        words = dotted(node.func)
        verb = getattr(node.func, "attr", "") or "".join(words)
        arguments = [self._argument(each, verb, scope) for each in node.args]
        named = {each.arg or "": self._keyword(each, scope) for each in node.keywords}
        given = _NONE.union(*arguments, *named.values())
        if function := self._shared_function(words, scope):
            names = parameters(function[1])
            bound = dict.fromkeys(names, given) | dict(zip(names, arguments, strict=False)) | named
            return self._enter(*function, bound)
        callee = self._visit(node.func, scope)
        inputs = given | callee | {Site(scope.file, node)}
        is_shaping, is_sending = verb in _SHAPING or verb[:1].isupper(), _SENDING.match(verb)
        if _has_reply(given) and verb != "record":
            self.case_examines_reply |= callee == {_CASE} and not hasattr(str, verb)
            self.looks_up_examiner |= not isinstance(node.func, ast.Attribute) and (
                not words or words[0] in scope.values
            )
            self.program_examines_reply |= words[:1] == ["subprocess"]
        self.reads_options |= verb in ("getini", "getoption") and bool(self.first_calls)
        if not is_shaping and (
            self._project_parts(inputs) or (is_sending and not _has_reply(inputs))
        ):
            inputs = self._hand_over(inputs)
        elif (node.args or node.keywords) and not (is_sending or verb in (*_SHAPING, "record")):
            self._examine(inputs)
        if words[1:] and (receiver := _variable(words)) in scope.values:
            scope.values[receiver] |= inputs
        return inputs

    def _argument(self, node: ast.expr, verb: str, scope: _Scope) -> _Origins:
        if isinstance(node, ast.Constant) and not (self._literal or verb in _SHAPING):
            return frozenset([Constant(scope.file, repr(node.value), is_setting=True)])
        return self._visit(node, scope)

    def _keyword(self, node: ast.keyword, scope: _Scope) -> _Origins:
        if isinstance(node.value, ast.Constant):
            return self._literal | {Constant(scope.file, ast.unparse(node), is_setting=True)}
        return self._visit(node.value, scope)

    def _hand_over(self, inputs: _Origins) -> _Origins:
        """The result of a call that may run the agent."""
        own = self._project_parts(inputs)
        if not _has_reply(inputs) and own and own <= self._took_reply:
            return inputs  # as with the second call in `clean(reply) == clean(expected)`
        if not _has_reply(inputs):
            if _CASE in inputs:
                self.first_calls.append(_parts(inputs))
                self.values.update(each for each in inputs if isinstance(each, Constant))
            return frozenset([_REPLY]) if _CASE in inputs else inputs
        if own <= set().union(*self.first_calls):  # the next turn
            return inputs
        self._examine(inputs | {_CASE})
        self.used_later |= _parts(inputs)
        self._took_reply |= own.difference(*self.first_calls)
        return frozenset([_Result(_parts(inputs))])

    def _examine(self, inputs: _Origins, *, may_be_score: bool = False) -> None:
        results = [each for each in inputs if isinstance(each, _Result)]
        self.examines_reply |= _has_reply(inputs) and not may_be_score
        self._first_is_answer |= bool(results) and _REPLY in inputs
        if not inputs.isdisjoint((_CASE, _REPLY)):
            self.steps.update(*(each.parts for each in results))

    def _project_parts(self, origins: _Origins) -> set[Name]:
        """Those that lead to code outside the evals."""
        names = (each for each in origins if isinstance(each, Name))
        reach = self._definitions.reach
        return {n for n in names if not all(self._is_shared(each.file) for each in reach([n]))}

    def _shared_function(self, words: list[str], scope: _Scope) -> tuple[str, Function] | None:
        found = [
            (scope.file, n) for n in self._members if words == ["self", getattr(n, "name", "")]
        ]
        if words and _variable(words) not in scope.values:
            names = self._definitions.resolve(scope.file, words)
            for each in (name for name in names if self._is_shared(name.file)):
                found += ((each.file, n) for n in self._definitions.statements(each)[:1])
        return next(((file, node) for file, node in found if isinstance(node, Function)), None)


def follow(
    definitions: Definitions,
    is_shared: Callable[[str], bool],
    places: Places,
) -> EvalFlow:
    flow = EvalFlow(definitions, is_shared, places, literal_case=False)
    return flow if flow.first_calls else EvalFlow(definitions, is_shared, places, literal_case=True)


def _parts(origins: Iterable[object]) -> frozenset[Part]:
    return frozenset(each for each in origins if isinstance(each, Part))


def _has_reply(origins: _Origins) -> bool:
    return any(each == _REPLY or isinstance(each, _Result) for each in origins)


def parameters(node: Function) -> list[str]:
    names = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return [name for name in names if name != "self"]


def _assignment(node: ast.AST) -> tuple[ast.expr | None, list[str]]:
    """The value that a node stores, if any, and the variables that get it."""
    match node:
        case ast.Return(value) | ast.Yield(value):
            return value, ["return"]
        case ast.Assign(targets, value):
            return value, [name for each in targets for name in _variables(each)]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            return node.value, _variables(node.target)
        case ast.For() | ast.AsyncFor() | ast.comprehension():
            return node.iter, _variables(node.target)
        case ast.withitem(value, ast.expr() as target):
            return value, _variables(target)
    return None, []


def _variable(words: list[str]) -> str:
    return ".".join(words[: 2 if words[0] == "self" else 1])


def _variables(target: ast.AST) -> list[str]:
    """Those that an assignment to `target` sets or alters."""
    if words := dotted(target):
        return [_variable(words)]
    parts = getattr(target, "elts", None) or [getattr(target, "value", None)]
    return [name for each in parts if isinstance(each, ast.AST) for name in _variables(each)]
