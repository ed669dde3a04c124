"""The top-level names in a project's Python files, and which others each of them uses."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from os.path import commonpath
from pathlib import PurePosixPath
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
_INLINE_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Name(NamedTuple):
    """A top-level name in a file. The empty name stands for whatever else the file holds."""

    file: str
    name: str


class Module:
    """`statements` has those that define or alter each name, and `imports` each import's path."""

    def __init__(self, file: str, source: bytes) -> None:
        self.tree = ast.Module([], [])
        with suppress(SyntaxError, ValueError, MemoryError, RecursionError):  # nested too deeply
            self.tree = ast.parse(source)
        self._lines = source.splitlines()
        self.imports = dict(_imports(self.tree, PurePosixPath(file).parts))
        self.statements: dict[str, list[ast.stmt]] = {}
        for node in self.tree.body:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                for name in set(_defined(node)).difference(self.imports) or [""]:
                    self.statements.setdefault(name, []).append(node)

    @cached_property
    def functions(self) -> dict[int, Function]:
        """At any depth, by their first line."""
        nodes = (each for each in ast.walk(self.tree) if isinstance(each, Function))
        return {min(each.lineno for each in (node, *node.decorator_list)): node for node in nodes}

    def lines(self, node: ast.stmt | ast.expr) -> list[bytes]:
        return self._lines[node.lineno - 1 : node.end_lineno]

    def differences(self, other: "Module") -> set[str]:
        """The names that are defined or imported in another way there."""
        one, two = (
            {*((n, str(path)) for n, path in each.imports.items())}
            | {(n, str([*map(_structure, nodes)])) for n, nodes in each.statements.items()}
            for each in (self, other)
        )
        return {name for name, _ in one ^ two}


class Definitions:
    """`content` gives the text of one of `files`."""

    def __init__(self, files: Collection[str], content: Callable[[str], bytes | None]) -> None:
        self.module = cache(lambda file: Module(file, (file in files and content(file)) or b""))
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in (file for file in files if file.endswith(".py")):
            self._by_stem[_module_path(file).rpartition("/")[2]].append(file)
        self._uses = cache(lambda name: self.used_by(name.file, self.statements(name)))
        self._aliases: dict[Name, set[Name]] = defaultdict(set)

    def statements(self, name: Name) -> list[ast.stmt]:
        return self.module(name.file).statements.get(name.name, [])

    def resolve(self, file: str, words: Sequence[str]) -> set[Name]:
        """What a dotted name means in a file. Nothing, if that is no definition of the project."""
        return self._resolve(file, words, set())

    def used_by(self, file: str, nodes: Iterable[ast.AST]) -> set[Name]:
        """The definitions and imports that some code in a file names."""
        names = [words for node in nodes for words in _globals(node)]
        imports = {Name(file, words[0]) for words in names if words[0] in self.module(file).imports}
        return imports.union(*(self.resolve(file, words) for words in names))

    def entry_point(self, text: str) -> set[Name]:
        """What `package.module:function` means."""
        module, _, name = text.partition(":")
        file = self._find(module.split("."), "")
        return self.resolve(file, name.split(".")) if file else set()

    def reach(self, names: Iterable[Name]) -> Iterator[Name]:
        """These names, all that they use in turn, and the imports that lead to them."""
        waiting = list(found := set(names))
        while waiting:
            yield (name := waiting.pop())
            used = self._aliases[name] | self._uses(name)
            waiting += used - found
            found |= used

    def _resolve(self, file: str, words: Sequence[str], visited: set[Name]) -> set[Name]:
        module, (first, *rest) = self.module(file), words
        if first == "*" or first in module.statements:
            return {Name(file, name) for name in module.statements if first in ("*", name)}
        if Name(file, first) in visited:
            return set()
        visited.add(Name(file, first))
        paths = [[*module.imports[first], *rest]] if first in module.imports else []
        paths += ([*path, *words] for name, path in module.imports.items() if name[0] == "*")
        for path, cut in ((p, cut) for p in paths for cut in range(len(p) - 1, 0, -1)):
            other = self._find(path[:cut], file)
            if found := other and self._resolve(other, path[cut:], visited):
                for each in found:
                    self._aliases[each].add(Name(file, first))
                return found
        return set()

    def _find(self, words: Sequence[str], importer: str) -> str | None:
        """A module's file. Of several by that name, the one nearest to the importing file."""
        ending = "/" + "/".join(words)
        files = () if ending[1:] in sys.stdlib_module_names else self._by_stem.get(words[-1], ())
        return max(
            (file for file in files if f"/{_module_path(file)}".endswith(ending)),
            key=lambda file: (len(commonpath([file, importer])), -file.count("/")),
            default=None,
        )


def dotted(node: ast.AST) -> list[str]:
    """The words of `a.b.c`, or none for any other expression. "*" stands for any attribute."""
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(value, name) if words := dotted(value):
            return [*words, name]
        case ast.Call(ast.Name("getattr"), [value, *_]) if words := dotted(value):
            return [*words, "*"]
    return []


def _module_path(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__")


def _imports(tree: ast.Module, parts: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                words = each.name.split(".")
                yield (each.asname, words) if each.asname else (words[0], words[:1])
        elif isinstance(node, ast.ImportFrom):
            package = parts[: -node.level] if node.level else ()
            words = [*package, *filter(None, (node.module or "").split("."))]
            for each in node.names:
                star = each.name == "*"
                yield (
                    (f"*{words}", words)
                    if star
                    else (each.asname or each.name, [*words, each.name])
                )


def _defined(node: ast.AST) -> Iterator[str]:
    """`x = …` defines x, and `x[0] = …`, `x.add(…)` and a function under `@x.tool` alter it."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            for mark in node.decorator_list:
                yield from dotted(getattr(mark, "func", mark))[:-1][:1]
        case ast.Name(name, ast.Store()):
            yield name
        case (
            ast.Subscript(value, ctx=ast.Store())
            | ast.Attribute(value, ctx=ast.Store())
            | ast.Expr(ast.Call(ast.Attribute(value)))
        ):
            yield from dotted(value)[:1]
        case ast.expr() if not isinstance(node, ast.Tuple | ast.List | ast.Starred):
            pass
        case _:
            yield from (name for child in ast.iter_child_nodes(node) for name in _defined(child))


def _globals(node: ast.AST) -> Iterator[list[str]]:
    """The dotted names in some code, less those of its functions' own variables."""
    waiting = [(node, frozenset[str]())]
    while waiting:
        node, own = waiting.pop()
        if (words := dotted(node)) and words[0] not in own and not _is_stored(node):
            yield words
        own |= _variables(node) if isinstance(node, _INLINE_SCOPES) else set()
        inner = own | _variables(node) if isinstance(node, Function) else own
        for child in ast.iter_child_nodes(node):
            waiting.append((child, inner if isinstance(child, ast.stmt) else own))


def _variables(scope: ast.AST) -> set[str]:
    parts = list(ast.walk(scope))
    names = {each.arg for each in parts if isinstance(each, ast.arg)}
    names |= {each.id for each in parts if isinstance(each, ast.Name) and _is_stored(each)}
    return names.difference(*(each.names for each in parts if isinstance(each, ast.Global)))


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _structure(node: ast.AST) -> list[object]:
    """What `ast.dump` shows, without its recursion, which a long sum of strings would exhaust."""

    def shallow(value: object) -> object:
        if isinstance(value, list):
            return [*map(shallow, value)]
        return type(value) if isinstance(value, ast.AST) else value

    return [
        shallow([each, *(value for _, value in ast.iter_fields(each))]) for each in ast.walk(node)
    ]
