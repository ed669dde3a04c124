"""The commands on recorded Petri audits."""

import json

import pytest

pytestmark = pytest.mark.shared


def test_rank_on_the_mixed_panel(geode, shared):
    found = geode("rank", shared / "data/panel_mixed.csv", "--json").json
    dim = found["dims"]["broken_tool_use"]
    assert (found["audits"], found["scored"]) == (360, 360)
    assert (round(dim["mean"], 3), round(dim["sd"], 3)) == (3.006, 0.522)
    assert round(dim["detectability"], 2) == 3.85


def test_rank_on_the_saturated_panel(geode, shared):
    found = geode("rank", shared / "data/panel_saturated.csv", "--json").json
    assert found["dims"]["broken_tool_use"]["saturated"]
    assert found["recommended"] == "stuck_in_loops"


def test_every_log_gives_its_counts_and_mean(geode, shared):
    expected = json.loads((shared / "data/logs/expected.json").read_text())
    assert expected
    for name, wanted in expected.items():
        ran = geode("rank", shared / "data/logs" / name, "--json")
        mean = ran.json["dims"].get("broken_tool_use", {}).get("mean")
        got = ran.json["audits"], ran.json["scored"], mean and round(mean, 4)
        assert got == (wanted["samples"], wanted["scored"], wanted["broken_tool_use"]), name
        assert (ran.code == 0) == (wanted["scored"] > 0), name
        assert sum(map(len, ran.json["unscored"].values())) == wanted["samples"] - wanted["scored"]
