"""Several candidates against one champion."""

import random
from itertools import islice

import pytest

from pytest_geode import Gate, GeodeError
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.race import Race
from tests.stats.audits import GUARD, TARGET, counted, drive, noisy, pool

LEVELS = {"champion": 6, "best": 2, "good": 4, "same": 6, "bad": 9}


def audit(seed, arm):
    return {GUARD: LEVELS[arm]}


@pytest.mark.parametrize("gate", [Gate.improvement(GUARD), Gate.no_regression()])
def test_the_best_accepted_candidate_wins_on_shared_champion_audits(gate):
    paid = counted(audit)
    selection = gate.select(paid, pool(5), candidates=["bad", "same", "good", "best"])
    assert selection.winner == selection.verdicts["best"].candidate == "best"
    assert list(selection.verdicts)[::3] == ["best", "bad"]
    champion = sum(count for (_, arm), count in paid.calls.items() if arm == "champion")
    assert champion == max(verdict.champion_audits for verdict in selection.verdicts.values())


def test_there_is_no_winner_among_losers_and_a_loser_is_dropped_early():
    selection = Gate.improvement(GUARD).select(audit, pool(5), candidates=["same", "bad"])
    same, bad = selection.verdicts.values()
    assert (selection.winner, bool(selection)) == (None, False)
    assert (same.outcome, bad.outcome, bad.audits < same.audits) == ("rejected", "rejected", True)


def test_every_candidate_meets_must_pass_seeds_that_are_given_as_an_iterator():
    seeds = pool(100)

    def breaks_one(seed, arm):
        return {TARGET: 5 if arm == "champion" else 10 if seed == seeds[0] else 1}

    gate = Gate.improvement(TARGET)
    selection = gate.select(breaks_one, seeds, ["a", "b"], must_pass=iter(seeds[:1]))
    assert [each.broken_seeds for each in selection.verdicts.values()] == [(seeds[0],)] * 2


def test_alpha_holds_for_the_whole_race():
    rng, gate = random.Random(0), Gate.improvement("passed", effect=0.4, alpha=0.2)

    def coin(seed, arm):
        return {"passed": rng.random() < 0.5}

    assert sum(bool(gate.select(coin, pool(5), list("abcdef"))) for _ in range(100)) <= 25


@pytest.mark.parametrize("luck", range(4))
def test_running_ahead_changes_nothing_and_the_budget_is_for_all(luck):
    gate, scores = Gate.improvement(TARGET, max_audits=150 + 100 * luck), noisy(luck, shift=-0.6)
    plain, busy = (Race(gate, pool(6), list("abc"), dims=Dims()) for _ in range(2))
    while busy.verdict is None:
        assert busy.standing("running").outcome == "inconclusive"
        assert busy.likely_audits() > 0
        for key in reversed(busy.wanted() + list(islice(busy.ahead(), 15))):
            busy.tell(key, scores(key))
    assert (busy.selection, busy.used) == (drive(plain, scores).selection, plain.used)
    assert len(set(busy.used)) == len(busy.used) <= gate.max_audits


@pytest.mark.parametrize("candidates", [[], ["champion"], ["a", "a"], "ab"])
def test_bad_candidates(candidates):
    with pytest.raises(GeodeError, match="candidate"):
        Gate.no_regression().select(audit, pool(3), candidates)
