"""Keep a git champion's Python out of the working tree.

Python runs this at start-up in a target whose code is an export of a ref. An editable install
points at the working tree, so without it the champion could import the candidate's modules.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

ROOT = Path(os.environ["GEODE_WORKING_TREE"])
EXPORT = Path(os.environ["GEODE_EXPORT"])
_ELSEWHERE = (EXPORT, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())


def exported(place: str) -> Path | None:
    """Where the export keeps a path of the working tree; None for any other path."""
    path = Path(place).resolve()
    installed = any(path.is_relative_to(p) for p in _ELSEWHERE if not ROOT.is_relative_to(p))
    if installed or "site-packages" in path.parts or not path.is_relative_to(ROOT):
        return None
    return EXPORT / path.relative_to(ROOT)


class ExportFinder:
    """Asks the other finders, and takes from the export what they found in the working tree."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if not (spec and spec.has_location and spec.origin and (file := exported(spec.origin))):
            return spec
        folder = file.parent.parent if file.stem == "__init__" else file.parent
        if found := PathFinder.find_spec(name, [str(folder)]):
            return found
        raise ModuleNotFoundError(
            f"{name} is in the working tree ({spec.origin}) but not in the champion's ref",
            name=name,
        )


def _run_shadowed() -> None:
    """Run the environment's own sitecustomize, which this file hides."""
    sys.path.remove(str(Path(__file__).parent))
    if PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        import_module(__name__)


_run_shadowed()
sys.path[:] = [str(exported(entry) or entry) for entry in sys.path]
sys.meta_path.insert(0, ExportFinder())
