"""The seeds of evals: a pool's, or a test's own parameters."""

import base64
import inspect
import pickle
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pydantic_core import to_jsonable_python

from pytest_geode._plugin.collection import SEED, Collection, marker, params_of
from pytest_geode._project import NO_SETTINGS, has_settings
from pytest_geode._project.records import digest, encodable
from pytest_geode._project.seeds import Seed, checked_seeds, seed_source
from pytest_geode.errors import GeodeError
from pytest_geode.protocols import SeedSource

# A tag spelled like one of these would skip, repeat or rewire its seed's audits.
_ACTIVE_MARKERS = {
    *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "geode_gate"),
    *("asyncio", "anyio", "timeout", "flaky", "repeat", "xdist_group", "no_cover", "geode"),
}
_NO_DATA = (SEED, "anyio_backend")
_SEVERAL = 3


class SeedPools:
    """Parametrizes evals by their pools. `error` is why one could not be read, if so.

    It is raised only once such an eval is selected, so that it stops no run of other tests.
    """

    def __init__(self, collection: Collection) -> None:
        self._collection, self._config = collection, collection.config
        self.override: str | None = self._config.option.geode_seeds
        self.error: GeodeError | None = None
        self.sources: dict[Path, SeedSource] = {}
        self.load = cache(self._load)
        self._marks = cache(self._marks_for)
        self._config.pluginmanager.register(self)

    @pytest.hookimpl(trylast=True)
    def pytest_geode_seeds(self, path: Path) -> SeedSource:
        project = self._collection.project
        if not (path.exists() or has_settings(project.root)):
            raise GeodeError(f"`audit` needs seeds, but {NO_SETTINGS}")
        return seed_source(path, project.dims, project.settings.dataset)

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        params = [pytest.param(None, id="seed")]
        try:
            if not (path := self._path(metafunc.definition)):
                return
            if self._collection.lists_seeds:
                params = [pytest.param(s, id=s.id, marks=self.marks(s)) for s in self.load(path)]
        except GeodeError as error:
            self.error = self.error or error
        metafunc.parametrize(SEED, params)

    def mark(self, items: Iterable[pytest.Function]) -> None:
        """Let `-m` select a test's own cases by their tags, and `-k` a seed by any id."""
        for item in items:
            if seed := params_of(item).get(SEED):
                item.extra_keyword_matches.add(seed.id)
            elif tags := _tags(_row(params_of(item))):
                for mark in self.marks(Seed(id="", text="", tags=tags)):
                    item.add_marker(mark)

    def marks(self, seed: Seed) -> Sequence[pytest.MarkDecorator]:
        return self._marks(seed.markers)

    def _marks_for(self, names: tuple[str, ...]) -> list[pytest.MarkDecorator]:
        return [getattr(pytest.mark, name) for name in self.declare(names)]

    def declare(self, names: tuple[str, ...]) -> list[str]:
        """Register markers for these dims or tags, and give the markers' names."""
        safe = [f"tag_{n}" if n in _ACTIVE_MARKERS or n.startswith("_") else n for n in names]
        known = {re.split(r"[:(]", line)[0].strip() for line in self._config.getini("markers")}
        for name in set(safe) - known:
            self._config.addinivalue_line("markers", f"{name}: the seeds with this dim or tag.")
        return safe

    def _path(self, test: pytest.Function) -> Path | None:
        """The pool of a test that takes `audit`. None if its own parameters are its seeds."""
        project, mark = self._collection.project, marker(test)
        if mark and "seeds" in mark.kwargs:
            return project.root / str(mark.kwargs["seeds"])
        path = project.root / project.settings.seeds
        if self.override:
            path = self._config.invocation_params.dir / self.override
        has_pool = self.override or "seeds" in project.settings.model_fields_set or path.exists()
        has_params = bool(test.get_closest_marker("parametrize"))
        return (
            path if (has_pool and not has_params if mark else has_pool or not has_params) else None
        )

    def _load(self, path: Path) -> list[Seed]:
        self.sources[path] = self._config.hook.pytest_geode_seeds(config=self._config, path=path)
        return checked_seeds(self.sources[path].load(), self._collection.project.dims, path)


