"""Reused audits of the champion are rechecked before an acceptance rests on them."""

import shutil
from itertools import cycle

import pytest

from tests.plugin.test_shared_calls import SEED
from tests.sample_project import DIM, said

# The provider's state is no input of the agent's, so it is kept where no read is seen.
PROVIDER = 'score += 3 * os.path.exists("calls.log.degraded")'
DROPPED = "no longer reused"


def push(project, score, *args, degraded=False):
    """Gate a new candidate, against a champion that scores 3 while the provider is well."""
    project.write("evals/scaffold/prompt.md", score)
    flag = project.write("calls.log.degraded", "")
    if not degraded:
        flag.unlink()
    return project.run(*args)


def start(project, before="", *, degraded=True):
    project.scaffolds(champion=3, candidate=3)
    project.evals(f"{PROVIDER}\n{before}")
    assert push(project, "3 first", degraded=degraded).ret == 0


def champion_calls(project):
    return sum(call.endswith("champion") for call in project.calls)


def test_audits_of_a_degraded_provider_hide_no_regression(project, tmp_path):
    start(project)
    shutil.copytree(project.path / ".geode", tmp_path / "store")
    verdicts = []
    for options in (["-n0"], ["-n2", "--geode-concurrency=16"]):
        shutil.rmtree(project.path / ".geode")
        shutil.copytree(tmp_path / "store", project.path / ".geode")
        result = push(project, "5.5 worse", *options)
        assert (result.ret, project.verdict.outcome) == (1, "rejected")
        assert DROPPED in said(result)
        assert project.last_run.paid == len(project.calls)
        verdicts.append(project.verdict)
    project.run()
    assert (project.calls, [project.verdict] * 2) == ([], verdicts)

    result = push(project, "3 harmless")
    assert (result.ret, DROPPED in said(result)) == (0, False)
    assert "came from the last 24 hours" in said(result)
    assert project.verdict.dims[0].champion == pytest.approx(3, abs=0.5)

    assert push(project, "3 first").ret == 0
    assert project.calls == []


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_sound_audits_cost_a_small_sample_that_enters_no_mean(project, workers):
    start(project, degraded=False)
    first = project.last_run
    result = push(project, "3 second", workers)
    second = project.last_run
    assert (result.ret, DROPPED in said(result)) == (0, False)
    assert "rechecked by" in said(result)
    assert 0 < champion_calls(project) <= 20
    assert list(second.arms) == ["champion", "candidate"]
    assert second.arms["champion"].audits == first.arms["champion"].audits
    project.run()
    assert (project.calls, project.last_run.verdicts) == ([], second.verdicts)


def test_a_cap_in_the_recheck_gives_no_acceptance(project):
    cost = f'audit.record({{"{DIM}": score}}, cost=float(audit.arm == "champion"))'
    project.scaffolds(champion=3, candidate=3)
    project.evals(PROVIDER, record=cost)
    assert push(project, "3 first", "--geode-max-cost=1000", degraded=True).ret == 0
    result = push(project, "4 worse", "--geode-max-cost=2.5")
    assert result.ret != 0
    assert champion_calls(project) == 2
    assert project.verdict.outcome == "inconclusive"
    assert "not yet rechecked" in project.verdict.reason


def test_an_interrupt_in_the_recheck_gives_no_acceptance(project):
    stop = (
        'if audit.arm == "champion" and os.path.exists("calls.log.stop"): raise KeyboardInterrupt'
    )
    start(project, stop)
    flag = project.write("calls.log.stop", "")
    assert push(project, "5.5 worse").ret != 0
    assert project.verdict.outcome == "inconclusive"
    assert "not yet rechecked" in project.verdict.reason
    flag.unlink()
    project.run()
    assert project.verdict.outcome == "rejected"


def test_a_sample_that_goes_unscored_bears_nothing_out(project):
    start(project, 'assert audit.arm != "champion" or not os.path.exists("calls.log.down")')
    flag = project.write("calls.log.down", "")
    result = push(project, "5.5 worse")
    assert (result.ret != 0, DROPPED in said(result)) == (True, False)
    assert project.verdict.outcome == "inconclusive"
    assert "AssertionError" in project.verdict.reason
    flag.unlink()
    project.run()
    assert project.verdict.outcome == "rejected"


def test_an_outage_in_the_recheck_loses_no_paid_audit(project):
    down = 'audit.arm == "champion" and os.path.exists("calls.log.down")'
    start(project, f'if {down}: raise AuditError("503", kind="outage")', degraded=False)
    flag = project.write("calls.log.down", "")
    assert push(project, "3 second").ret != 0
    flag.unlink()
    result = project.run()
    assert (result.ret, DROPPED in said(result)) == (0, False)
    assert champion_calls(project) == len(project.calls) > 0


def test_calls_that_were_shared_with_dropped_audits_are_made_again(project, standin):
    replies = cycle(["It costs $1.00.", "It costs $8.49."])
    standin.validate, standin.respond = False, lambda seen: next(replies)
    project.settings(standin.toml("target"))
    project.write("evals/test_scaffold.py", "def test_audit(audit):\n    audit.run()\n")
    project.write("evals/scaffold/prompt.md", "5 old")
    seed = SEED.replace("no_refusal", "{{check: required_value, kind: money, value: $8.49}}")
    for number in range(6):
        tool = "find_invoice" if number else "find_order"
        project.write(f"seeds/s{number}.md", seed.format(number=number, tool=tool))
    for text in ("Find an order.", "Find one order."):
        project.write("evals/scaffold/tools/find_order.md", text)
        result = project.run("--geode-k=3", "--geode-margin=5")
        replies = cycle(["It costs $8.49."])
    assert DROPPED in said(result)
    assert result.ret == 0
    assert {dim.difference for dim in project.verdict.dims if dim.margin} == {0}
