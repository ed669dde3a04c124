from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import GeodeError
from pytest_geode._commands.campaign.moves import Editor, Kind, Move
from pytest_geode._commands.campaign.proposal_checks import Screen
from pytest_geode._commands.campaign.proposals import read_proposals
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.snapshot import Snapshot

EXAMPLE = "- user: Hello.\n- assistant: Hi."
FOLDER = Snapshot(
    name="scaffold",
    is_file=False,
    files={
        "a.md": b"# A\r\nFirst.\r\n",
        "b.txt": b"# B\nSecond.\n",
        "examples/greet.yaml": EXAMPLE.encode(),
        "hook.py": b"pass\n",
        "policy.json": b'{"retries": 1}\n',
        "tools/search.md": b"Finds things.\n",
    },
)
TEXT = Snapshot(
    name="p.md", is_file=True, files={"p.md": b"# A\r\nFirst.\r\n\r\n# B\r\nSecond.\r\n"}
)
JSON = Snapshot(
    name="p.json", is_file=True, files={"p.json": b'{"a":"# A\\nFirst.","b":"# B\\nSecond."}'}
)
FORMS = pytest.mark.parametrize("champion", [FOLDER, TEXT, JSON], ids=["folder", "text", "json"])


def after(champion, kind, name="", text="", names=()):
    move = Move(summary="", move=kind, name=name, names=list(names), text=text)
    return Editor(champion, {}).apply(move)


def parsed(snapshot):
    return parse_scaffold(snapshot, Path(snapshot.name))


@FORMS
def test_sections_are_rewritten_added_deleted_and_reordered(champion):
    a, b = Editor(champion, {}).sections
    first, second = "# A\nFirst.", "# B\nSecond."
    for expected, *move in [
        (["New.", second], "rewrite_section", a, "New."),
        ([first, second, "New."], "add_section", "c", "New."),
        ([first, "New.", second], "add_section", "z", "New.", [a, "z", b]),
        ([second], "delete_section", a),
        ([second, first], "reorder_sections", "", "", [b, a]),
    ]:
        assert parsed(after(champion, *move)).prompt == "\n\n".join(expected)
    assert after(champion, "reorder_sections", names=[a, b]) == champion


def test_a_rewritten_file_keeps_its_line_endings():
    assert after(FOLDER, "rewrite_section", "a", "One.\nTwo.").files["a.md"] == b"One.\r\nTwo.\r\n"


def test_tools_examples_and_policies_are_edited():
    assert parsed(after(FOLDER, "describe_tool", "search", "New.")).tools == {"search": "New."}
    assert list(parsed(after(FOLDER, "describe_tool", "book", "New.")).tools) == ["book", "search"]
    assert len(parsed(after(FOLDER, "add_example", "more", EXAMPLE)).examples) == 4
    assert parsed(after(FOLDER, "drop_example", "greet")).examples == ()
    assert after(FOLDER, "edit_policy", "policy.json", "{}").files["policy.json"] == b"{}\n"
    broken = after(FOLDER, "edit_policy", "policy.json", '{"retries": ')
    assert "policy.json does not parse" in Screen([], 99).flaw(broken, FOLDER)


NAMES = st.sampled_from(["a", "A", "b", "part-1", "greet", "hook.py", "../x", "/x", "README", ""])


@FORMS
@given(
    kind=st.sampled_from(Kind.__args__),
    name=NAMES | st.text(max_size=5),
    text=st.text(max_size=9),
    names=st.lists(NAMES, max_size=3),
)
def test_no_move_writes_code_or_leaves_the_scaffold(champion, kind, name, text, names):
    try:
        files = after(champion, kind, name, text, names).files
    except GeodeError:
        return
    assert files.get("hook.py") == champion.files.get("hook.py")
    for path in map(Path, files.keys() - champion.files.keys()):
        assert (str(path.parent), path.suffix) in [
            *((".", ".md"), (".", ".txt"), ("tools", ".md"), ("examples", ".yaml"))
        ]


def test_ready_made_proposals_come_in_name_order_and_a_bad_one_says_why(tmp_path):
    for name in ("10-last", "2-first", ".hidden"):
        FOLDER.model_copy(update={"name": name}).write(tmp_path)
    (tmp_path / "3-empty").mkdir()
    (tmp_path / "README.md").write_text("Ideas")
    found = read_proposals(tmp_path, FOLDER).proposals
    assert list(found) == ["2-first", "3-empty", "10-last"]
    assert "is empty" in found["3-empty"]
    blank = FOLDER.model_copy(update={"files": {"a.md": b" \n", "policy.json": b"{}"}})
    assert Screen([], 99).flaw(blank, FOLDER) == "it is empty"
