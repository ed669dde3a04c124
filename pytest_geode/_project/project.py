"""A user's project: its folder, its settings and its dims."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_geode._project import NO_SETTINGS, find_root, has_settings
from pytest_geode._project.config import STATE_FOLDER, Settings, load_settings
from pytest_geode._project.rubric import load_rubric
from pytest_geode._project.seeds import Seed, load_seeds
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    dims: Dims

    @classmethod
    def load(cls, root: Path) -> Self:
        return cls.of(root, load_settings(root) if has_settings(root) else Settings())

    @classmethod
    def of(cls, root: Path, settings: Settings) -> Self:
        return cls(root, settings, _dims(settings, root))

    @classmethod
    def find(cls, *, required: bool = True) -> Self:
        """The project with settings or stored audits around the working directory, or defaults."""
        used = (
            each for each in (Path.cwd(), *Path.cwd().parents) if (each / STATE_FOLDER).is_dir()
        )
        if root := find_root(Path.cwd()) or next(used, None):
            return cls.load(root)
        if required:
            raise GeodeError(NO_SETTINGS)
        return cls(Path.cwd(), Settings(), Dims())

    @property
    def state(self) -> Path:
        return self.root / STATE_FOLDER

    def seeds(self, pool: Path | None = None) -> list[Seed]:
        """The seeds of a folder or a dataset, by default the project's own."""
        return load_seeds(pool or self.root / self.settings.seeds, self.dims, self.settings.dataset)


def _dims(settings: Settings, root: Path) -> Dims:
    known = Dims(load_rubric(root / settings.rubric) if settings.rubric else ())
    try:
        declared = [
            known.adjusted(name, **fields.model_dump(exclude_none=True))
            for name, fields in settings.dims.items()
        ]
        return Dims([*known.values(), *declared])
    except GeodeError as error:
        raise GeodeError(f"{root / 'pyproject.toml'} [tool.geode.dims]: {error}") from None
