"""Turning what pytest collected into a `Suite`: evals with their seeds, and the gates of each."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_geode._plugin.cases import (
    case_tables,
    common_values,
    must_pass,
    own_seed,
    pickled,
    pickled_tables,
)
from pytest_geode._plugin.collection import SEED, Collection, function_id, marker, params_of
from pytest_geode._project.config import PluginSettings, Settings
from pytest_geode._project.seeds import Seed
from pytest_geode._run.job import Case, Eval, Suite
from pytest_geode._stats.dims import Dim
from pytest_geode._stats.gate import Gate
from pytest_geode.errors import GeodeError, did_you_mean, some
from pytest_geode.protocols import Scorer, TargetFactory

_MARKER_KEYS = ("gate", "seeds", "dims", "must_pass")


class DefaultGate(pytest.Item):
    """The gate test of an eval that has none. Its outcome is the verdict's."""

    def runtest(self) -> None:
        pass

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class SuiteBuilder:
    """`items` has a selected item of each eval, and `gate_items` each gate's test, by id."""

    def __init__(self, collection: Collection) -> None:
        self._collection, self._config = collection, collection.config
        self._scorers = project_scorers(self._config)
        self.items: dict[str, pytest.Function] = {}
        self.gate_items: dict[str, pytest.Item] = {}
        self._digests: dict[str, tuple[str, ...]] = {}
        self._common: dict[str, tuple[str, ...]] = {}
        self._tables: dict[str, dict[str, str]] = {}
        self._dims: dict[str, Dim] = {}

    def build(self, import_paths: Sequence[str], workers: Sequence[str]) -> Suite | None:
        """None if the run has selected only ordinary tests."""
        collection, config = self._collection, self._config
        evals = list(self._evals())
        if not evals:
            self._refuse_empty_selection()
            return None
        sources = collection.pools.sources
        factory = target_factory(config, collection.project.settings)
        own = [s for s in sources.values() if not type(s).__module__.startswith("pytest_geode.")]
        extensions = (*self._scorers, *own, factory)
        tests = (*(items[0] for items in collection.functions.values()), *collection.gate_tests)
        return Suite(
            args=tuple(map(str, config.invocation_params.args)),
            cwd=str(config.invocation_params.dir.resolve()),
            rootdir=str(config.rootpath.resolve()),
            inifile=str(config.inipath.resolve()) if config.inipath else None,
            markers=tuple(config.getini("markers")),
            import_paths=tuple(import_paths),
            files=tuple(sorted({str(item.path.resolve()) for item in tests})),
            pools=tuple(map(str, sources)),
            evals=tuple(self._with_gates(evals)),
            digests=self._digests,
            common_values=self._common,
            tables=self._tables,
            places={test: _places(items[0]) for test, items in collection.functions.items()},
            dims=tuple(self._dims.values()),
            extensions=tuple(_fingerprint(each) for each in extensions if each is not None),
            workers=tuple(workers),
            concurrency=config.option.geode_concurrency,
            retry_unscored=config.option.geode_retry_unscored,
        )

    def _evals(self) -> Iterator[Eval]:
        selected = set(self._collection.selected)
        for test, items in self._collection.functions.items():
            if selected.isdisjoint(items):
                continue
            declared = *self._collection.project.settings.dims, *self._read_marker(items[0])
            takes_audit = SEED in items[0].fixturenames
            cases = self._from_pool if SEED in params_of(items[0]) else self._from_params
            for id, pairs in cases(test, items).items():
                if kept := [(i, case) for i, case in pairs if i in selected and not is_skipped(i)]:
                    self.items[id] = kept[0][0]
                    yield Eval.model_construct(
                        id=id,
                        cases={case.seed.id: case for _, case in kept},
                        marked=bool(marker(items[0])),
                        takes_audit=takes_audit,
                        declared=declared if takes_audit else (),
                    )
                elif not selected.isdisjoint(item for item, _ in pairs):
                    raise GeodeError(
                        f"every selected case of {id} is skipped, so nothing would be gated. To "
                        'run the other tests alone, add -m "not geode".'
                    )

    def _from_pool(
        self, test: str, items: list[pytest.Function]
    ) -> dict[str, list[tuple[pytest.Function, Case]]]:
        """A test with parameters of its own is an eval for each set of them."""
        if error := self._collection.pools.error:
            raise error
        by_seed: dict[str, list[pytest.Function]] = defaultdict(list)
        for item in items:
            by_seed[params_of(item)[SEED].id].append(item)
        first, variants = next(iter(by_seed.items()))
        escaped = first.encode("unicode_escape").decode()
        labels = [item.callspec.id.removeprefix(escaped).lstrip("-") for item in variants]
        ids = [f"{test}[{label}]" if len(variants) > 1 else test for label in labels]
        evals: dict[str, list[tuple[pytest.Function, Case]]] = defaultdict(list)
        for same_seed in by_seed.values():
            seed = self._aimed_at_known_dims(params_of(same_seed[0])[SEED])
            if must_pass(same_seed[0]):
                seed = seed.model_copy(update={"must_pass": True})
            scored = tuple(name for scorer in self._scorers for name in scorer.dims(seed))
            for position, (id, item) in enumerate(zip(ids, same_seed, strict=True)):
                evals[id].append((item, Case(seed, test, position, scored=scored)))
        return evals

    def _from_params(
        self, test: str, items: list[pytest.Function]
    ) -> dict[str, list[tuple[pytest.Function, Case]]]:
        pairs, tables = [], case_tables(items[0])
        self._tables[test] = pickled_tables(tables)
        for position, item in enumerate(items):
            seed, is_plain = own_seed(item, tables)
            params = pickled(params_of(item)) if is_plain else None
            pairs.append((item, Case(seed, test, position, from_pool=False, params=params)))
        self._digests[test] = tuple(case.seed.digest for _, case in pairs)
        self._common[test] = tuple(sorted(common_values(case.seed for _, case in pairs)))
        return {test: pairs}

    def _aimed_at_known_dims(self, seed: Seed) -> Seed:
        """Such a seed loads, but a gate would pass without measuring what it is meant to expose."""
        try:
            for name in seed.target_dims:
                if name not in self._dims:
                    self._collection.project.dims.require(name)
        except GeodeError as error:
            raise GeodeError(f"the seed {seed.id} targets an {error}") from None
        return seed

    def _read_marker(self, item: pytest.Function) -> list[str]:
        """Check its arguments, take up its dims, and return their names."""
        if item.get_closest_marker("geode_gate"):
            raise GeodeError(f"{function_id(item)} cannot be both audit and gate. Write two tests.")
        given = mark.kwargs if (mark := marker(item)) else {}
        for key in given.keys() - _MARKER_KEYS:
            hint = did_you_mean(key, _MARKER_KEYS) or f" It takes {', '.join(_MARKER_KEYS)}."
            raise GeodeError(f"{function_id(item)}: the geode marker has no {key!r}.{hint}")
        if "seeds" in given and SEED not in item.fixturenames:
            raise GeodeError(f"{function_id(item)} must take `audit`, which holds its seed.")
        for dim in given.get("dims", ()):
            if not isinstance(dim, Dim) or self._dims.setdefault(dim.name, dim) != dim:
                raise GeodeError(
                    f"{function_id(item)}: dims takes a list of pytest_geode.Dim, and one name "
                    f"must mean one dim in all tests. See {dim!r}."
                )
        return [dim.name for dim in given.get("dims", ())]

    def _with_gates(self, evals: list[Eval]) -> Iterator[Eval]:
        gates: dict[str, dict[str, Gate]] = defaultdict(dict)
        for test in self._collection.gate_tests:
            mark: Any = test.get_closest_marker("geode_gate")
            given = [*mark.args, *(value for key, value in mark.kwargs.items() if key != "test")]
            gate, covered = _one_gate(test, given), self._covered(test, mark.kwargs.get("test"))
            for id in (each.id for each in evals if function_id(self.items[each.id]) in covered):
                several = len(covered) > 1 or id not in covered
                item = _copy(test, f"{test.name}[{_short(id, test.nodeid)}]") if several else test
                gates[id][self._add_gate_item(item)] = gate
        # Any one gate fails the run, so the default ones share their chance of a false alarm.
        default = Gate.no_regression()
        default = replace(default, power=1 - (1 - default.power) / len(evals))
        for each in evals:
            test, mark = self.items[each.id], marker(self.items[each.id])
            given = [*mark.args, *filter(None, [mark.kwargs.get("gate")])] if mark else []
            if given or not gates[each.id]:
                parent = test.getparent(pytest.Module) or test.session
                name = "test_gate" if len(evals) == 1 and not gates[each.id] else None
                made = DefaultGate.from_parent(parent, name=name or f"test_gate[{_short(each.id)}]")
                gate = _one_gate(test, given) if given else default
                gates[each.id][self._add_gate_item(made)] = gate
            yield each.model_copy(update={"gates": gates[each.id]})

    def _add_gate_item(self, item: pytest.Item) -> str:
        """Under one id, a verdict would hide another."""
        if self.gate_items.setdefault(item.nodeid, item) is not item:
            raise GeodeError(f"two gates would have the id {item.nodeid}. Rename one of the tests.")
        return item.nodeid

    def _covered(self, gate: pytest.Function, name: str | None) -> list[str]:
        """The functions that a gate test judges: the one named, those of its file, or else all."""
        functions = self._collection.functions
        if name is None:
            beside = [id for id, items in functions.items() if items[0].path == gate.path]
            return beside or list(functions)
        if named := [id for id in functions if f"::{id}".endswith(f"::{name}")]:
            return [id for id in named if functions[id][0].path == gate.path] or named
        raise GeodeError(
            f"{gate.nodeid} judges the test {name!r}, but the evals that were collected are "
            f"{some([_short(id) for id in functions])}. Check the name, or run the whole folder."
        )

    def _refuse_empty_selection(self) -> None:
        collection = self._collection
        if not collection.offered or (collection.others_selected and not collection.gate_selected):
            return
        if error := collection.pools.error:
            raise error
        if (
            collection.gate_selected
            and not self._config.option.keyword + self._config.option.markexpr
        ):
            raise GeodeError(
                f"{collection.gate_tests[0].nodeid} has no audits to judge. Run the whole file or "
                "folder, with a test in it that has the `geode` marker or takes `audit`."
            )
        items = (item for items in collection.functions.values() for item in items)
        names = {mark.name for item in items for mark in item.own_markers} - {
            "geode",
            "parametrize",
        }
        raise GeodeError(
            "the filter selects no seed, so the gate has nothing to judge. The seeds' markers "
            f"are: {some(sorted(names), 40) or 'none'}. To run only the other tests, add "
            '-m "not geode".'
        )


