"""Reading the evals' own files, which both arms share, for what may belong to the agent."""

import ast
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from pytest_geode._project.files import normalized
from pytest_geode._project.records import digest
from pytest_geode._project.tables import SUFFIXES
from pytest_geode._run.definitions import Definitions, Function, Module, Name, dotted
from pytest_geode._run.eval_flow import Constant, EvalFlow, Places, follow, parameters

_Definitions = dict[str, list[ast.stmt]]
_PHRASE = re.compile(r"""[^\s{}"'\\][^\0-\x1f{}"'\\]{3,}[^\s{}"'\\]""")
_PATCH = re.compile(r"\bset(attr|env|item)$|(^|mock\w*\.)patch\b")
_MOST_PHRASES = 2000


def changed_phrases(old: bytes, new: bytes) -> list[str]:
    """The pieces of a file that are new, or lie beside one that is gone.

    A piece holds no quote, brace or line break, so it stays whole in a template and in JSON.
    """
    before, after = (_PHRASE.findall(each.decode(errors="replace")) for each in (old, new))
    counts, added = Counter(after), set(after).difference(before)
    for place in (place for place, piece in enumerate(before) if piece not in counts):
        added.update(near for near in before[max(place - 1, 0) : place + 2] if counts[near] == 1)
    return sorted(added)[:_MOST_PHRASES]


def is_edited(name: str, old: bytes, new: bytes) -> bool:
    """Whether a file changed by more than new definitions in Python, or new lines in a table."""
    if name.endswith(".py"):
        module = Module(name, old)
        return bool(module.differences(Module(name, new)) & {*module.statements, *module.imports})
    if not name.lower().endswith(SUFFIXES):
        return bool(old)
    before, after = ([line.strip(b", \t") for line in each.splitlines()] for each in (old, new))
    later = iter(after)
    return not all(line in later for line in before if line)


def has_evals(name: str, source: bytes) -> bool:
    return name.endswith(".py") and any(_evals(Module(name, source).tree))


def former_names(tests: set[str], old: Sequence[bytes], new: Sequence[bytes]) -> set[str]:
    """What `tests` were called in the old files. A new name may be that of a test that is gone."""
    before, after = _definitions(old), _definitions(new)
    gone = {node.name for source in old for node in _evals(Module("", source).tree)} - after.keys()
    return (tests & before.keys()) | (gone if tests - before.keys() else set())


def changed_values(tests: set[str], old: Sequence[bytes], new: Sequence[bytes]) -> list[str]:
    """The constants that `tests` no longer use, and those that they now pass by keyword."""
    former = former_names(tests, old, new)
    (was, passed), (now, _) = _constants(old, former), _constants(new, tests)
    _, passes = _constants(new, tests & former)
    found = [f"it was {each}" for each in was - now] + [
        f"{each} is new" for each in passes - passed
    ]
    return sorted(found, key=lambda text: (-len(text), text)) if former else []


def changed_inputs(
    old: Definitions,
    new: Definitions,
    is_shared: Callable[[str], bool],
    tests: Sequence[Places],
    files: Collection[str],
) -> Iterator[str]:
    """How what the tests hand their agent has changed. Only the values written in `files` count.

    A test with a new name or file is paired with the eval that is gone and most like it.
    """

    def inputs(code: Definitions, at: Places) -> list[Constant]:
        found = _inputs(code, lambda file: file in files or is_shared(file), at)
        return [each for each in found if each.file in ("", *files)]

    gone = [
        (node.name, (file, line))
        for file in sorted(files)
        for evals in [set(_evals(old.module(file).tree))]
        for line, node in old.module(file).functions.items()
        if node in evals and not _former_line(new, old, file, line)
    ]
    pairs = []
    for number, places in enumerate(tests):
        now, (file, line) = inputs(new, places), places[""]
        if former := _former_line(old, new, file, line):
            yield from _changes(inputs(old, _former_places(old, new, places, (file, former))), now)
            continue
        for name, test in gone:
            was = inputs(old, _former_places(old, new, places, test))
            agent = {each.text for each in was if not each.file}
            is_renamed = name != getattr(new.module(file).functions.get(line), "name", "")
            if not (is_renamed and agent and agent.isdisjoint(each.text for each in now)):
                changes = _changes(was, now)
                pairs.append((is_renamed, len(changes), number, test, changes))
    paired: set[object] = set()
    for *_, number, test, changes in sorted(pairs):
        if paired.isdisjoint([number, test]):
            paired |= {number, test}
            yield from changes


