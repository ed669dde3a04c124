from statistics import fmean

import pytest

from tests.commands.campaign.world import TOOLS, simulate


def test_a_campaigns_folder_gives_both_tables(geode):
    campaign = simulate("out")
    [pool] = geode("tables", "out", "--json").json["pools"]
    counts = {name: (len(arm["runs"]), arm["promotions"]) for name, arm in pool["arms"].items()}
    assert (counts["gen-0"], counts["never"], counts["gate"]) == ((5, None), (3, 0), (3, 1))
    assert fmean(pool["arms"]["gen-0"]["runs"]) == pytest.approx(campaign.aim.sample.mean)
    text = geode("tables", "out").out
    assert (f"arm, on {TOOLS}" in text, "headroom/sd" in text) == (True, True)
    assert "Leave out --dim" in geode("tables", "out", "--dim", "overrefusal").err


def test_runs_are_grouped_by_pool_and_by_arm(geode, pytester):
    def write(name, **scores):
        path = pytester.path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"seed,run,{TOOLS}\n" + "".join(f"{s},1,{x}\n" for s, x in scores.items()))

    write("never/1.csv", a=2, b=4)
    write("never/2.csv", a=4, b=6)
    write("never/cut-short.csv", a=9)
    write("never/other-pool.csv", x=1, y=2)
    write("loose.csv", a=1, b=2)
    first, second = geode("tables", "never", "gate=loose.csv", "--json").json["pools"]
    assert {name: arm["runs"] for name, arm in first["arms"].items()} == {
        "never": [3, 5],
        "gate": [1.5],
    }
    assert (first["left_out"], first["dims"][TOOLS]["headroom"]) == (1, 3)
    assert second["seeds"] == ["x", "y"]


@pytest.mark.shared
def test_petri_logs_of_two_pools_are_kept_apart(geode, shared):
    ran = geode("tables", shared / "data/judged", shared / "data/logs", "--json", "--dim", TOOLS)
    first, *others = ran.json["pools"]
    assert (len(first["seeds"]), len(first["arms"]["judged"]["runs"])) == (10, 4)
    assert others
