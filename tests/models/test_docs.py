"""The settings in docs/models.md work as the page says."""

import pytest

from pytest_geode._models.budget import cost_bound
from pytest_geode._models.endpoint import check
from pytest_geode._project.config import ModelSettings, load_settings
from tests.models.common import complete
from tests.snippets import ROOT, snippets


@pytest.mark.parametrize("block", snippets("docs/models.md", "toml"), ids=["roles", "older"])
def test_each_model_is_accepted_and_priced_as_written(standin, monkeypatch, tmp_path, block):
    for name in ("OPENAI_API_KEY", "JUDGE_KEY"):
        monkeypatch.setenv(name, "made-up")
    (tmp_path / "pyproject.toml").write_text(block, encoding="utf-8")
    models = [model for _, model in load_settings(tmp_path).models if model]
    for model in models:
        check(model)
        assert (cost_bound(model, 1, 1) is None) == bool(model.omit)
        complete(
            model.model_copy(update={"base_url": standin.settings(model.api).base_url}), seed=1
        )
        body = standin.requests[-1].body
        assert model.extra_body.keys() <= body.keys()
        assert not body.keys() & set(model.omit)
    assert len(standin.requests) == block.count("[tool.geode.models.")


def test_every_setting_is_listed():
    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    assert [name for name in ModelSettings.model_fields if f"\n| `{name}` |" not in page] == []