def _changes(was: list[Constant], now: list[Constant]) -> list[str]:
    before = Counter(each.text for each in was)
    lost = before - Counter(each.text for each in now)
    added = (each.text for each in now if each.is_setting and each.text not in before)
    names = {each.text for each in was if not each.file}
    gone = [f"it no longer uses `{each}`" if each in names else f"it was {each}" for each in lost]
    return gone + [f"{each} is new" for each in added]


def _former_places(
    old: Definitions, new: Definitions, today: Places, test: tuple[str, int]
) -> Places:
    """Where an old test and its fixtures were.

    pytest knows only today's fixtures, so any that was renamed or removed is found in the source.
    """
    places = {name: (file, _former_line(old, new, file, at)) for name, (file, at) in today.items()}
    function = old.module(test[0]).functions[test[1]]
    conftests = (str(each / "conftest.py") for each in reversed(PurePosixPath(test[0]).parents))
    fixtures = {
        node.name: (node, (file, line))
        for file in (*conftests, test[0])
        for visible in [set(_visible(old.module(file).tree, function))]
        for line, node in old.module(file).functions.items()
        if node in visible and _is_fixture(node)
    }
    wanted = [name for name, (node, _) in fixtures.items() if _is_autouse(node)]
    wanted += parameters(function)
    while wanted:
        if fixture := fixtures.pop(name := wanted.pop(), None):
            places[name] = places[name] if places.get(name, ("", 0))[1] else fixture[1]
            wanted += parameters(fixture[0])
    return places | {"": test}


def _visible(scope: ast.Module | ast.ClassDef, test: Function) -> Iterator[ast.stmt]:
    """The statements of a module, and of the classes around a test."""
    for node in scope.body:
        yield node
        if isinstance(node, ast.ClassDef) and test in ast.walk(node):
            yield from _visible(node, test)


def _former_line(old: Definitions, new: Definitions, file: str, line: int) -> int:
    """Where a function was before, in the same file. 0 means that it is new there."""
    name = getattr(new.module(file).functions.get(line), "name", "")
    then, now = (
        sorted(at for at, node in each.module(file).functions.items() if node.name == name)
        for each in (old, new)
    )
    return dict(zip(now, then, strict=False)).get(line, 0)


def _inputs(
    code: Definitions, is_shared: Callable[[str], bool], places: Places
) -> Iterator[Constant]:
    """The constants in the agent's calls and in patches, and the project's names that they use."""
    flow = follow(code, is_shared, places)
    yield from flow.values
    given = {part for call in flow.first_calls for part in call if isinstance(part, Name)}
    scopes = {
        (file, scope)
        for file, line in places.values()
        for scope in (code.module(file).functions.get(line), *code.statements(Name(file, "")))
        if scope and is_shared(file)
    }
    for file, scope in scopes:
        for patch in ast.walk(scope):
            if not (value := _patched_value(patch, code.module(file).imports)):
                continue
            # A name counts by what it stands for, so that a rename is no change.
            named = code.resolve(file, words) if (words := dotted(value)) else set()
            text = ast.unparse(patch)
            text = "…".join(text.rsplit(ast.unparse(value), 1)) if named else text
            kinds = {type(each) for each in ast.walk(value)}
            is_literal = ast.Constant in kinds and ast.Name not in kinds
            yield Constant(file, text, is_setting=is_literal or bool(named))
            given |= named | {each for each in code.used_by(file, [patch]) if is_shared(each.file)}
    for name in set(code.reach(given)).difference(code.reach(flow.cases)):
        for statement in code.statements(name) if is_shared(name.file) else ():
            given |= code.used_by(name.file, [statement])
            constants = (part for part, _ in _parts(statement) if isinstance(part, ast.Constant))
            yield from (Constant(name.file, repr(each.value)) for each in constants)
    yield from (Constant("", n.name, is_setting=True) for n in given if not is_shared(n.file))


def changed_for_agent(
    old: Definitions, new: Definitions, is_shared: Callable[[str], bool], flow: EvalFlow
) -> set[Name]:
    """The changed definitions in shared files that the agent's own code uses."""
    own = (each for each in flow.agent if isinstance(each, Name) and not is_shared(each.file))
    used = {each for each in new.reach(own) if flow.examines_reply and is_shared(each.file)}
    used = set(filter(new.statements, used))  # a test's import of the agent is not the agent's
    files = {each.file for each in used}
    return used & {Name(f, n) for f in files for n in new.module(f).differences(old.module(f))}


