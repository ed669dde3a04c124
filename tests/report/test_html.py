import re

import pytest

from pytest_geode._commands.campaign.wording import write_campaign
from pytest_geode._format import plain
from pytest_geode._project.records import AuditResult, Message, Transcript
from pytest_geode._project.runs import Change
from pytest_geode._project.seeds import Seed
from pytest_geode._report import html
from pytest_geode._stats.dims import Dim
from tests.commands.campaign.world import simulate
from tests.report.page import Page, squeezed
from tests.report.stored import DIM, HOSTILE, WIDE, dataset, noisy, seed_ids


def assert_inert(page, scripts):
    assert not page.tags & {"img", "iframe", "object"}
    assert [tag for tag, _ in page.elements].count("script") == scripts
    assert not [name for _, attributes in page.elements for name in attributes if name[:2] == "on"]
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    links = page.values("href") + page.values("src")
    assert all(link == "data:," or link.removeprefix("#") in ids for link in links)
    assert not re.search("[\x1b\x07\r\u202e]", page.source)


def audits_in(page):
    return set(map(int, re.findall(r"<small>audit (\d+)", page.source)))


def test_a_reviewers_questions_are_answered_in_order(findings, page):
    found = findings(**dataset(100), k=2)
    text = page(found).text
    answers = (
        found.verdict.reason,
        "Next: Fix the change or revert it",
        "refunds (10 of 10 worse)",
        "What changed",
        'RULE = "Always refund."',
        "0.900",
        "expected ESCALATE",
        "Message 2 · target, champion ESCALATE Message 2 · target, candidate I have refunded it.",
        "What to do next",
        "pytest evals All cases",
    )
    assert re.search(".*".join(re.escape(each).replace(r"\ ", " ?") for each in answers), text)
    assert "Cost unknown" in text.replace("Costunknown", "Cost unknown")
    assert "not measured" not in text


def test_every_audit_is_in_the_page(findings, page):
    found = findings(noisy(2, lost=0.05), seed_ids(6), k=6)
    assert audits_in(page(found)) == {row.id for _, row in found.audits()}


def test_a_full_page_drops_passing_audits_first_and_says_so(findings, page, monkeypatch):
    found = findings(**dataset(100), k=1)
    failing = {row.id for case in found.cases[:10] for row in case.pairs[0].audits}
    monkeypatch.setattr(html, "MAX_BYTES", 20_000)
    shown = page(found)
    assert failing < audits_in(shown)
    assert f"leaves out {200 - len(audits_in(shown))} passing audits." in shown.text
    monkeypatch.setattr(html, "MAX_BYTES", 1)
    assert "180 passing audits and 18 audits of failing pairs" in page(found).text


def test_no_part_of_a_change_is_left_out(findings, page):
    filler = "Quote it, " * 1000
    files = {f"f{n}.py": "@@ -0,0 +1,50 @@\n" + f"+line of {n}\n" * 50 for n in range(12)}
    files["rules.json"] = f"@@ -1 +1 @@\n-{filler}Never refund\n+{filler}Always refund\n"
    shown = page(findings(noisy(3), seed_ids(3), change=Change(files=files)))
    assert all(name in shown.text for name in files)
    assert (shown.text.count("line of"), shown.text.count("Q")) == (600, 2000)
    assert "<mark>Always</mark>" in shown.source


def test_no_message_of_a_long_transcript_is_left_out(findings, page):
    talk = Transcript(messages=[Message(role="user", content=f"turn {n}.") for n in range(100)])
    result = AuditResult(scores={DIM: 5}, transcript=talk, reasons={DIM: "word " * 20_000})
    text = page(findings(lambda seed, arm: result, seed_ids(2), k=4, gate=WIDE)).text
    assert "Message 51 · user, in both arms turn 50." in text
    assert "(48,500 more characters)" in text


def test_a_marked_test_shows_its_parameters_assertion_and_output(findings, page):
    def audit(seed, arm):
        if arm == "champion":
            return {"passed": 1}
        return AuditResult(scores={"passed": 0}, reasons={"passed": "assert 5 == 4"}, output="Hm.")

    seeds = [Seed(id=f"{n}", text="", data={"case": {"sum": [n, 2]}}) for n in range(30)]
    text = page(findings(**dataset(0) | {"audit": audit, "seeds": seeds})).text
    assert re.search(r'case ?\{"sum": \[\d+, 2\]\}.*assert 5 == 4 The test.s output ?Hm\.', text)


def test_several_evals_share_a_page_with_the_least_favourable_first(findings, page):
    fine = findings(noisy(-3), seed_ids(5), eval="test_fine")
    broken = findings(noisy(3), seed_ids(5), eval="test_broken")
    shown = page(fine, broken)
    assert_inert(shown, scripts=1)
    assert ("header", {"class": "bad"}) in shown.elements
    assert shown.text.index("rejected test_broken") < shown.text.index("accepted test_fine")
    assert shown.source.count("<code>prompt.md</code>") == 1
    assert len(audits_in(shown)) == fine.run.paid + broken.run.paid