def project_scorers(config: pytest.Config) -> list[Scorer]:
    return [each for some in config.hook.pytest_geode_scorers(config=config) for each in some]


def target_factory(config: pytest.Config, settings: Settings) -> TargetFactory | None:
    if not isinstance(target := settings.models.target, PluginSettings):
        return None
    hook = config.hook.pytest_geode_make_target
    found: TargetFactory | None = hook(config=config, name=target.name, options=target.options)
    if found is None:
        raise GeodeError(
            f"no pytest_geode_make_target hook makes the target {target.name!r}. Install its "
            "plugin, or check `name` under [tool.geode.models.target]."
        )
    return found


def _places(test: pytest.Function) -> dict[str, tuple[str, int]]:
    fixtures = test._fixtureinfo.name2fixturedefs
    functions = {name: each[-1].func for name, each in fixtures.items() if name != "audit"}
    return {
        name: (code.co_filename, code.co_firstlineno)
        for name, each in (functions | {"": test.function}).items()
        if (code := getattr(inspect.unwrap(each), "__code__", None))
        and each.__module__ != "_pytest.python"  # which has a stand-in fixture for each parameter
    }


def _fingerprint(extension: object) -> str:
    if not isinstance(text := getattr(extension, "fingerprint", None), str):
        raise GeodeError(
            f"{type(extension).__name__}, which a pytest_geode hook returned, needs a "
            "`fingerprint`: text that you change whenever it could give other scores."
        )
    return text


def _one_gate(test: pytest.Item, given: Sequence[object]) -> Gate:
    if len(given) != 1 or not isinstance(given[0], Gate):
        raise GeodeError(
            f"{test.nodeid}: geode_gate takes one gate, as in "
            "@pytest.mark.geode_gate(Gate.no_regression()), and so does geode."
        )
    return given[0]


def _copy(test: pytest.Function, name: str) -> pytest.Function:
    return pytest.Function.from_parent(test.parent, name=name, callobj=test.obj)


def _short(eval_id: str, beside: str = "") -> str:
    """An eval's name, with its file unless that is the file of the test `beside`."""
    file, _, name = eval_id.partition("::")
    elsewhere = beside and not beside.startswith(f"{file}::")
    return f"{file}:" * bool(elsewhere) + name.replace("::", ".")


def is_skipped(item: pytest.Item) -> bool:
    """A condition that is written as a string is left to pytest, and gives an unscored audit."""
    marks = item.iter_markers("skipif")
    conditions = (each for mark in marks for each in (*mark.args, mark.kwargs.get("condition")))
    unconditional = item.get_closest_marker("skip")
    return bool(unconditional) or any(each and not isinstance(each, str) for each in conditions)