def _patched_value(node: ast.AST, imported: Collection[str]) -> ast.expr | None:
    """The value that it sets from outside, if it does, as `agent.DEPTH = 2` sets 2."""
    match node:
        case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner)], value):
            return value if any(name in imported for name in dotted(owner)[:1]) else None
        case ast.Call(function, [_, *_, value]) if _PATCH.search(".".join(dotted(function))):
            return value
    return None


def _constants(sources: Sequence[bytes], tests: set[str]) -> tuple[set[str], set[str]]:
    """Those in the tests and their fixtures and helpers, and the keywords among them.

    The cases, which are whatever the decorators name, and the assertions are left out.
    """
    definitions, wanted = _definitions(sources), ["", *tests]
    values, keywords = set[str](), set[str]()
    marks = [mark for test in tests for node in definitions[test] for mark in _decorators(node)]
    for name in (
        part.id for mark in marks for part in ast.walk(mark) if isinstance(part, ast.Name)
    ):
        definitions[name] = [node for node in definitions[name] if isinstance(node, Function)]
    while wanted:
        for node in definitions.pop(wanted.pop(), ()):
            for part, is_asserted in _parts(node):
                match None if is_asserted else part:
                    case ast.Constant(value):
                        values.add(repr(value))
                    case ast.keyword(value=ast.Constant()):
                        keywords.add(ast.unparse(part))
                wanted += [getattr(part, f) for f in ("id", "arg", "attr") if getattr(part, f, "")]
    return values | keywords, keywords


def _definitions(sources: Sequence[bytes]) -> _Definitions:
    """Each definition, by name. Autouse fixtures and setup functions have the empty name."""
    found: _Definitions = defaultdict(list)
    body: list[ast.stmt] = []
    for source in sources:
        with suppress(SyntaxError, ValueError):
            body += ast.parse(source).body
    while body:
        if isinstance(node := body.pop(), ast.ClassDef):
            found[node.name].append(node)
            body += node.body
        elif isinstance(node, Function):
            is_unasked = _is_autouse(node) or node.name.lower().startswith("setup")
            found["" if is_unasked else node.name].append(node)
        else:
            for each in ast.walk(node):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    found[each.id].append(node)
    return found


def _decorators(node: ast.AST) -> list[ast.expr]:
    return getattr(node, "decorator_list", [])


def _is_fixture(node: Function) -> bool:
    return any(dotted(getattr(n, "func", n))[-1:] == ["fixture"] for n in node.decorator_list)


def _is_autouse(node: Function) -> bool:
    return any("autouse" in ast.unparse(each) for each in node.decorator_list)


def _evals(scope: ast.Module | ast.ClassDef, is_marked: bool = False) -> Iterator[Function]:
    """The tests that take `audit` or have our mark, from their class or module too."""
    marks = (n for n in scope.body if isinstance(n, ast.Assign))
    shared = (n.value for n in marks if dotted(n.targets[0]) == ["pytestmark"])
    is_marked |= _names_geode(*_decorators(scope), *shared)
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _evals(node, is_marked)
        elif isinstance(node, Function) and not _is_fixture(node):
            inherits = is_marked and node.name.startswith("test")
            if inherits or _names_geode(*node.decorator_list, node.args):
                yield node


def _names_geode(*nodes: ast.AST) -> bool:
    return any(re.search(r"\b(geode|audit)\b", ast.unparse(each)) for each in nodes)


def _parts(node: ast.AST, is_asserted: bool = False) -> Iterator[tuple[ast.AST, bool]]:
    yield node, is_asserted
    for child in ast.iter_child_nodes(node):
        is_docstring = isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)
        if not (is_docstring or child in _decorators(node)):
            yield from _parts(child, is_asserted or isinstance(child, ast.Assert))


def digest_without_gates(name: str, data: bytes) -> str:
    """The hash of a test file or pyproject.toml, less gates and [tool.geode].

    Another margin or a higher cap alters no score, and must continue the comparison. The settings
    that can alter one are hashed by themselves.
    """
    data = normalized(data)
    with suppress(SyntaxError, ValueError, RecursionError):
        if name.endswith(".toml"):
            table = tomllib.loads(data.decode())
            tools = table.pop("tool", {})
            return digest(table, {tool: each for tool, each in tools.items() if tool != "geode"})
        if b"Gate" in data:
            data = ast.unparse(_GateRemover().visit(ast.parse(data))).encode()
    return digest(data.hex())


class _GateRemover(ast.NodeTransformer):
    def visitFunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        is_gate = any("geode_gate" in ast.unparse(mark) for mark in node.decorator_list)
        return None if is_gate else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_gate = ast.unparse(node.func).endswith(("Gate.improvement", "Gate.no_regression"))
        return ast.Constant(None) if is_gate else self.generic_visit(node)
