import pytest

from pytest_geode._commands.campaign.html_report import write_campaign
from pytest_geode._report.html import write_run
from tests.commands.campaign.world import simulate
from tests.report.browser import check, chromium, opened
from tests.report.stored import DIM, HOSTILE, noisy, seed_ids

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def hostile(findings, tmp_path):
    seeds = [*seed_ids(4), HOSTILE, "w" * 200]
    found = findings(noisy(2, (DIM, "admirable"), lost=0.05), seeds, text=HOSTILE + "w" * 300)
    return write_run([found], tmp_path / "report.html")


def test_a_runs_report_opens_cleanly_in_every_view(browser, hostile):
    check(browser, hostile)


def test_a_campaigns_report_opens_cleanly_in_every_view(browser, tmp_path):
    simulate(tmp_path, texts=(HOSTILE, f"gain 1 on {DIM}"))
    check(browser, write_campaign(tmp_path))


def test_the_check_notices_a_request(browser, tmp_path):
    (tmp_path / "page.html").write_text('<img src="missing.png">')
    with (
        pytest.raises(AssertionError, match=r"missing\.png"),
        opened(browser, tmp_path / "page.html"),
    ):
        pass


def test_the_keyboard_reaches_and_opens_every_panel(browser, hostile):
    with opened(browser, hostile) as page:
        shut = page.locator("details:not([open])")
        assert shut.count() > 10
        for _ in range(150):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.matches('details:not([open]) > summary')"):
                page.keyboard.press("Enter")
        assert shut.count() == 0
