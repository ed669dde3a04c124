"""How an agent is started so that it runs one arm's code and no other."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_geode._project.config import CallableSettings, CommandSettings

_STARTUP = Path(__file__).parent / "startup"


@dataclass(frozen=True)
class Launch:
    """`code` is the working tree `root` itself, or an export of a git ref. Both are resolved."""

    code: Path
    root: Path

    def command(self, settings: CallableSettings | CommandSettings) -> list[str]:
        if isinstance(settings, CallableSettings):
            return [sys.executable, "-P", str(_STARTUP / "serve.py"), settings.callable]
        return [self._argument(argument) for argument in settings.command]

    def finds(self, program: str) -> bool:
        if os.sep in program:
            return bool(shutil.which(self.code / program))
        return bool(shutil.which(program, path=self.environment()["PATH"]))

    def environment(self) -> dict[str, str]:
        """This process's own, with the project's import paths moved to `code`."""
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        own = [entry for entry in sys.path if self._in_tree(Path(entry).resolve())]
        moved = (self._moved(Path(entry).resolve()) for entry in (*own, *inherited))
        paths = [self.code, self.code / "src", *moved]
        variables = {**os.environ, "PYTHONUNBUFFERED": "1", "PATH": self._programs()}
        if self.code != self.root:
            paths.insert(0, _STARTUP)
            variables |= {"GEODE_WORKING_TREE": str(self.root), "GEODE_EXPORT": str(self.code)}
        return variables | {"PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(paths)))}

    def _programs(self) -> str:
        """PATH, on which `python` is pytest's own even if its environment was never activated."""
        folders = [str(self._moved(Path(folder))) for folder in os.get_exec_path()]
        own = [str(Path(sys.executable).parent)] if sys.prefix != sys.base_prefix else []
        return os.pathsep.join([*own, *folders])

    def _argument(self, argument: str) -> str:
        path = Path(argument)
        if path.is_absolute():
            return str(self._moved(path)) if self._in_tree(path) else argument
        # An export holds no environment, so `.venv/bin/python` stays the working tree's.
        return str(self.root / path) if os.sep in argument and self._installed(path) else argument

    def _moved(self, path: Path) -> Path:
        return self.code / path.relative_to(self.root) if self._in_tree(path) else path

    def _in_tree(self, path: Path) -> bool:
        if not path.is_relative_to(self.root):
            return False
        return not self._installed(path.relative_to(self.root))

    def _installed(self, relative: Path) -> bool:
        """Whether a path of the working tree belongs to an environment, not to the project."""
        if "node_modules" in relative.parts or "site-packages" in relative.parts:
            return True
        folders = (self.root / folder for folder in relative.parents[:-1])
        marks = ("pyvenv.cfg", "conda-meta")
        return any(os.path.lexists(folder / mark) for folder in folders for mark in marks)
