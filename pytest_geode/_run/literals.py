"""The values in the evals' own files, among which may be a prompt or a model's name."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MOST_PHRASES = 2000


def changed_phrases(old: bytes, new: bytes) -> list[str]:
    """The pieces of a file that are new, or lie beside one that is gone.

    A piece holds no quote, brace or line break, so it stays whole in a template and in JSON.
    """
    before, after = (
        re.findall(r"""[^\s{}"'\\][^\0-\x1f{}"'\\]{4,}[^\s{}"'\\]""", each.decode(errors="replace"))
        for each in (old, new)
    )
    added, gone = set(after).difference(before), set(before).difference(after)
    for place, piece in enumerate(before if len(before) > len(after) else ()):
        if piece in gone:
            added.update(before[max(place - 1, 0) : place + 2])
    return sorted(added - gone)[:_MOST_PHRASES]


def literals(sources: Iterable[bytes], tests: Iterable[str]) -> set[str]:
    """Those in the named tests, and in the fixtures, helpers and constants that they reach.

    Decorators, which hold the cases, and assertions, which score them, are left out.
    """
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    for source in sources:
        with suppress(SyntaxError, ValueError):
            for name, node in _definitions(ast.parse(source).body):
                definitions[name].append(node)
    found, wanted = set[str](), ["", *tests]
    while wanted:
        for node in definitions.pop(wanted.pop(), ()):
            for part, is_asserted in _parts(node):
                if isinstance(part, ast.Constant) and not is_asserted:
                    found.add(repr(part.value))
                wanted += [getattr(part, f) for f in ("id", "arg", "attr") if getattr(part, f, "")]
    return found


def _definitions(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    """What runs unasked, such as an autouse fixture, has the empty name."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield node.name, node
            yield from _definitions(node.body)
        elif isinstance(node, _Function):
            unasked = any("autouse" in ast.unparse(each) for each in node.decorator_list)
            yield "" if unasked or node.name.lower().startswith("setup") else node.name, node
        else:
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            yield from ((each.id, node) for each in names if isinstance(each.ctx, ast.Store))


def _parts(node: ast.AST, is_asserted: bool = False) -> Iterator[tuple[ast.AST, bool]]:
    yield node, is_asserted
    for child in ast.iter_child_nodes(node):
        is_docstring = isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)
        if not (is_docstring or child in getattr(node, "decorator_list", ())):
            yield from _parts(child, is_asserted or isinstance(child, ast.Assert))
