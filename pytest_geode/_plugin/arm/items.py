"""Making a pytest item for each audit, from those that this checkout collected."""

import copy
import inspect
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import TestCase

import pytest

from pytest_geode._plugin.cases import case_tables, own_seed, pickled_tables, unpickled
from pytest_geode._plugin.collection import SEED, Collection, params_of
from pytest_geode._run.job import Case, Suite
from pytest_geode._run.messages import AuditRequest
from pytest_geode.errors import GeodeError


class Items:
    def __init__(self, collection: Collection, suite: Suite) -> None:
        self._collection, self._digests, self._pickles = collection, suite.digests, suite.tables
        self._tables = cache(self._share_tables)
        self._has_case_in_common = cache(self._overlaps)
        self.with_own_cases: set[str] = set()
        """The tests that have run here on other cases than the candidate's."""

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

        If no case at all is the same, what changed is common to them, such as a prompt that the
        agent's code puts in each. That is the change under test, so each arm keeps its own.
        """
        original = items[case.position] if case.position < len(items) else items[0]
        is_same = own_seed(original, self._tables(case.test))[0].digest == case.seed.digest
        if not is_same and case.params and self._has_case_in_common(case.test):
            return self._unmarked(items), unpickled(case.params)
        if is_same or len(items) == len(self._digests[case.test]):
            self.with_own_cases.update([] if is_same else [case.test])
            params = params_of(original)
            return original, copy.deepcopy(params) if case.params else params  # a test may alter it
        raise GeodeError(
            f"the champion's code gives {case.test} other cases than the candidate's, and they "
            "cannot be matched. Put the files of cases in a folder for both arms to share, "
            'and name it under [tool.geode], as in evals = "golden".'
        )

    def _overlaps(self, test: str) -> bool:
        digests, items = set(self._digests[test]), self._collection.functions[test]
        tables = case_tables(items[0])
        return any(own_seed(item, tables)[0].digest in digests for item in items)

    def _share_tables(self, test: str) -> dict[str, Any]:
        """The tables that the test looks into, once its module has been given the candidate's."""
        item = self._collection.functions[test][0]
        own, theirs = case_tables(item), self._pickles.get(test)
        if theirs and theirs != pickled_tables(own) and self._has_case_in_common(test):
            tables = {name: unpickled(text) for name, text in theirs.items()}
            inspect.unwrap(item.function).__globals__.update(tables)
        return case_tables(item)

    def _unmarked(self, items: list[pytest.Function]) -> pytest.Function:
        """An item without another case's marks, such as a skip."""
        return next((item for item in items if not item.callspec.marks), items[0])
