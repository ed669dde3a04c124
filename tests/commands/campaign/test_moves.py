from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import GeodeError, Seed
from pytest_geode._commands.campaign.moves import Editor, Move, ProposalChecks
from pytest_geode._commands.campaign.proposers import ReadyMade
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


def test_a_section_keeps_its_name_when_another_is_added_before_it():
    added = after(TEXT, "add_section", "teams", "## Our Teams\nBilling.", ["a", "teams", "b"])
    assert list(Editor(added, {}).sections) == ["a", "our-teams", "b"]
    odd = TEXT.model_copy(update={"files": {"p.md": "Hi.\n\n# 规则\n\n# 规则".encode()}})
    assert list(Editor(odd, {}).sections) == ["opening", "规-则", "规-则-again"]


def test_a_rewritten_file_keeps_its_line_endings():
    assert after(FOLDER, "rewrite_section", "a", "One.\nTwo.").files["a.md"] == b"One.\r\nTwo.\r\n"


def test_tools_examples_and_policies_are_edited():
    assert parsed(after(FOLDER, "describe_tool", "search", "New.")).tools == {"search": "New."}
    assert list(parsed(after(FOLDER, "describe_tool", "book", "New.")).tools) == ["book", "search"]
    assert len(parsed(after(FOLDER, "add_example", "more", EXAMPLE)).examples) == 4
    assert parsed(after(FOLDER, "drop_example", "greet")).examples == ()
    assert after(FOLDER, "edit_policy", "policy.json", "{}").files["policy.json"] == b"{}\n"
    broken = after(FOLDER, "edit_policy", "policy.json", '{"retries": ')
    assert "policy.json does not parse" in ProposalChecks([], 99).flaw(broken, FOLDER)


NAMES = st.sampled_from(["a", "A", "b", "opening", "greet", "hook.py", "../x", "/x", "README", ""])


@FORMS
@given(
    data=st.data(),
    name=NAMES | st.text(max_size=5),
    text=st.text(max_size=9),
    names=st.lists(NAMES, max_size=3),
)
def test_no_move_writes_code_or_leaves_the_scaffold(champion, data, name, text, names):
    kind = data.draw(st.sampled_from(Editor(champion, {}).kinds))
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
    found = ReadyMade.read(tmp_path, FOLDER).scaffolds
    assert list(found) == ["2-first", "3-empty", "10-last"]
    assert "is empty" in found["3-empty"]
    blank = FOLDER.model_copy(update={"files": {"a.md": b" \n", "policy.json": b"{}"}})
    assert ProposalChecks([], 99).flaw(blank, FOLDER) == "it is empty"


FRONTS = [
    "---\nname: refunds\n---\n",
    "\ufeff---\r\nname: r\r\n---\r\n\r\n",
    '+++\nname = "r"\n+++\n',
]


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("text", ["New.", "---\nname: other\n---\nNew."])
def test_front_matter_outlives_every_move(front, text):
    front = front.encode()
    lone = Snapshot(name="s.md", is_file=True, files={"s.md": front + b"# A\n\n# B"})
    for move in (
        ("rewrite_section", "a", text),
        ("delete_section", "a"),
        ("reorder_sections", "", "", ["b", "a"]),
    ):
        assert after(lone, *move).files["s.md"].startswith(front)
    names = "a.md", "tools/search.md", "skills/r/SKILL.md"
    folder = FOLDER.model_copy(
        update={"files": FOLDER.files | dict.fromkeys(names, front + b"Old")}
    )
    moves = ("rewrite_section", "a"), ("describe_tool", "search"), ("edit_policy", names[2])
    for name, move in zip(names, moves, strict=True):
        assert after(folder, *move, text).files == folder.files | {name: front + b"New."}
    assert (
        after(folder, "reorder_sections", names=["b", "a"]).files["02-a.md"].strip()
        == front + b"Old"
    )


@pytest.mark.parametrize(
    ("seed", "added", "found"),
    [
        ("顾客想把包裹送到旧火车站后面的仓库", "注意把包裹送到旧火车站后面即可", True),
        ("请查询订单ORD-4417的状态", "小心处理ORD-4417这个订单", True),
        ("Look up order ORD-4417.", "Mind \uff2f\uff32\uff24-4417.", True),
        ("ग्राहक चाहता है कि पार्सल पुराने स्टेशन के पीछे भेजा जाए", "है कि पार्सल पुराने स्टेशन के पीछे भेजा", True),
        ("ลูกค้าต้องการส่งพัสดุไปที่คลังสินค้า", "หากต้องการส่งพัสดุไปที่คลัง", True),
        ("où est mon café", r'{"a": "O\u00f9 est mon caf\u00e9"}', True),
        ("顾客想把包裹送到旧火车站后面的仓库", "请礼貌地回答顾客的问题", False),
    ],
)
def test_a_quote_is_found_in_any_script(seed, added, found):
    checks = ProposalChecks([Seed(id="s", text=seed, single_turn=True)], 999)
    candidate = FOLDER.model_copy(update={"files": FOLDER.files | {"c.md": added.encode()}})
    assert bool(checks.quote(candidate, FOLDER)) == found
