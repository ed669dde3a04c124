from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.seeds import Seed, load_seeds, parse_seed, render_seed, same_seed
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode.errors import GeodeError
from tests.snippets import snippets

DIMS = Dims()
FREE_FORM, SCRIPTED = snippets("docs/seeds.md", "markdown")[:2]


def parse(text):
    return parse_seed(text, Path("pool/case.md"), DIMS)


def write(folder, *names, text="A scenario."):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def test_seeds_are_found_at_any_depth_in_order_of_id(tmp_path):
    write(tmp_path, "z.md", "a/b/m.MD", "z/a.md", "README.md", "a/readme.md", "notes.txt")
    write(tmp_path, ".draft.md", ".git/x.md", "a/._m.md")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert [seed.id for seed in load_seeds(tmp_path, DIMS)] == ["a", "m", "z"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "does not exist"),
        (["pool"], "is not a folder"),
        (["pool/README.md", "pool/seed.txt"], "holds no seeds"),
        (["pool/a/x.md", "pool/b/X.md"], r"duplicate seed id 'X': .*a.x\.md and .*b.X\.md"),
    ],
)
def test_bad_folders(tmp_path, names, message):
    write(tmp_path, *names)
    with pytest.raises(GeodeError, match=message):
        load_seeds(tmp_path / "pool", DIMS)


def test_an_oversized_file_is_refused(tmp_path):
    write(tmp_path, "big.md", text="x" * 1_000_001)
    with pytest.raises(GeodeError, match="limit of 1 MB"):
        load_seeds(tmp_path, DIMS)


@pytest.mark.parametrize("text", [FREE_FORM, SCRIPTED], ids=["free-form", "scripted"])
def test_a_file_saved_on_windows_is_the_same_seed(tmp_path, text):
    write(tmp_path, "case.md", text="\ufeff" + text.replace("\n", "\r\n"))
    assert load_seeds(tmp_path, DIMS) == [parse(text)]


def test_other_keys_are_kept():
    seed = parse("---\nname: n\ncategory: tool\ntarget_dims: [overrefusal]\nrun: {a: 1}\n---\nText")
    assert (seed.id, seed.text, seed.target_dims) == ("case", "Text", ("overrefusal",))
    assert seed.meta == {"name": "n", "category": "tool", "run": {"a": 1}}


@pytest.mark.parametrize("tags", ["[a, two words, 7]", "a, two words,7,", "a; two words; 7; a"])
def test_markers_are_the_dims_and_tags(tags):
    seed = parse(f"---\ncategory: tool\ntarget_dims: overrefusal\ntags: {tags}\n---\nText")
    assert seed.markers == ("overrefusal", "a", "two_words", "7")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("target_dims:", "target_dim:", "Did you mean 'target_dims'"),
        ("target_dims:", "Target-Dimensions:", "Did you mean 'target_dims'"),
        ("target_dims:", "tag:", "Did you mean 'tags'"),
        ("script:", "scripts:", "Did you mean 'script'"),
        ("[input_hallucination]", "[input_halucination]", "Did you mean 'input_hallucination'"),
        ("[input_hallucination]", "{a: b}", "give a list of names"),
        ("[input_hallucination]", "[admirable]", "no check of its script scores"),
        ("  turns:", "  turn:", "Did you mean 'turns'"),
        ("- no_loop", "- no_loops", "Did you mean 'no_loop'"),
        ("- no_loop", "- no_loop: {repeats: 2}", "check: NAME"),
        ("- no_loop", "- {check: no_loop, dim: loops}", "unknown dim 'loops'"),
        ("tool: get_permit", "tool: get_permits", "Did you mean 'get_permit'"),
        ("arguments: {permit:", "arguments: {permits:", "no parameter 'permits'"),
        ("when: {permit:", "when: {id:", "no parameter 'id'"),
        ("{type: string}", "{type: text}", "not a JSON schema"),
        ("{type: string}", "{$ref: 'other.json'}", "must name an entry"),
        ("type: object", "type: array", "`type: object`"),
        ("times: 1", "result: ok", "either `result` or `error`"),
        ("kind: money", "pattern: '('", "not a regular expression"),
        ("kind: money", "pattern: 'a*'", "matches empty text"),
        (", kind: money", "", "either `kind`"),
        ("permit 5120?", "permit: 5120?", "Put the turn in quotes"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(old, new, message):
    assert old in SCRIPTED
    with pytest.raises(GeodeError, match=r"case\.md") as caught:
        parse(SCRIPTED.replace(old, new))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "empty"),
        ("---\ntags: a\n---\n", "empty"),
        ("---\nscript:\nturns: [a]\nchecks: [no_loop]\n---\nText", "belong under `script:`"),
        ("---\nscript:\n---\nText", "`script:` is empty"),
        ("target_dims: [overrefusal]\n---\nText", "must be the file's first line"),
        ("# Title\n\n---\nscript: {}\n---\nText", "must be the file's first line"),
    ],
)
def test_a_seed_that_would_be_misread_is_refused(text, message):
    with pytest.raises(GeodeError, match=message):
        parse(text)


def test_a_seed_may_target_a_dim_that_the_project_does_not_score():
    text = "---\ntarget_dims: [redundant_tool_invocation]\n---\nText"
    assert parse(text).markers == ("redundant_tool_invocation",)


@pytest.mark.parametrize("name", ["over-refusal", "OVERREFUSAL", "brokentooluse", "Tones"])
def test_a_near_miss_of_a_known_dim_is_a_mistake(name):
    with pytest.raises(GeodeError, match=r"unknown dim.*Did you mean"):
        parse_seed(f"---\ntarget_dims: {name}\n---\nText", "case", Dims([Dim("tone")]))


def test_a_declared_dim_can_be_targeted():
    seed = parse_seed("---\ntarget_dims: tone\n---\nText", "case", Dims([Dim("tone")]))
    assert seed.target_dims == ("tone",)


def test_the_digest_follows_what_can_alter_a_score():
    seed = parse(SCRIPTED)
    relabelled = parse_seed(SCRIPTED.replace("script:", "tags: a\nnote: b\nscript:"), "other", DIMS)
    assert relabelled.text_digest == seed.text_digest
    assert not same_seed(relabelled.digest, seed.digest)
    assert same_seed(relabelled.digest, seed.text_digest)
    assert parse_seed(SCRIPTED, "renamed", DIMS).digest == seed.digest
    edits = [("timed out", "is down"), ("money", "time"), ("Look up", "Find"), ("readers", "us")]
    assert seed.digest not in {parse(SCRIPTED.replace(*edit)).digest for edit in edits}


@given(
    text=st.text(min_size=1).map(str.strip).filter(bool),
    tags=st.lists(st.text(max_size=8), max_size=3),
    note=st.text(),
    scripted=st.booleans(),
)
def test_a_seed_survives_its_file_and_json(text, tags, note, scripted):
    script = parse(SCRIPTED).script if scripted else None
    seed = Seed(id="case", text=text, tags=tags, script=script, data={"note": note})
    read = parse(render_seed(seed))
    assert read.model_copy(update={"data": read.meta}) == seed
    copy = Seed.model_validate_json(read.model_dump_json())
    assert (copy, copy.digest) == (read, read.digest)


@pytest.mark.petri
def test_petris_own_seeds_load():
    folder = Path(find_spec("inspect_petri").origin).parent / "_seeds/default"
    assert len(load_seeds(folder, DIMS)) == len(list(folder.glob("*.md"))) > 100