def case_tables(item: pytest.Function) -> dict[str, Any]:
    """The module's dicts and lists that a test draws its parameters from and also looks into.

    In `assert f(text) == CASES[text]`, the entry is as much a part of the case as `text` is. A
    table with other keys may also hold the agent's prompt, and is left out.
    """
    function = inspect.unwrap(item.function)
    tables = {name: function.__globals__[name] for name in _table_names(function)}
    keys = params_of(item).values()
    return {name: each for name, each in tables.items() if any(_has(each, key) for key in keys)}


def _has(table: Any, key: object) -> bool:
    with suppress(LookupError, TypeError):
        return key in table if isinstance(table, dict) else table[key] is not table
    return False


@cache
def _table_names(function: Any) -> list[str]:
    """One that another module holds may be the agent's, such as its prompts, and is left out."""
    try:
        decorators = inspect.getsource(function).partition(f"def {function.__name__}")[0]
    except (OSError, TypeError):
        return []
    own, named = function.__globals__, set(re.findall(r"\w+", decorators))
    used = named.intersection(function.__code__.co_names)
    if not (names := [name for name in used if isinstance(own.get(name), dict | list | tuple)]):
        return []
    others = (vars(each) for each in list(sys.modules.values()) if isinstance(each, ModuleType))
    held = {id(value) for scope in others if scope is not own for value in list(scope.values())}
    return sorted(name for name in names if id(own[name]) not in held)


def own_seed(item: pytest.Function, tables: Mapping[str, Any]) -> tuple[Seed, bool]:
    """The seed that a test's parameters make with `case_tables`, and whether it is plain data."""
    params = {name: value for name, value in params_of(item).items() if name not in _NO_DATA}
    for key, (name, table) in product(params.values(), tables.items()):
        if _has(table, key):
            params = params | {name: table[key]}
    described: list[object] = []

    def describe(value: object) -> str:
        described.append(value)
        return re.sub(r" at 0x[0-9a-f]+", "", encodable(repr(value)))

    try:
        data = to_jsonable_python(_row(params), fallback=describe, bytes_mode="base64")
    except ValueError:
        data = {name: describe(value) for name, value in params.items()}
    marks = {mark.name for mark in item.callspec.marks} if params_of(item) else set()
    marks = {name for name in marks if name not in _ACTIVE_MARKERS and name != "must_pass"}
    seed = Seed(
        id=_case_id(item),
        text=data["input"] if isinstance(data.get("input"), str) else "",
        tags=(*_tags(data), *sorted(marks)),
        must_pass=must_pass(item) or data.get("must_pass") is True,
        expected=data.get("expected"),
        data=data,
    )
    return seed, not described


def common_values(seeds: Iterable[Seed]) -> set[str]:
    """A hash of each field and value that several of these seeds have."""
    counts = Counter((name, str(value)) for seed in seeds for name, value in seed.data.items())
    return {digest(each) for each, count in counts.items() if count >= _SEVERAL}


def must_pass(item: pytest.Function) -> bool:
    mark = marker(item)
    return bool(item.get_closest_marker("must_pass") or (mark and mark.kwargs.get("must_pass")))


def pickled(value: object) -> str | None:
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return base64.b64encode(pickle.dumps(value)).decode()
    return None


def pickled_tables(tables: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name, table in tables.items() if (text := pickled(table))}


def unpickled(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def _case_id(item: pytest.Function) -> str:
    """anyio puts its backend before every id. The usual one says nothing of the case."""
    id = item.callspec.id if params_of(item) else ""
    if params_of(item).get("anyio_backend") == "asyncio":
        id = id.removeprefix("asyncio").removeprefix("-")
    return id or item.originalname


def _row(params: dict[str, Any]) -> dict[str, Any]:
    """A lone mapping is the row itself, as in `parametrize("case", rows)`."""
    values = [value for name, value in params.items() if name not in _NO_DATA]
    return values[0] if len(values) == 1 and isinstance(values[0], dict) else params


def _tags(row: dict[str, Any]) -> tuple[str, ...]:
    tags = row.get("tags")
    names = [tags] if isinstance(tags, str) else tags if isinstance(tags, list | tuple) else ()
    return tuple(name for name in names if isinstance(name, str))
