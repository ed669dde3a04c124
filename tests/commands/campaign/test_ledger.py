import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_geode import GeodeError
from pytest_geode._commands.campaign.ledger import FILE, CampaignFolder, append, read_campaign
from pytest_geode._commands.campaign.ledger_events import Asking, Spending, Stopped, Unanswered
from pytest_geode._commands.campaign.wording import summary, write_campaign
from tests.commands.campaign.world import GEN0, simulate


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("campaign")
    simulate(out, effect=1)
    return (out / FILE).read_bytes()


@settings(max_examples=15)
@given(share=st.floats(0.05, 1))
def test_a_ledger_torn_anywhere_reads_and_takes_the_next_entry(whole, tmp_path_factory, share):
    out, torn = tmp_path_factory.mktemp("torn"), whole[: int(len(whole) * share)]
    (out / FILE).write_bytes(torn)
    assert read_campaign(out).cycles == torn[: torn.rfind(b"\n")].count(b'"entry":"cycled"')
    append(out, Stopped(reason="why"))
    assert read_campaign(out).stopped.reason == "why"
    assert (out / FILE).read_bytes().startswith(torn[: torn.rfind(b"\n") + 1])


def test_a_checkout_with_crlf_reads_alike(whole, tmp_path):
    (tmp_path / FILE).write_bytes(whole.replace(b"\n", b"\r\n"))
    assert read_campaign(tmp_path).arms["gate"].promoted == ["p2"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":3', b'"format":4,"new":0', "has format 4, from a newer pytest-geode"),
        (b'"entry":"aimed"', b'"entry":"aim', "line 2 of .* is damaged"),
        (b'"entry":"started"', b'"entry":"aimed"', "line 1 of .* is damaged"),
    ],
)
def test_an_unreadable_ledger_is_refused_with_the_cause(whole, tmp_path, old, new, message):
    (tmp_path / FILE).write_bytes(whole.replace(old, new))
    with pytest.raises(GeodeError, match=message):
        read_campaign(tmp_path)


def test_a_folder_without_a_ledger_is_no_campaign(tmp_path):
    with pytest.raises(GeodeError, match="holds no campaign"):
        read_campaign(tmp_path)


def test_a_call_that_a_kill_cut_short_is_charged_at_its_bound(whole, tmp_path):
    (tmp_path / FILE).write_bytes(whole)
    for entry in (Asking(most=2), Asking(most=3), Unanswered(spent=Spending(charged=0.25))):
        append(tmp_path, entry)
    assert read_campaign(tmp_path).spent.charged == 2.25
    assert "$2.00, which makes $2.25 in all" in summary(read_campaign(tmp_path))
    assert "$2.00, which makes $2.25 in all" in write_campaign(tmp_path).read_text(encoding="utf-8")


def test_a_hidden_scaffold_folder_comes_back_from_its_copy(tmp_path):
    hidden = GEN0.model_copy(update={"name": ".prompts"})
    assert CampaignFolder(tmp_path, None).get(CampaignFolder(tmp_path, None).put(hidden)) == hidden
