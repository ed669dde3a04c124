"""The hash of what, in a file of the user's project, can alter a score."""

import ast
import hashlib
import tomllib
from contextlib import suppress
from pathlib import Path

from pytest_geode._project.files import MEGABYTE, decode, file_digest, normalized
from pytest_geode._project.records import digest

_LARGEST_TEXT = 20 * MEGABYTE
_OTHER_TOOLS = ("geode", "pytest", "ruff", "mypy", "coverage", "black", "isort")


def fingerprint(path: Path) -> str | None:
    """Line endings, gates and the settings of development tools do not enter it.

    None if there is no such file, or nothing else in it.
    """
    if not path.is_file():
        return None
    if path.stat().st_size > _LARGEST_TEXT:
        return file_digest(path)
    data = normalized(path.read_bytes())
    with suppress(SyntaxError, tomllib.TOMLDecodeError):
        if path.name == "pyproject.toml":
            return _project_table(decode(data, path))
        if path.suffix == ".py" and b"geode" in data and b"Gate" in data:
            data = ast.unparse(_WithoutGates().visit(ast.parse(data))).encode()
    return hashlib.sha256(data).hexdigest()


def _project_table(text: str) -> str | None:
    table = tomllib.loads(text)
    tools = {name: each for name, each in table.pop("tool", {}).items() if name not in _OTHER_TOOLS}
    table.get("project", {}).pop("version", None)
    return digest(table, tools) if table or tools else None


class _WithoutGates(ast.NodeTransformer):
    """Another margin or a higher budget alters no score, and must continue the comparison."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        is_gate = any("geode_gate" in ast.unparse(mark) for mark in node.decorator_list)
        return None if is_gate else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_gate = ast.unparse(node.func).endswith(("Gate.improvement", "Gate.no_regression"))
        return ast.Constant(None) if is_gate else self.generic_visit(node)
