import shutil

import pytest

from pytest_geode import read_campaign
from tests.commands.campaign.test_docs import PAGE, run
from tests.snippets import ROOT, snippets


@pytest.mark.real_model
def test_the_demo_ends_with_a_champion_that_is_better_on_held_out_seeds(tmp_path):
    for folder in ("evals", "seeds"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    run(snippets(PAGE, "sh")[-1].replace("\\\n", ""), cwd=tmp_path)
    campaign = read_campaign(tmp_path / ".geode/campaign")
    assert [trial.fate for trial in campaign.trials] == ["rejected", "rejected", "promoted"]
    final = campaign.conclusion.finals[0]
    assert (campaign.aim.held_out, final.against, final.finding) == (10, "gen-0", "better")
