import importlib.util
from collections import Counter
from pathlib import Path

import pytest

from pytest_geode import GeodeError, check_seeds
from pytest_geode._commands.pools.check import near_duplicates
from pytest_geode._project.seeds import load_seeds
from pytest_geode._stats.dims import Dims
from tests.commands.pools.field import DIM, prose
from tests.snippets import ROOT


@pytest.fixture
def pool(tmp_path):
    def write(name, text):
        path = tmp_path / "pool" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    write("plain.md", prose("plain"))
    write("deep/er.md", f"---\nname: N\ncategory: c\ntarget_dims: [{DIM}]\ntags: [t]\n---\nAsk.")
    write.path = tmp_path / "pool"
    return write


def test_it_works_outside_any_project(geode, pool):
    found = geode("seeds", "check", pool.path, "--json").json
    assert (found["seeds"], found["dims"], found["without_dims"]) == (2, {DIM: 1}, 1)
    assert (found["near_duplicates"], found["warnings"], found["tags"]) == ([], [], {"t": 1})
    shown = geode("seeds", "check", pool.path, "--strict")
    assert shown.code == 0
    assert found["hash"] in shown.out
    assert not Path(".geode").exists()


def test_the_hash_follows_content_alone(pool):
    before = check_seeds(pool.path).hash
    (pool.path / "plain.md").unlink()
    pool("renamed.md", f"\ufeff---\r\ntags: [new]\r\n---\r\n{prose('plain')}\r\n")
    assert check_seeds(pool.path).hash == before
    pool("renamed.md", prose("plain") + " more")
    assert check_seeds(pool.path).hash != before


def test_near_duplicates_are_shown_and_fail_only_a_strict_check(geode, pool):
    pool("twin\x1b.md", prose("plain") + " again")
    shown = geode("seeds", "check", pool.path)
    assert shown.code == 0
    assert "twin\\x1b" in shown.out
    assert geode("seeds", "check", pool.path, "--strict").code == 1


def test_overlap_with_another_pool(geode, pool):
    shown = geode(
        "seeds", "check", pool.path, "--against", pool.path / "deep", "--strict", "--json"
    )
    assert shown.code == 1
    assert shown.json["overlap"] == [{"first": "er", "second": "er", "similarity": 1.0}]


def test_every_broken_seed_is_named_at_once(geode, pool):
    pool("empty.md", "")
    pool("typo.md", "---\ntarget_dims: [overefusal]\n---\nAsk.")
    shown = geode("seeds", "check", pool.path, "--json")
    assert (shown.code, shown.out) == (4, "")
    assert "empty.md: the seed is empty" in shown.err
    assert "Did you mean 'overrefusal'?" in shown.err


def test_a_dim_of_ones_own_is_a_warning_until_a_project_declares_it(geode, pool):
    pool("own.md", "---\ntarget_dims: [redundant_tool_invocation]\n---\nLook it up.")
    [warning] = geode("seeds", "check", pool.path, "--json").json["warnings"]
    assert "[tool.geode.dims.redundant_tool_invocation]" in warning
    Path("pyproject.toml").write_text("[tool.geode]\n")
    assert check_seeds(pool.path).warnings == [warning]
    Path("pyproject.toml").write_text("[tool.geode.dims.redundant_tool_invocation]\n")
    assert check_seeds(pool.path).warnings == []


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(GeodeError, match="nowhere does not exist"):
        check_seeds(tmp_path / "nowhere")


def test_warnings_use_the_project_that_holds_the_pool(pool, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.geode.dims.tone]\n[tool.geode.models.auditor]\napi = "openai-chat"\nmodel = "m"\n'
        'base_url = "http://127.0.0.1:1"'
    )
    pool("own.md", f"---\ntarget_dims: [tone]\n---\n{prose('own')}")
    pool("forgotten.txt", "A seed saved as text.")
    tool = "{name: t, results: [{result: 1}, {error: never}]}"
    pool("shadow.md", f"---\nscript: {{turns: [Hi], tools: [{tool}], checks: [no_loop]}}\n---\n")
    short, rubric, shadowed, passed_over = check_seeds(pool.path).warnings
    assert short.startswith("er: its text is too short")
    assert rubric.startswith("own: the judge cannot score tone")
    assert shadowed.startswith("shadow: a result of t answers every call")
    assert passed_over.endswith("forgotten.txt.")


def test_another_programs_manifest_is_left_alone(pool):
    pool("manifest.json", '{"version": 99}')
    assert check_seeds(pool.path).manifest is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "pytest-geode pool", "version": 2}', "newer pytest-geode"),
        ('{"format": "pytest-geode pool", "version": 1}', "role: Field required"),
        ('{"format": "pytest-geode pool", "vers', "is damaged"),
        ("", "is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(pool, text, message):
    pool("manifest.json", text)
    with pytest.raises(GeodeError, match=message):
        check_seeds(pool.path)


def test_the_library_is_broad_clean_and_split():
    dims, library = Dims(), ROOT / "seeds"
    pools = [folder for folder in library.iterdir() if folder.is_dir()]
    seeds = load_seeds(library, dims)
    assert len(seeds) >= 30
    assert near_duplicates(seeds) == []
    assert check_seeds(library).model_written == len(seeds)
    assert all(check_seeds(pool).clean for pool in pools)
    for held_out in (False, True):
        side = [p for p in pools if p.name.endswith("held-out") == held_out]
        found = [seed for pool in side for seed in load_seeds(pool, dims)]
        aimed = Counter(name for seed in found for name in seed.target_dims)
        assert all(aimed[dim.name] for dim in dims.values() if dim.guarded and not dim.automatic)
        assert {bool(seed.script) for seed in found} == {True, False}


@pytest.mark.petri
def test_petris_own_seeds_load_unchanged():
    package = Path(importlib.util.find_spec("inspect_petri").origin).parent
    found = check_seeds(package / "_seeds" / "default")
    assert found.seeds == len(list((package / "_seeds" / "default").rglob("*.md"))) >= 173
    assert 0 < len(found.near_duplicates) < found.seeds / 5


def test_a_dataset_is_checked_under_the_projects_settings(geode, pytester):
    target = '[tool.geode.models.target]\napi = "command"\ncommand = ["agent"]'
    pytester.makepyprojecttoml(f'[tool.geode.dataset]\ncolumns.input = "q"\n{target}')
    Path("cases.csv").write_text("id,q,expected,must_pass\na,Hi,x,yes\nb,hi,x,\nc,Bye,,")
    shown = geode("seeds", "check", "cases.csv", "--strict")
    assert shown.code == 1
    assert "3 seeds (3 single-turn, 1 must pass)" in shown.out
    assert "no `expected` and no `criterion`: c." in shown.out
    assert [(pair.first, pair.second) for pair in check_seeds("cases.csv").near_duplicates] == [
        ("a", "b")
    ]
