"""Making a pytest item for each audit, from those that this checkout collected."""

import copy
import inspect
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import TestCase

import pytest

from pytest_geode._plugin.cases import (
    case_tables,
    common_values,
    own_seed,
    pickled_tables,
    unpickled,
)
from pytest_geode._plugin.collection import SEED, Collection, params_of
from pytest_geode._run.inputs import LOST_CASES, OWN_CASES
from pytest_geode._run.job import Case, Suite
from pytest_geode._run.messages import AuditRequest
from pytest_geode.errors import GeodeError


class Items:
    def __init__(self, collection: Collection, suite: Suite) -> None:
        self._collection, self._digests, self._pickles = collection, suite.digests, suite.tables
        self._common = suite.common_values
        self._tables = cache(self._share_tables)
        self._takes_candidates = cache(self._differs_case_by_case)
        self.seen: dict[str, str] = {}
        """OWN_CASES or LOST_CASES, for each test whose cases here are not the candidate's."""

    def make(self, request: AuditRequest) -> tuple[pytest.Function, pytest.Function]:
        """A new item, and the collected one that it is a copy of."""
        case = request.case
        if not (items := self._collection.functions.get(case.test)):
            raise GeodeError(f"{case.test} was not collected in the {request.arm}'s own process.")
        original, params = (
            self._from_pool(case, items) if case.from_pool else self._own(case, items)
        )
        more: dict[str, Any] = {"fixtureinfo": original._fixtureinfo}
        if params:
            more["callspec"] = replace(original.callspec, params=params)
        parent, function = original.parent, original.originalname
        if isinstance(original.instance, TestCase):
            item = type(original).from_parent(parent, name=original.name, **more)
        else:
            # The id differs for each audit, since plugins seed `random` by it.
            name = f"{function}[{case.seed.id}-r{request.replicate}-{request.arm}]"
            body = getattr(original.cls() if original.cls else original.module, function)
            item = type(original).from_parent(parent, name=name, callobj=body, **more)
            item.originalname = function
        marks = self._collection.pools.marks(case.seed) if case.from_pool else ()
        item.own_markers[:] = [*original.own_markers, *(each.mark for each in marks)]
        return item, original

    def _from_pool(
        self, case: Case, items: list[pytest.Function]
    ) -> tuple[pytest.Function, dict[str, object]]:
        first = params_of(items[0]).get(SEED)
        variants = (item for item in items if params_of(item).get(SEED) is first)
        original = next(item for position, item in enumerate(variants) if position == case.position)
        return original, params_of(original) | {SEED: case.seed}

    def _own(
        self, case: Case, items: list[pytest.Function]
    ) -> tuple[pytest.Function, dict[str, object]]:
        """The cases are the candidate's in both arms, so a dataset may be edited and may grow.

        A changed value that is common to several may be a prompt or a model, and so the change
        under test. Each arm then keeps its own.
        """
        original = items[case.position] if case.position < len(items) else items[0]
        is_same = own_seed(original, self._tables(case.test))[0].digest == case.seed.digest
        surplus = len(items) - len(self._digests[case.test])
        if (surplus > 0 or not is_same) and case.params and self._takes_candidates(case.test):
            return original if is_same else self._unmarked(items), unpickled(case.params)
        if is_same or not surplus:
            self.seen |= {} if is_same else {case.test: OWN_CASES}
            params = params_of(original)
            return original, copy.deepcopy(params) if case.params else params  # a test may alter it
        raise GeodeError(
            f"the champion's code gives {case.test} other cases than the candidate's, and they "
            "cannot be matched. List the files of cases as `shared` under [tool.geode]. If the "
            "agent's code chooses the cases, choose them in the test."
        )

    def _differs_case_by_case(self, test: str) -> bool:
        """Whether the candidate's cases serve here too.

        They do if it only removed cases. They do too if it edited some, but no value that several
        cases of this checkout hold is gone: such a value may be a setting of the agent.
        """
        digests, items = set(self._digests[test]), self._collection.functions[test]
        tables = case_tables(items[0])
        seeds = [own_seed(item, tables)[0] for item in items]
        lost = [seed for seed in seeds if seed.digest not in digests]
        is_edit = len(lost) < len(seeds) and common_values(lost).issubset(self._common[test])
        is_so = is_edit or digests <= {seed.digest for seed in seeds}
        if lost and (is_so or len(items) > len(self._digests[test])):
            self.seen[test] = LOST_CASES
        return is_so

    def _share_tables(self, test: str) -> dict[str, Any]:
        """The tables that the test looks into, once its module has been given the candidate's."""
        item = self._collection.functions[test][0]
        own, theirs = case_tables(item), self._pickles.get(test)
        if theirs and theirs != pickled_tables(own) and self._takes_candidates(test):
            tables = {name: unpickled(text) for name, text in theirs.items()}
            inspect.unwrap(item.function).__globals__.update(tables)
        return case_tables(item)

    def _unmarked(self, items: list[pytest.Function]) -> pytest.Function:
        """An item without another case's marks, such as a skip."""
        return next((item for item in items if not item.callspec.marks), items[0])
