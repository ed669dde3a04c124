"""The user's own code: whether it has changed since an audit was stored, or since a commit."""

import ast
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_geode import git
from pytest_geode.errors import GeodeError
from pytest_geode.files import normalized
from pytest_geode.records import digest

OUTPUT_MARK = ".geode-output"
"""A file of this name marks a folder as a command's output, which is nobody's code."""

_CODE = {
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".rs", ".java", ".kt", ".cs"),
    *(".j2", ".jinja", ".jinja2", ".lock"),
}
_SETTINGS = {".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt"}
_FOREIGN = {"node_modules", "__pycache__", "site-packages"}
_FOREIGN_MARKS = (OUTPUT_MARK, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@dataclass
class Codebase:
    """`agent` is the setting of that name. `inputs` are the scaffolds, seeds and baselines, which
    have hashes of their own, and `audit_test` is the file that holds the audit test. Any word of
    the target's `command` that names a file is the agent's code, whatever its type.
    """

    root: Path
    agent: tuple[str, ...] | None
    inputs: tuple[Path, ...]
    audit_test: Path
    command: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        """The hash of the agent and of the code that audits it. Gates do not enter it."""
        names = {name for name in self._listed if self._may_matter(name)} | self._declared
        folder = self.audit_test.parent
        paths = {
            self.audit_test,
            *(self.root / name for name in names),
            *(path for path in folder.glob("*.py") if not _is_test(path.name)),
            *(above / "conftest.py" for above in folder.parents if above.is_relative_to(self.root)),
        }
        return digest({self._name(path): content(path) for path in paths if path.is_file()})

    def changed(self, commit: str) -> tuple[list[str], list[str]]:
        """What differs from a commit: the agent's code, and other files that it might read."""
        tracked = git.changed(self.root, commit)
        names = [n for n in sorted({*tracked, *self._untracked}) if not self._is_input(n)]
        if self.agent is not None:
            return [n for n in names if self._is_declared(n) or self._may_matter(n)], []
        names = [name for name in names if self._may_matter(name) and not _among_tests(name)]
        agent = [name for name in names if name.endswith(".py") and name not in self._untracked]
        return agent, [name for name in names if name not in agent]

    @cached_property
    def _untracked(self) -> set[str]:
        return set(git.files(self.root, untracked=True) or ())

    @cached_property
    def _listed(self) -> set[str]:
        if tracked := git.files(self.root):
            return {*tracked, *self._untracked}
        self._untracked = set(self._walk(self.root))
        return self._untracked

    @cached_property
    def _declared(self) -> set[str]:
        names: set[str] = set()
        for pattern in self.agent or ():
            found = list(self.root.glob(pattern)) if _is_glob(pattern) else [self.root / pattern]
            if not any(path.exists() for path in found):
                raise GeodeError(
                    f"`agent` under [tool.geode] lists {pattern!r}, which matches nothing in "
                    f"{self.root}. Give files, folders or globs, relative to that folder."
                )
            for path in found:
                names.update(self._walk(path) if path.is_dir() else [self._name(path)])
        return {name for name in names if not self._is_input(name)}

    def _is_declared(self, name: str) -> bool:
        if (self.root / name).exists():
            return name in self._declared
        patterns = (str(PurePosixPath(pattern.replace("**/", "*"))) for pattern in self.agent or ())
        return any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}/*") for p in patterns)

    def _may_matter(self, name: str) -> bool:
        """Without an `agent` setting: any code, and any tracked file of settings."""
        path = PurePosixPath(name)
        if path in map(PurePosixPath, self.command):
            return True
        if self.agent is not None or _is_test(path.name) or path.name == "pyproject.toml":
            return False
        # An untracked file of such a type is more often something that the tests wrote.
        is_settings = path.suffix in _SETTINGS and name not in self._untracked
        if not (path.suffix in _CODE or is_settings) or path.name.startswith("."):
            return False
        folders = (self.root / parent for parent in path.parents[:-1])
        return not (self._is_input(name) or any(map(_is_foreign, folders)))

    def _is_input(self, name: str) -> bool:
        return any((self.root / name).is_relative_to(path) for path in self.inputs)

    def _walk(self, top: Path) -> Iterable[str]:
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if not _is_foreign(Path(parent, name))]
            yield from (self._name(Path(parent, name)) for name in names if name[0] != ".")

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()


def _is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def _is_test(file: str) -> bool:
    return file.startswith("test_") or file.endswith("_test.py")


def _among_tests(name: str) -> bool:
    return not {"tests", "test", "conftest.py"}.isdisjoint(PurePosixPath(name).parts)


def _is_foreign(folder: Path) -> bool:
    hidden = folder.name.startswith(".") or folder.name in _FOREIGN
    return hidden or any((folder / mark).exists() for mark in _FOREIGN_MARKS)


def content(path: Path) -> str | None:
    """A file's hash, without its gates or its line endings. None if there is no such file."""
    if not path.is_file():
        return None
    data = normalized(path.read_bytes())
    if path.suffix == ".py" and b"geode" in data and b"Gate" in data:
        with suppress(SyntaxError):
            data = ast.unparse(_WithoutGates().visit(ast.parse(data))).encode()
    return hashlib.sha256(data).hexdigest()


class _WithoutGates(ast.NodeTransformer):
    """Another margin or a higher budget alters no score, and must continue the comparison."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        is_gate = any("geode_gate" in ast.unparse(mark) for mark in node.decorator_list)
        return None if is_gate else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_gate = ast.unparse(node.func).endswith(("Gate.improvement", "Gate.no_regression"))
        return ast.Constant(None) if is_gate else self.generic_visit(node)
