"""`[tool.geode]`, as people write and save it."""

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import GeodeError
from pytest_geode._project import find_root
from pytest_geode._project.config import Settings
from pytest_geode._project.project import Project


def load(folder, text):
    (folder / "pyproject.toml").write_bytes(text.encode())
    return Project.load(folder)


@pytest.mark.parametrize(
    "text",
    [
        "[tool.geode]\nmax_cost = 3",
        "\ufeff[tool.geode]\r\nmax_cost = 3\r\n",
        "  [ tool.geode ]  # ours\nmax_cost = 3",
        "tool.geode.max_cost = 3",
        "[tool]\ngeode = {max_cost = 3}",
        '[tool."geode"]\nmax_cost = 3',
    ],
)
def test_settings_are_found_however_toml_spells_them(tmp_path, text):
    assert load(tmp_path, text).settings.max_cost == 3
    assert find_root(tmp_path / "evals") == tmp_path


@pytest.mark.parametrize(
    "text",
    ["# [tool.geode]", "[tool.geodesy]", '[project]\ndependencies = ["pytest-geode"]', "[broken"],
)
def test_other_projects_are_not_ours(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    assert find_root(tmp_path) is None


def test_a_declared_dim_keeps_what_its_namesake_has(tmp_path):
    dim = load(tmp_path, "[tool.geode.dims.admirable]\ntier = 'critical'").dims["admirable"]
    assert (dim.better, dim.guarded) == ("higher", True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.geode]\nseed = 's'", "Did you mean 'seeds'"),
        ("[tool.geode]\nmax-cost = 1", "Did you mean 'max_cost'"),
        ("[tool.geode]\nmax_cost = -1", "max_cost: Input should be greater than 0"),
        ("[tool.geode]\nmax_cost = nan", "max_cost"),
        ("[tool.geode.models.targt]\napi = 'local'", "Did you mean 'target'"),
        ("[tool.geode.models.target]\napi = 'openai'", "openai-chat"),
        ("[tool.geode.dims.speed]\nmin = 10", "must be below max"),
        ("[tool.geode]\nseeds = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    with pytest.raises(GeodeError, match=rf"pyproject\.toml.*{message}"):
        load(tmp_path, text)


KEYS = st.sampled_from([*Settings.model_fields, "target", "api", "model", "min", "max"])
VALUES = st.recursive(
    st.booleans() | st.floats() | st.sampled_from(["local", "command", "x", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_table_loads_or_is_refused_in_words(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("project")
    try:
        outcome = str(load(folder, tomlkit.dumps({"tool": {"geode": table}})).root)
    except GeodeError as error:
        outcome = str(error)
    assert str(folder) in outcome
