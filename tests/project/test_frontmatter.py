import json
import pickle
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.frontmatter import MAX_DEPTH, dump_yaml, load_yaml, split
from pytest_geode.errors import GeodeError

TRICKY = [
    "no",
    "~",
    "1.5",
    "1.5e3",
    "09",
    "-0",
    "<<",
    "---",
    "a\n---\nb",
    "\x85",
    "a\rb",
    " a\n b ",
]
TEXT = st.text(max_size=12) | st.sampled_from(TRICKY)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | TEXT
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)  # fmt: skip


@given(st.dictionaries(TEXT, JSON, min_size=1, max_size=4))
def test_what_is_dumped_comes_back(fields):
    assert split(f"---\n{dump_yaml(fields)}---\nbody", "f") == (fields, "body")


@given(st.text("-:[]{}&*!<>|?,'\"#% \n\tab1\x00", max_size=30))
def test_any_text_gives_json_values_or_a_clear_error(text):
    with suppress(GeodeError):
        fields, _ = split(f"---\n{text}\n---\n", "f")
        assert json.loads(json.dumps(fields)) == fields


@pytest.mark.parametrize(
    "word", ["no", "on", "09:30", "12:30", "0042", "2027-03-14", ".nan", "1_0"]
)
def test_words_that_yaml_would_misread_stay_text(word):
    assert load_yaml(f"value: {word}", "f") == {"value": word}


def test_a_number_remembers_how_it_was_written():
    number = load_yaml("3.10", "f")
    assert (number, str(number), json.dumps(number)) == (3.1, "3.10", "3.1")
    assert str(pickle.loads(pickle.dumps(number))) == "3.10"


def test_a_long_file_without_aliases_is_not_refused():
    assert len(load_yaml(f"- {'x' * 1000}\n" * 3000, "f")) == 3000


def test_json_values_and_aliases_keep_their_meaning():
    text = "a: &a {x: 1, y: -2.5, z: null}\nb: {<<: *a, x: true}\n3: c"
    assert load_yaml(text, "f") == {
        "a": {"x": 1, "y": -2.5, "z": None},
        "b": {"x": True, "y": -2.5, "z": None},
        "3": "c",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain\n---\ntext", ({}, "plain\n---\ntext")),
        ("---\n---\nbody", ({}, "body")),
        ("---\n# only a comment\n---\nbody", ({}, "body")),
        ("\n\n--- \na: 1\n---  \n\nbody\n---\nmore", ({"a": 1}, "body\n---\nmore")),
        ("---\na: |\n  ---\n---", ({"a": "---\n"}, "")),
    ],
)
def test_split(text, expected):
    assert split(text, "f") == expected


def laughs():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 ha", *lines])


def chain():
    return "\n".join(["a0: &a0 x", *(f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 60))])


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("a: 1\nb: c: d", "f, line 3: broken YAML"),
        ("a: 1\na: 2", "line 3: the key 'a' is given twice"),
        ("- a", "must be lines of 'key: value'"),
        ("a: !!python/object/apply:os.getcwd []", "broken YAML"),
        ("a: !!binary aGk=", "broken YAML"),
        ("a: !!map [1]", "broken YAML"),
        ("a: {<<: 1}", "broken YAML"),
        ("a: {{name}}", "broken YAML"),
        ("a: &a [*a]", "does not name a finished value"),
        ("a: \ud800", "broken YAML"),
        pytest.param("a: " + "[" * 50 + "]" * 50, f"deeper than {MAX_DEPTH}", id="deep"),
        pytest.param("a: " + "[" * 100_000, "nest", id="bottomless"),
        pytest.param(chain(), f"deeper than {MAX_DEPTH}", id="deep-by-alias"),
        pytest.param(laughs(), "aliases are written out", id="laughs"),
    ],
    ids=ascii,
)
def test_broken_front_matter(front, message):
    with pytest.raises(GeodeError, match=message):
        split(f"---\n{front}\n---\n", "f")


def test_unclosed_front_matter():
    with pytest.raises(GeodeError, match="never ends"):
        split("---\na: 1\nbody", "f")
