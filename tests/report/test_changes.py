import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._report.changes import by_file, diff_lines

lines = st.lists(st.text("ab ,.-+@語", max_size=12), max_size=4)


def edit(old, new):
    signed = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return list(diff_lines("\n".join(["@@ -1 +1 @@", *signed])))


def marks(old, new):
    return [text for line in edit([old], [new]) for text, changed in line.pieces if changed]


@given(lines, lines)
def test_marking_loses_no_text_and_leaves_no_difference_unmarked(old, new):
    found = edit(old, new)
    cut, add = ([line.pieces for line in found if line.kind == kind] for kind in ("cut", "add"))
    assert [["".join(p.text for p in line) for line in side] for side in (cut, add)] == [old, new]
    if old and new:
        kept = {
            "".join(p.text for line in side for p in line if not p.changed) for side in (cut, add)
        }
        assert len(kept) == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Never issue a refund.", "Always issue a refund.", ["Never", "Always"]),
        ("返金は必ず行う", "返金は決して行わない", ["必ず", "う", "決して", "わない"]),
        ("x " * 50_000 + "a", "x " * 50_000 + "b", ["a", "b"]),
    ],
    ids=["English", "Japanese", "repetitive"],
)
def test_only_the_changed_words_are_marked(old, new, words):
    assert marks(old, new) == words


def test_changes_far_apart_in_one_long_line_are_marked_singly():
    rules = {f"rule {number}": f"Do thing {number} with care" for number in range(5000)}
    edited = rules | {"rule 7": "Do thing 7 with haste", "rule 4900": "Skip thing 4900 with care"}
    assert marks(json.dumps(rules), json.dumps(edited)) == ["care", "Do", "haste", "Skip"]


def test_a_diff_is_split_by_file():
    diff = (
        "--- /dev/null\n+++ b/new.md\n@@ -0,0 +1 @@\n+++ x\nBinary file logo.png differs\n"
        "--- a/old.md\n+++ /dev/null\n@@ -1 +0,0 @@\n-y\n"
    )
    assert by_file(diff) == {
        "new.md (new)": "@@ -0,0 +1 @@\n+++ x\n",
        "logo.png": "Binary file logo.png differs\n",
        "old.md (deleted)": "@@ -1 +0,0 @@\n-y\n",
    }
