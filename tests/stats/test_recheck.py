"""The recheck of reused audits. `python -m benchmarks.reuse` measures its rates closely."""

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reuse import hidden
from pytest_geode import Gate
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.recheck import Recheck
from pytest_geode._stats.verdict import AuditKey
from tests.stats.audits import pool, steady

SCORES = {"passed": 1, "tokens": 100}
PASSES = Gate.no_regression().run(steady(SCORES, SCORES), pool(5))
TOKENS = Gate.no_regression(margin={"tokens": "10%"}).run(steady(SCORES, SCORES), pool(5))


def recheck(stored, verdict=PASSES):
    keys = (AuditKey("", str(number), "champion", 1) for number in range(len(stored)))
    return Recheck(verdict, Dims(), zip(keys, stored, strict=True))


def finish(check, audit, at_once=1):
    """Whether the doubt stays, and how many audits that took."""
    fresh = {}
    while check.doubted(fresh) and (wanted := check.wanted(fresh)):
        fresh |= {key: audit(int(key.seed)) for key in wanted[-at_once:]}
    return bool(check.doubted(fresh)), len(fresh)


def test_audits_with_the_best_score_can_hide_nothing():
    assert finish(recheck([SCORES] * 100), None) == (False, 0)


def test_the_sample_is_small_and_spans_the_reused_audits():
    late_outage = [SCORES] * 150 + [{"passed": 0}] * 50
    assert finish(recheck(late_outage), lambda _: SCORES) == (True, 20)
    assert finish(recheck([{"passed": 0}] * 16), lambda _: SCORES) == (True, 8)


def test_only_a_gain_of_half_the_margin_on_a_guard_counts():
    for verdict, tokens, doubted in ((TOKENS, 90, True), (TOKENS, 99, False), (PASSES, 9, False)):
        fresh = [SCORES | {"tokens": tokens}] * 50
        assert finish(recheck([SCORES] * 50, verdict), fresh.__getitem__)[0] == doubted


@given(st.lists(st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 0.5, 1, None]))))
def test_the_finding_is_the_same_at_any_concurrency(pairs):
    check = recheck([{"passed": old} for old, _ in pairs])
    fresh = [None if new is None else {"passed": new} for _, new in pairs]
    assert finish(check, fresh.__getitem__)[0] == finish(check, fresh.__getitem__, 20)[0]


def test_a_deep_outage_hides_no_regression():
    assert sum(push.accepted for push in hidden([1.0], 0.4, 10, recheck=False)) >= 3
    assert not any(push.accepted for push in hidden([1.0], 0.4, 10))


def test_false_alarms_are_few():
    assert sum(push.dropped for push in hidden([0.1, 0.9, 1, 1, 1], 0, 30)) <= 3
