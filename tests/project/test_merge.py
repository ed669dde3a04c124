import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.diffs import rebase
from pytest_geode._project.snapshot import Snapshot


def folder(files):
    return Snapshot(name="s", is_file=False, files={k: v.encode() for k, v in files.items()})


def merged(base, changed, onto):
    result = rebase(folder(base), folder(changed), folder(onto))
    return {name: data.decode() for name, data in result.files.items()}


TEXT = st.lists(st.sampled_from(["a", "b", "c", "d", ""]), max_size=6).map("\n".join)
NAMES = st.sampled_from(["a.md", "1-a.md", "2-a.md", "1-b.md", "tools/t.md", "p.json"])
FOLDERS = st.dictionaries(NAMES, TEXT, min_size=1).map(folder)


@given(FOLDERS, FOLDERS)
def test_a_change_applied_to_its_own_base_is_that_change(base, changed):
    assert rebase(base, changed, base).digest == changed.digest


@given(FOLDERS, FOLDERS)
def test_no_change_leaves_every_byte(base, onto):
    assert rebase(base, base, onto) == onto.model_copy(update={"files": onto.files})


@given(FOLDERS, FOLDERS)
def test_a_change_already_made_is_not_made_twice(base, changed):
    assert rebase(base, changed, changed).digest == changed.digest


@given(FOLDERS, FOLDERS, FOLDERS)
def test_a_merge_invents_no_line(base, changed, onto):
    def lines(*snapshots):
        return {line for s in snapshots for data in s.files.values() for line in data.split()}

    assert lines(rebase(base, changed, onto)) <= lines(changed, onto)


@pytest.mark.parametrize(
    ("changed", "onto", "expected"),
    [
        ("1\n2\nthree\n", "one\n2\n3\n", "one\n2\nthree\n"),
        ("1\ntwo\n3\n", "one\n2\n3\n", "one\ntwo\n3\n"),
        ("1\ntheirs\n3\n", "1\nours\n3\n4\n", "1\ntheirs\n3\n4\n"),
        ("1\n2\n3\nB", "1\n2\n3\nA\n", "1\n2\n3\nA\nB\n"),
        ("1\n2\n3\nA\nB\n", "1\n2\n3\nA\n", "1\n2\n3\nA\nB\n"),
        ("1\n2\n3\nA\n", "1\n2\n3\nA\nB\n", "1\n2\n3\nA\nB\n"),
        ("1\n3\n", "0\n1\n2\n3\n", "0\n1\n3\n"),
        ("1\n2\nthree\n", "\ufeffone\r\n2\r\n3\r\n", "\ufeffone\r\n2\r\nthree\r\n"),
    ],
)
def test_lines_merge_and_the_change_wins_a_conflict(changed, onto, expected):
    assert merged({"a.md": "1\n2\n3\n"}, {"a.md": changed}, {"a.md": onto}) == {"a.md": expected}


def test_files_are_added_and_removed_beside_the_other_sides():
    base = {"a.md": "a", "b.md": "b"}
    result = merged(base, {"a.md": "a", "c.md": "c"}, base | {"d.md": "d"})
    assert result == {"a.md": "a", "c.md": "c", "d.md": "d"}


def test_a_renumbered_section_is_still_the_same_section():
    base = {"role.md": "role", "style.md": "style"}
    reordered, edited = {"01-style.md": "style", "02-role.md": "role"}, base | {"role.md": "new"}
    expected = {"01-style.md": "style", "02-role.md": "new"}
    assert merged(base, reordered, edited) == merged(base, edited, reordered) == expected


def test_json_merges_by_key_even_on_one_line():
    base, changed, onto = (
        {"p.json": json.dumps({"a": 1} | more)} for more in ({}, {"b": 2}, {"c": 3})
    )
    assert json.loads(merged(base, changed, onto)["p.json"]) == {"a": 1, "b": 2, "c": 3}
