"""The top-level names in a project's Python files, and which others each of them uses."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from os.path import commonpath
from pathlib import PurePosixPath
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Name(NamedTuple):
    """A top-level name in a file. The empty name stands for whatever else the file holds."""

    file: str
    name: str


class Module:
    """`statements` has those that define or alter each name, and `imports` each import's path."""

    def __init__(self, file: str, source: bytes) -> None:
        self.tree = ast.Module([], [])
        with suppress(SyntaxError, ValueError):
            self.tree = ast.parse(source)
        self._lines = source.splitlines()
        self.imports = dict(_imports(self.tree, PurePosixPath(file).parts))
        self.statements: dict[str, list[ast.stmt]] = {}
        for node in self.tree.body:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                for name in set(_defined(node)).difference(self.imports) or [""]:
                    self.statements.setdefault(name, []).append(node)

    def lines(self, node: ast.stmt | ast.expr) -> list[bytes]:
        return self._lines[node.lineno - 1 : node.end_lineno]

    def differences(self, other: "Module") -> set[str]:
        """The names that are defined or imported in another way there."""
        one, two = (
            {*((n, str(path)) for n, path in each.imports.items())}
            | {(n, str([*map(ast.dump, nodes)])) for n, nodes in each.statements.items()}
            for each in (self, other)
        )
        return {name for name, _ in one ^ two}


class Definitions:
    """`content` gives the text of one of `files`."""

    def __init__(self, files: Iterable[str], content: Callable[[str], bytes | None]) -> None:
        self.module = cache(lambda file: Module(file, content(file) or b""))
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in (file for file in files if file.endswith(".py")):
            self._by_stem[_module_path(file).rpartition("/")[2]].append(file)
        self._aliases: dict[Name, set[Name]] = defaultdict(set)

    def statements(self, name: Name) -> list[ast.stmt]:
        return self.module(name.file).statements.get(name.name, [])

    def resolve(self, file: str, words: Sequence[str], passed: tuple[str, ...] = ()) -> set[Name]:
        """What a dotted name means in a file. Nothing, if that is no definition of the project."""
        module, (first, *rest) = self.module(file), words
        if first == "*" or first in module.statements:
            return {Name(file, name) for name in module.statements if first in ("*", name)}
        paths = [[*module.imports[first], *rest]] if first in module.imports else []
        paths += ([*path, *words] for name, path in module.imports.items() if name[0] == "*")
        for path, cut in ((p, cut) for p in paths for cut in range(len(p) - 1, 0, -1)):
            other = self._find(path[:cut], file)
            if (
                other
                and other not in passed
                and (found := self.resolve(other, path[cut:], (*passed, file)))
            ):
                for each in found:
                    self._aliases[each].add(Name(file, first))
                return found
        return set()

    def reach(self, names: Iterable[Name]) -> Iterator[Name]:
        """These names, all that they use in turn, and the imports that lead to them."""
        waiting = list(found := set(names))
        while waiting:
            yield (name := waiting.pop())
            used = set(self._aliases[name])
            for words in (each for node in self.statements(name) for each in _globals(node)):
                used |= self.resolve(name.file, words)
                if words[0] in self.module(name.file).imports:
                    used.add(Name(name.file, words[0]))
            waiting += used - found
            found |= used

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
            marks = (part for mark in node.decorator_list for part in ast.walk(mark))
            yield from (
                n for each in marks if isinstance(each, ast.Attribute) for n in dotted(each)[:1]
            )
        case ast.Name(name, ast.Store()):
            yield name
        case (
            ast.Subscript(value, ctx=ast.Store())
            | ast.Attribute(value, ctx=ast.Store())
            | ast.Expr(ast.Call(ast.Attribute(value)))
        ):
            yield from dotted(value)[:1]
        case ast.comprehension():
            pass
        case _:
            yield from (name for child in ast.iter_child_nodes(node) for name in _defined(child))


def _globals(node: ast.stmt) -> Iterator[list[str]]:
    """The dotted names in a statement, less those of a function's own variables."""
    parts = list(ast.walk(node))
    own = {each.arg for each in parts if isinstance(each, ast.arg)}
    own |= {
        each.id for each in parts if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    }
    own -= {name for each in parts if isinstance(each, ast.Global) for name in each.names}
    return (words for words in map(dotted, parts) if words and words[0] not in own)
