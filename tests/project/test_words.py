import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.words import word_runs, word_spans, words_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"Refund_order\n#42, now!", "refund order 42 now"),
        ("पैसे वापस कीजिए।", "पैसे वापस कीजिए"),
        ("환불 요청", "환불 요청"),
        ("返金してAPI", "返 金 し て api"),
        ("ເງິນ", "ເ ງິ ນ"),
        ("Größe geändert", "grösse geändert"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_in_any_script_and_unicode_form(text, words, form):
    assert words_of(unicodedata.normalize(form, text)) == tuple(words.split())


@given(st.text())
def test_each_word_has_a_span(text):
    assert len(word_spans(text)) == len(words_of(text))


def test_runs_overlap():
    assert list(word_runs(("a", "b", "c"), 2)) == [("a", "b"), ("b", "c")]
