import pytest

from pytest_geode._commands.campaign.wording import write_campaign
from pytest_geode._report.html import write_run
from tests.commands.campaign.world import simulate
from tests.report.browser import check, chromium, opened
from tests.report.stored import DIM, HOSTILE, WIDE, dataset, noisy, seed_ids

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


def test_the_keyboard_reaches_and_opens_every_panel(browser, findings, tmp_path):
    found = findings(noisy(2, (DIM, "admirable"), lost=0.1), seed_ids(3), k=3, gate=WIDE)
    with opened(browser, write_run([found], tmp_path / "report.html")) as page:
        shut = page.locator("details:not([open])")
        assert shut.count() > 10
        for _ in range(120):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.matches('details:not([open]) > summary')"):
                page.keyboard.press("Enter")
        assert shut.count() == 0


def test_on_a_phone_cases_are_filtered_and_opened_by_touch(browser, findings, tmp_path):
    path = write_run([findings(**dataset(100), k=1)], tmp_path / "report.html")
    with opened(browser, path, width=360, has_touch=True) as page:
        cases = page.locator("#cases .case:not([hidden])")
        page.get_by_label("Result").select_option("passing")
        assert cases.count() == 90
        page.get_by_role("link", name="refunds").tap()
        assert cases.count() == 10
        page.get_by_label("Search").fill("ORDER 70?")
        cases.locator("> summary").tap()
        old, new = (reply.bounding_box() for reply in cases.locator(".assistant").all())
        assert 0 < new["y"] - old["y"] - old["height"] < 20


def test_without_its_script_the_page_still_opens_every_case(browser, findings, tmp_path):
    path = write_run([findings(**dataset(100), k=2)], tmp_path / "report.html")
    with opened(browser, path, java_script_enabled=False) as page:
        assert not page.locator("form").is_visible()
        page.locator("#cases .case > summary").first.click()
        assert page.locator("#cases").get_by_text("I have refunded it.").first.is_visible()
