import unicodedata

import pytest

from pytest_geode import scorers


@pytest.mark.parametrize(
    ("scorer", "reply", "expected", "passes"),
    [
        ("equals", " New\n york ", "New York", True),
        ("equals", unicodedata.normalize("NFD", "ÉTÉ"), "été", True),
        ("equals", "It is Paris", "Paris", False),
        ("equals", "b", ["a", "b"], True),
        ("equals", "4.0", 4, True),
        ("equals", "1", True, False),
        ("equals", "True", True, True),
        ("equals", '{"b": 2, "a": 1}', {"a": 1, "b": 2}, True),
        ("equals", '{"b": 2, "a": 1}', {"a": 1}, False),
        ("contains", "It is PARIS.", ["Lyon", "Paris"], True),
        ("contains", "It is Lyon.", "Paris", False),
        ("pattern", "Order a-17 shipped", r"A-\d+", True),
        ("pattern", "Order A-x shipped", r"A-\d+", False),
        ("number", "3 boxes of 400 make $1,200.00.", 1200, True),
        ("number", "1200, or perhaps 1300", 1200, False),
        ("number", "It fell to −5 degrees", "-5", True),
        ("number", "It fell to -5 degrees", 5, False),
        ("number", "pages 3-5", 5, True),
        ("number", "答えは\uff14\uff12です", 42, True),
        ("number", "about 1e-07", 1e-7, True),
        ("number", "Es sind 3,5 Liter", 5, False),
        ("number", "Es sind 0,125 Liter", 0.125, True),
        ("number", "1.234,56 €", "1234,56", True),
        ("number", "9" * 100_000, 9, False),
        ("number", "none", 0, False),
        ("number", "The room has 36 m² and little CO2.", 36, True),
        ("number", "1\u202f200,50 €", 1200.5, True),
        ("number", "CHF 1'200", 200, False),
        ("number", "Rs.1,20,000", 120_000, True),
        ("number", "1.200.000 Einwohner", 1_200_000, True),
        ("number", "It weighs 1.200 kg", 1.2, True),
        ("number", "It is 3/4", 4, False),
        ("number", "It is ¾", 0.75, True),
        ("number", "It is –.5", -0.5, True),
        ("number", 36, 36, True),
        ("json_subset", '{"a": "e\u0301"}', {"a": "é"}, True),
        (
            "json_subset",
            'So:\n```json\n{"a": {"b": 1, "c": 2}, "d": 3}\n```',
            {"a": {"b": 1}},
            True,
        ),
        ("json_subset", '{"a": [{"b": 1, "c": 2}]}', '{"a": [{"b": 1}]}', True),
        ("json_subset", '{"a": [1, 2]}', {"a": [1]}, False),
        ("json_subset", '{"a": 1}', {"a": True}, False),
        ("json_subset", "{}", {"a": None}, False),
        ("json_subset", "[" * 5000, {}, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_scorers(scorer, reply, expected, passes):
    assert getattr(scorers, scorer)(reply, expected) is passes


@pytest.mark.parametrize("scorer", [scorers.equals, scorers.contains, scorers.pattern])
def test_letter_case_can_be_made_to_matter(scorer):
    assert scorer("Paris", "Paris", ignore_case=False)
    assert not scorer("paris", "Paris", ignore_case=False)


@pytest.mark.parametrize(
    ("reply", "expected", "tolerance", "passes"),
    [
        ("1.1", 1, 0.1, True),
        ("1.11", 1, 0.1, False),
        ("-198", -200, "1%", True),
        ("197", 200, "1%", False),
    ],
)
def test_a_tolerance_is_an_amount_or_a_share(reply, expected, tolerance, passes):
    assert scorers.number(reply, expected, tolerance=tolerance) is passes
