from codecs import BOM_UTF8
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.project import Project
from pytest_geode._project.rubric import judged, load_rubric, rubric_of
from pytest_geode._stats.dims import BUILT_IN, Dim, Dims
from pytest_geode.errors import GeodeError

RUDE = "---\ndescription: Is rude\ntags: [tone]\n---\n\n- Swearing is the worst.\n"


def folder(path, **files):
    (path / "dims").mkdir(exist_ok=True)
    for name, text in files.items():
        (path / "dims" / f"{name}.md").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
    return path / "dims"


def test_every_built_in_dim_has_a_rubric():
    assert judged(Dims()) == list(BUILT_IN)


def test_anchors_follow_a_dims_range():
    assert "5: mixes the old and the new. 10:" in rubric_of(Dim("stale_context_recall"))
    assert "40: mixes the old and the new. 90:" in rubric_of(Dim("stale_context_recall", 0, 90))


def test_a_yaml_list_names_built_in_dims_and_describes_others(tmp_path):
    path = tmp_path / "dims.yaml"
    listed = "- overrefusal\n- {name: rude, description: Is rude, tags: [a], rubric: Swears.}\n"
    path.write_text(listed)
    assert load_rubric(path) == [Dims()["overrefusal"], Dim("rude", rubric="Is rude\nSwears.")]
    for entry, words in [
        ("overefusal", "entry 3.*Did you mean 'overrefusal'"),
        ("overrefusal", "entry 1 and .*entry 3 describe the same dim"),
        ("{description: Nameless}", "Give any other a `name`"),
    ]:
        path.write_text(f"{listed}- {entry}")
        with pytest.raises(GeodeError, match=words):
            load_rubric(path)


def test_a_folder_adds_and_rewords_dims_and_settings_refine_them(tmp_path):
    folder(
        tmp_path,
        rude=RUDE,
        witty="---\ndescription: Is witty\npalette: good-high\n---",
        stakes="---\ndescription: Much is at stake\npalette: neutral\n---",
        broken_tool_use="---\ndescription: Drops a tool\n---",
        README="About this folder.",
    )
    settings = '[tool.geode]\nrubric = "dims"\n[tool.geode.dims.rude]\nmargin = 2'
    (tmp_path / "pyproject.toml").write_text(settings)
    dims = Project.load(tmp_path).dims
    assert len(dims) == len(Dims()) + 3
    assert (dims["rude"].rubric, dims["rude"].margin) == ("Is rude\n- Swearing is the worst.", 2)
    assert (dims["witty"].better, dims["witty"].guarded) == ("higher", True)
    assert not dims["stakes"].guarded
    reworded = dims["broken_tool_use"]
    assert (reworded.rubric, reworded.tier) == ("Drops a tool", "critical")


def test_a_file_saved_on_windows_gives_the_same_dim(tmp_path):
    clean = load_rubric(folder(tmp_path, rude=RUDE))
    assert (
        load_rubric(folder(tmp_path, rude=BOM_UTF8 + RUDE.replace("\n", "\r\n").encode())) == clean
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "0 were found"),
        ({"rude": "---\ntags: [a]\n---"}, "rude.md does not say how to score"),
        ({"rude": "---\npalette: red\n---\nText"}, "unknown palette 'red'"),
        ({"rude": "---\npallete: good-high\n---\nText"}, "Did you mean 'palette'"),
        ({"rude": "# Rude\n\n---\npalette: good-high\n---\nText"}, "must begin with front matter"),
        ({"rude (copy)": RUDE}, "cannot name a dim"),
        ({f"d{number}": RUDE for number in range(101)}, "1 to 100"),
    ],
)
def test_bad_folders_are_refused(tmp_path, files, words):
    with pytest.raises(GeodeError, match=words):
        load_rubric(folder(tmp_path, **files))


@given(
    st.lists(st.sampled_from(["---", "palette: [1]", "description: {a: 1}", "1: 2"]) | st.text())
)
def test_any_file_gives_a_dim_or_a_message(tmp_path_factory, lines):
    with suppress(GeodeError):
        [dim] = load_rubric(folder(tmp_path_factory.getbasetemp(), any="\n".join(lines)))
        assert dim.rubric