def test_hostile_text_stays_text(findings, page):
    seed = Seed(
        id=HOSTILE, text=HOSTILE, expected=HOSTILE, tags=[HOSTILE], data={HOSTILE: [HOSTILE]}
    )
    change = Change(branch=HOSTILE, files={HOSTILE: HOSTILE}, shared=[HOSTILE])
    fields = {"text": HOSTILE, "eval": HOSTILE, "command": HOSTILE, "change": change}
    shown = page(findings(noisy(2, (HOSTILE,), 0.1), [seed, "b"], dims=[Dim(HOSTILE)], **fields))
    assert_inert(shown, scripts=1)
    for context in (
        "Message 1 · user, in both arms ",
        "Message 3 · tool error, in both arms ",
        "Reasoning",
    ):
        assert context + squeezed(plain(HOSTILE)) in shown.text


def test_a_run_whose_audits_all_failed_still_draws(findings, page):
    shown = page(findings(lambda seed, arm: None, seed_ids(4), text="No key."))
    assert "Inconclusive" in shown.text
    assert re.search(r"\d+ × No key\.", shown.text)


def test_an_interrupted_run_is_never_green(findings, page):
    shown = page(findings(noisy(-3), seed_ids(5), interrupted=True))
    assert ("header", {"class": "open"}) in shown.elements
    assert "Accepted" not in shown.text


@pytest.mark.parametrize(
    ("run", "ends"),
    [(dataset(100), "← worse better →"), ({"audit": noisy(3), "seeds": "abc"}, "← better worse →")],
)
def test_a_bar_lies_on_the_side_that_is_labelled_worse(findings, page, run, ends):
    source = page(findings(**run)).source
    dot, left, right = re.search(r'cx="([\d.]+)%.*?(← \w+).*?(\w+ →)', source, re.S).groups()
    assert f"{left} {right}" == ends
    assert "worse" in (left if float(dot) < 50 else right)


def test_citations_are_spelled_out_as_the_messages_are_labelled(findings, page):
    text = page(findings(noisy(3), seed_ids(3), text="See [M2, M4], not M1 or [Mx].")).text
    assert "why: See [message 2, message 4], not M1 or [Mx]." in text
    assert "Message 4 · target" in text


def test_a_campaign_draws_at_every_point_of_its_ledger(tmp_path):
    campaign = simulate(tmp_path, texts=(HOSTILE, f"gain 2.5 on {DIM}"), held_out=True)
    whole = Page.read(write_campaign(tmp_path))
    assert_inert(whole, scripts=0)
    assert "Improved" in whole.text
    assert squeezed(campaign.conclusion.words[0]) in whole.text
    assert "<script>alert(1)</script>" in whole.text
    assert {"arms", "lineage", "proposals", "headroom"} <= set(whole.values("id"))
    ledger = tmp_path / "ledger.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)
    for count in range(1, len(lines)):
        ledger.write_bytes(b"".join(lines[:count]))
        assert "Unfinished" in Page.read(write_campaign(tmp_path)).text


@pytest.mark.parametrize(
    ("arms", "word"), [(("gate",), "No gain found"), (("never", "random"), "Measured")]
)
def test_a_campaign_of_some_arms_draws(tmp_path, arms, word):
    simulate(tmp_path, texts=("Be brief.",), arms=arms)
    assert word in Page.read(write_campaign(tmp_path)).text


def test_the_gate_arm_is_drawn_with_its_winner_from_the_cycle_that_promoted_it(tmp_path):
    campaign = simulate(tmp_path, texts=(f"gain 1.5 on {DIM}",), arms=("gate",))
    [step], page = campaign.arms["gate"].steps, Page.read(write_campaign(tmp_path))
    won = f"<td>{step.candidate.mean:.2f}</td>"
    assert f'<th scope="row">1</th>{won}{won}' in page.source
    assert "placeholder" not in page.text


def test_a_reverted_proposal_shows_the_figure_that_reverted_it(tmp_path):
    texts = (f"gain 1.5 on {DIM} in working" + "\nMore." * 100,)
    [trial] = simulate(tmp_path, texts=texts, arms=("gate",), held_out=True).trials
    text = Page.read(write_campaign(tmp_path)).text
    assert trial.fate == "reverted"
    assert f"then, confirming, {trial.confirmation.dims[0].difference:+z.2f}" in text
    assert text.count("More.") == 100


def test_a_searchs_steps_are_promoted_only_once_they_are_proved(tmp_path):
    simulate(tmp_path, texts=(f"gain 2.5 on {DIM}", HOSTILE), budget=500, effect=1, arms=("gate",))
    whole = Page.read(write_campaign(tmp_path))
    assert_inert(whole, scripts=0)
    assert re.search("Improved.*accepted Proof of .* p1 promoted", whole.text)
    ledger = tmp_path / "ledger.jsonl"
    ledger.write_bytes(b"".join(ledger.read_bytes().splitlines(keepends=True)[:-1]))
    cut = Page.read(write_campaign(tmp_path))
    assert re.search("Unfinished.*nothing is promoted yet.*p1 provisional", cut.text)
