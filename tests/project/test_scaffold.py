"""Scaffolds as files, folders and JSON, and their content hashes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import GeodeError
from pytest_geode._project.scaffold import load_scaffold, parse_scaffold
from pytest_geode._project.snapshot import MAX_FILES, Snapshot

EXAMPLE = """\
- user: Where is order 7?
- call: {name: track, arguments: {order: 7}}
- result: {status: shipped}
- assistant: It has shipped.
"""


def folder(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(text.encode())
    return path


def test_a_folder_has_sections_tools_examples_and_other_files(tmp_path):
    files = {
        "10-last.md": "Last\n",
        "2-first.TXT": "First",
        "README.md": "For people",
        ".draft.md": "Hidden",
        "Tools/track.md": "Tracks an order.\n",
        "examples/a.yaml": EXAMPLE,
        "examples/b.yml": EXAMPLE,
        "policy/retry.md": "Twice",
    }
    scaffold = load_scaffold(folder(tmp_path, files))
    assert scaffold.prompt == "First\n\nLast"
    assert scaffold.tools == {"track": "Tracks an order."}
    _, call, result, answer, _, other_call, *_ = scaffold.examples
    assert json.loads(call.tool_calls[0].arguments) == {"order": 7}
    assert result.tool_call_id == call.tool_calls[0].id != other_call.tool_calls[0].id
    assert answer.content == "It has shipped."


def test_a_json_object_keeps_its_sections_in_order(tmp_path):
    path = folder(tmp_path, {"s.json": '\ufeff{"role": "Helper", "after": "Be brief"}'}) / "s.json"
    assert load_scaffold(path).prompt == "Helper\n\nBe brief"


def test_the_hash_follows_content_not_location(tmp_path):
    folder(tmp_path, {"a.md": "One", "b.md": "One\n", "c.md": "Two", "x/p.md": "1", "y/p.md": "1"})
    a, b, c, x, y = (Snapshot.read(tmp_path / n).digest for n in ("a.md", "b.md", "c.md", "x", "y"))
    assert a == b != c
    assert x == y
    assert Snapshot.read(folder(tmp_path / "y", {"data.bin": "\0"})).digest != x


@given(st.lists(st.text(st.characters(exclude_characters="\r\0\ufeff", codec="utf-8"))))
def test_line_endings_and_a_bom_change_neither_hash_nor_prompt(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp()
    text = "\n".join(lines)
    clean, windows = (
        parse_scaffold(Snapshot(name="s", is_file=False, files={"p.md": each.encode()}), path)
        for each in (text, "\ufeff" + text.replace("\n", "\r\n"))
    )
    assert clean == windows


@given(st.binary())
def test_a_snapshot_survives_json_and_disk(tmp_path_factory, data):
    snapshot = Snapshot(name="s", is_file=False, files={"bin/run": data}, executable=("bin/run",))
    sent = Snapshot.model_validate_json(snapshot.model_dump_json())
    assert Snapshot.read(sent.write(tmp_path_factory.mktemp("copy"))) == snapshot


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["user", "call", "result", "assistant", "name"]), inner)
    ),
)


@given(JSON)
def test_any_example_loads_or_is_refused_by_name(tmp_path_factory, turns):
    files = {"examples/a.yaml": json.dumps(turns).encode()}
    try:
        snapshot = Snapshot(name="s", is_file=False, files=files)
        assert parse_scaffold(snapshot, tmp_path_factory.getbasetemp()).examples
    except GeodeError as error:
        assert "a.yaml" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "missing", "does not exist"),
        ({".keep": ""}, "", "is empty"),
        ({"s.json": '{"a": 1}'}, "s.json", "section name to text.*at 'a'"),
        ({"a.md": "", "a.txt": ""}, "", "same name"),
        ({"examples/a.yaml": "- usr: Hi"}, "", "turn 1.*Did you mean 'user'"),
        ({"examples/a.yaml": "- user: Hi"}, "", "end with an `assistant`"),
        ({"examples/a.yaml": EXAMPLE.replace("result", "user")}, "", "needs one `result`"),
        ({f"{n}.md": "" for n in range(MAX_FILES + 1)}, "", "over the limit"),
    ],
)
def test_a_bad_scaffold_is_refused(tmp_path, files, name, message):
    with pytest.raises(GeodeError, match=message):
        load_scaffold(folder(tmp_path, files) / name)


def test_text_that_is_not_utf8_is_refused_by_name(tmp_path):
    (tmp_path / "p.md").write_bytes("Größe".encode("utf-16"))
    with pytest.raises(GeodeError, match=r"p\.md is not UTF-8"):
        load_scaffold(tmp_path)
