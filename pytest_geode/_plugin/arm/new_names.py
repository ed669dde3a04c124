"""Letting today's test files load in the champion's checkout, whose code may lack a new name.

A change often adds a function and imports it for a plain test, in a file that also holds an eval.
Such a name becomes a placeholder, which stops the run only if it is used.
"""

import ast
import builtins
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from pytest_geode._run.untested import uncollected


class _Absent:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> "_Absent":
        if attribute.startswith(("_", "pytest")):  # pytest looks at every name in a module
            raise AttributeError(attribute)
        return _Absent(f"{self._name}.{attribute}")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise uncollected(f"A test uses {self._name}, which the champion lacks.", in_checkout=True)

    __call__ = __repr__ = __eq__ = __hash__ = __bool__ = __getitem__ = __reduce_ex__ = _refuse


@contextmanager
def placeholders(test_files: Collection[str]) -> Iterator[None]:
    """They apply to imports at the top level of these files and of any conftest.py."""
    original = builtins.__import__

    def importing(name: str, scope: Any = None, *rest: Any, **named: Any) -> Any:
        file = scope.get("__file__") if isinstance(scope, dict) else None
        if not file or named or not (file in test_files or file.endswith("conftest.py")):
            return original(name, scope, *rest, **named)
        line, wanted = sys._getframe(1).f_lineno, (rest[1] if len(rest) > 1 else None) or ()
        try:
            module = original(name, scope, *rest)
        except ModuleNotFoundError as error:
            is_absent = f"{name}.".startswith(f"{error.name}.") and (wanted or "." not in name)
            if not (is_absent and _is_top_level(file, line)):
                raise
            return _Absent(name)
        if all(hasattr(module, each) for each in wanted if each != "*"):
            return module
        return _completed(module, wanted) if _is_top_level(file, line) else module

    builtins.__import__ = importing  # type: ignore[assignment]
    try:
        yield
    finally:
        if builtins.__import__ is importing:
            builtins.__import__ = original


def _completed(module: ModuleType, names: Collection[str]) -> SimpleNamespace:
    found = {name: getattr(module, name, _Absent(f"{module.__name__}.{name}")) for name in names}
    return SimpleNamespace(**found)


def _is_top_level(file: str, line: int) -> bool:
    """An import inside `try` must fail as usual, since its author has provided for that."""
    statements = ast.parse(Path(file).read_bytes()).body
    return any(isinstance(s, ast.Import | ast.ImportFrom) and s.lineno == line for s in statements)
