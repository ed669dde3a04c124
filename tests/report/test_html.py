import re

import pytest

from pytest_geode._commands.campaign.html_report import write_campaign
from pytest_geode._format import plain
from pytest_geode._report import grids
from pytest_geode._report.charts import Axis
from pytest_geode._report.html import diff_lines
from pytest_geode._stats.dims import Dim
from tests.commands.campaign.world import simulate
from tests.report.page import Page, squeezed
from tests.report.stored import DIM, HOSTILE, noisy, seed_ids


def assert_inert(page):
    assert not page.tags & {"script", "img", "iframe", "object", "form"}
    links = page.values("href") + page.values("xlink:href") + page.values("src")
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    assert all(link == "data:," or link.removeprefix("#") in ids for link in links)
    assert not re.search("[\x1b\x07\r\u202e]", page.source)


def test_the_verdict_comes_first_and_every_section_follows(findings, page):
    found = findings(noisy(2, lost=0.05), seed_ids(6), k=6)
    shown, [dim] = page(found), found.verdict.dims
    assert shown.text.lower().index(f"rejected {found.verdict.reason}".lower()) < 100
    sections = [attrs["id"] for tag, attrs in shown.elements if tag == "section"]
    assert sections == ["dims", "evidence", "seeds", "diff", "transcripts", "unscored", "cost"]
    assert f"{dim.champion:.2f} → {dim.candidate:.2f} +{dim.difference:.2f}" in shown.text
    assert len(shown.values("title")) == 72
    assert f"pytest-geode show {found.worst.candidate}" in shown.text


def test_hostile_text_stays_text(findings, page):
    dims = [Dim(HOSTILE)]
    shown = page(findings(noisy(2, (HOSTILE,), 0.1), [HOSTILE, "b"], text=HOSTILE, dims=dims))
    assert_inert(shown)
    for context in ("M1 · user ", "M3 · tool error ", "M4 · target ", "Reasoning"):
        assert context + squeezed(plain(HOSTILE)) in shown.text


def test_a_run_whose_audits_all_failed_still_draws(findings, page):
    shown = page(findings(lambda seed, arm: None, seed_ids(4), text="No key."))
    assert "Inconclusive" in shown.text
    assert re.search(r"\d+ × No key\.", shown.text)


def test_an_interrupted_run_is_never_green(findings, page):
    shown = page(findings(noisy(-3), seed_ids(5), interrupted=True))
    assert ("header", {"class": "open"}) in shown.elements
    assert "Accepted" not in shown.text


def test_a_large_run_keeps_the_seeds_that_moved_most(findings, page, monkeypatch):
    monkeypatch.setattr(grids, "MAX_CELLS", 8)

    def audit(seed, arm):
        score = 5 + (arm == "candidate") * {"seed-7": 4, "seed-9": -3}.get(seed, 0)
        return {DIM: score, "overrefusal": 2}

    found = findings(audit, seed_ids(20), k=2)
    [grid], more = grids.grids(found)
    assert ([row.seed for row in grid.rows], more) == (["seed-7", "seed-9"], 1)
    assert "72 more audits did not fit" in page(found).text


def test_long_text_is_cut_and_says_so(findings, page):
    shown = page(findings(noisy(3), seed_ids(5), text="word " * 2_000))
    assert "(7,000 more characters)" in shown.text


@pytest.mark.parametrize(("better", "sign"), [("lower", 1), ("higher", -1)])
def test_worse_is_to_the_right_whatever_the_direction(better, sign):
    axis = Axis.centred([sign * 0.1, sign * 0.3, sign * float("inf"), None], better)
    assert axis.at(0) == 50 < axis.at(sign * 0.1) < axis.at(sign * 0.3) < axis.at(sign * 1e9) == 100


def test_a_diff_names_each_file_once():
    diff = "--- /dev/null\n+++ b/new.md\n@@ -0,0 +1 @@\n+++ x\n--- a/old.md\n+++ /dev/null\n@@ -1 +0,0 @@\n-y\n"  # noqa: E501
    assert [line for line in diff_lines(diff) if line[0] != "hunk"] == [
        ("file", "new.md (new)"),
        ("add", "+++ x"),
        ("file", "old.md (deleted)"),
        ("cut", "-y"),
    ]


def test_a_campaign_draws_at_every_point_of_its_ledger(tmp_path):
    campaign = simulate(tmp_path, texts=(HOSTILE, f"gain 1.5 on {DIM}"), held_out=True)
    whole = Page.read(write_campaign(tmp_path))
    assert_inert(whole)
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
