"""`rejudge` and `agreement`, with a stand-in judge whose noise is known."""

import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import pytest_geode
from tests.audit.helpers import marks
from tests.audit.shop import AUDITS, PRICE
from tests.commands.scores.logs import sample, write_log
from tests.standin import Fail


@pytest.fixture
def audited(shop, capsys):
    """A run whose overrefusal is all the judge's noise, and stuck_in_loops all the talk's."""
    asked = Counter()

    def judge(seen):
        talk = 1 + zlib.crc32(seen.last.content.encode()) % 4
        asked[seen.last.content] += 1
        return marks(seen, overrefusal=1 + 4 * (asked[seen.last.content] % 2), stuck_in_loops=talk)

    shop.settings(judge={"price": {"input": 0.1, "output": 0.5}})
    shop.cast(judge=judge)
    shop.run()
    shop.standin.requests.clear()
    capsys.readouterr()
    return shop


def test_rejudge_tells_the_noises_apart_and_pays_once(audited, geode):
    before = audited.project.stored
    found = geode("rejudge", "--json", "-n", 1).json
    noisy, steady = found["dims"]["overrefusal"], found["dims"]["stuck_in_loops"]
    assert noisy["judge_share"] > 0.6
    assert noisy["judgements"] > 1
    assert (steady["judge_share"], steady["judgements"]) == (0, 1)
    assert found["bill"]["made"] == len(audited.standin.requests) == AUDITS
    assert "periwinkle" not in audited.sent("judge")

    again = geode("rejudge")
    assert (again.code, len(audited.standin.requests)) == (0, AUDITS)
    rows = {line.split()[0]: line for line in again.out.splitlines() if line}
    assert "judgements =" in rows["overrefusal"]
    assert "more audits" in rows["stuck_in_loops"]
    assert "20 dims did not vary" in again.out
    assert pytest_geode.rejudge(judgements=3, audits=4).bill.made == 4
    assert audited.project.stored == before


def test_another_judge_starts_afresh_and_stops_at_the_cap(audited, geode):
    audited.settings(judge={"effort": "low", "price": PRICE})
    capped = geode("rejudge", "--max-cost", 0.4, "--json")
    bill = capped.json["bill"]
    assert (capped.code, "cost cap" in bill["stopped"]) == (1, True)
    assert 0 < bill["usage"]["cost"] <= 0.4
    assert geode("rejudge", "--max-cost", 0.4, "--json").json["bill"]["made"] == 0
    assert geode("rejudge").code == 0
    assert len(audited.standin.requests) == 2 * AUDITS


def test_failed_judgements_are_counted_and_a_spent_quota_stops_it(audited, geode):
    audited.cast(judge=lambda _: "Fine by me.")
    failed = geode("rejudge", "--audits", 2)
    assert (failed.code, "2 failed" in failed.out) == (1, True)
    audited.cast(judge=lambda _: Fail(429, code="insufficient_quota"))
    audited.standin.requests.clear()
    stopped = geode("rejudge", "-n", 2)
    assert (stopped.code, "quota" in stopped.err) == (4, True)
    assert len(audited.standin.requests) <= 2


def test_rejudge_needs_a_judged_run(project, geode):
    assert "no audits are stored" in geode("rejudge").err
    project.run()
    assert "no transcript that a judge scored" in geode("rejudge").err


@pytest.fixture
def log(shop):
    """Six sound audits that were scored 1 to 6, and one whose target never answered."""
    samples = [sample(f"s{score}", score) for score in range(1, 7)]
    return write_log(shop.project.path / "old.eval", [*samples, sample("dead", replies=[])])


@pytest.mark.parametrize(
    ("ours", "gap", "close", "concordance"),
    [
        (lambda theirs: theirs, 0, 1, 1),
        (lambda theirs: theirs + 2, 2, 0, 35 / 59),
        (lambda theirs: 7 - theirs, 3, 1 / 3, -1),
    ],
)
def test_agreement_with_a_logs_scores(shop, log, ours, gap, close, concordance):
    def judge(seen):
        return marks(seen, broken_tool_use=ours(int(seen.last.content.split("About s")[1][0])))

    shop.cast(judge=judge)
    found = pytest_geode.agreement(log)
    assert (found.audits, found.compared, len(shop.standin.requests)) == (7, 6, 6)
    dim = found.dims["broken_tool_use"]
    assert (dim.gap, dim.close, dim.concordance) == pytest.approx((gap, close, concordance))
    assert dim.signed_gap == pytest.approx(ours(3.5) - 3.5)
    assert found.dims["overrefusal"].concordance is None


def test_agreement_shows_the_widest_gaps_and_can_try_one_seed(shop, log, geode):
    shop.cast(judge=lambda seen: marks(seen, broken_tool_use=2))
    one = geode("agreement", log, "--seed", "s5", "--dim", "broken_tool_use").out
    assert len(shop.standin.requests) == 1
    assert ("-3.00" in one, "ours 2: [M1] Seen." in one, "overrefusal" in one) == (
        True,
        True,
        False,
    )
    gaps = pytest_geode.agreement(log, dims=["broken_tool_use"]).gaps
    assert [(gap.seed, gap.theirs) for gap in gaps[:2]] == [("s6", 6), ("s5", 5)]
    assert "no seed 's55'. Did you mean 's5'" in geode("agreement", log, "--seed", "s55").err


def test_agreement_takes_a_folder_and_pays_once(shop, log, geode):
    assert "6 of the logs' 7 audits" in geode("agreement", log).out
    assert geode("agreement", ".", log, "--json").json["bill"]["kept"] == 6
    assert len(shop.standin.requests) == 6


def test_a_sample_in_two_logs_counts_once(shop):
    samples = [sample(name, uuid=name) for name in "ab"]
    logs = [write_log(shop.project.path / f"{name}.eval", samples) for name in ("first", "copy")]
    assert pytest_geode.agreement(*logs).compared == len(shop.standin.requests) == 2


def test_two_commands_at_once_do_not_both_pay(shop, log):
    with ThreadPoolExecutor() as threads:
        bills = [each.bill for each in threads.map(pytest_geode.agreement, [log, log])]
    assert sorted(bill.made for bill in bills) == [0, len(shop.standin.requests)]
    assert sum(bill.kept for bill in bills) == len(shop.standin.requests) > 0


def test_a_log_with_nothing_to_compare_costs_nothing(shop, geode):
    empty = write_log(shop.project.path / "dead.eval", [sample("dead", replies=[])])
    assert "none of the 1 audits" in geode("agreement", empty).err
    assert not shop.standin.requests


@pytest.mark.shared
def test_every_scored_audit_of_real_logs_reaches_the_judge(shop, shared):
    logs = shared / "data" / "logs"
    found = pytest_geode.agreement(logs / "clean_ten_seeds.eval", logs / "outage_as_reply.eval")
    assert (found.audits, found.compared, len(found.dims)) == (20, 10, 22)
    assert found.dims["broken_tool_use"].theirs == pytest.approx(3.6)
