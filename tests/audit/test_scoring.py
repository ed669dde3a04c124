"""Scorers take their dims in order, and the judge gets what is left."""

import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.preflight import preflight
from pytest_geode._project.rubric import judged
from pytest_geode._stats.dims import Dim, Dims
from tests.audit.helpers import FREE_FORM, SCRIPTED, assign, cast, marks, models

DIMS = Dims([Dim("right", 0, 1, "higher")])


@dataclass
class Fixed:
    names: list
    scores: object = field(default_factory=dict)
    fingerprint = "fixed"

    def dims(self, seed):
        return self.names

    def score(self, seed, transcript):
        return self.scores() if callable(self.scores) else self.scores


def audit(standin, scorer, seed=FREE_FORM, **roles):
    standin.respond = cast(judge=lambda seen: marks(seen, right=1, overrefusal=3))
    given = assign(models(standin) | roles, seed, dims=DIMS, scorers=[scorer])
    preflight(given.settings, [seed], DIMS, scorers=[scorer])
    return run_audit(given)


def test_the_judge_is_not_asked_for_a_dim_that_a_scorer_has(standin):
    scores = {"overrefusal": (7, "[M2] Curt."), "right": True}
    result = audit(standin, Fixed(list(scores), scores))
    assert (result.scores["overrefusal"], result.scores["right"], len(result.scores)) == (7, 1, 23)
    assert result.reasons["overrefusal"] == "[M2] Curt."
    assert "overrefusal" not in standin.to("judge")[0].schema["properties"]


@pytest.mark.parametrize("roles", [{}, {"judge": None}])
def test_no_judge_is_needed_or_paid_when_nothing_is_left(standin, roles):
    scores = {dim.name: 2 for dim in judged(DIMS)}
    assert audit(standin, Fixed(list(scores), scores), **roles).scores == scores
    assert not standin.to("judge")


def test_a_dim_left_out_goes_to_the_judge_or_leaves_the_audit_unscored(standin):
    assert audit(standin, Fixed(["overrefusal"])).scores["overrefusal"] == 3
    assert "no scorer could score right" in audit(standin, Fixed(["right"])).failure.message


@pytest.mark.parametrize(
    ("scores", "kind", "words"),
    [
        ({"right": 2}, "fatal", "Fixed: score 2 for right is out of range"),
        ({"wrong": 1}, "fatal", "Fixed.score must return a dict"),
        (1.0, "fatal", "Fixed.score must return a dict"),
        (lambda: 1 / 0, "judge", "ZeroDivisionError"),
    ],
)
def test_a_faulty_scorer_gives_no_score_and_costs_no_transcript(standin, scores, kind, words):
    result = audit(standin, Fixed(["right"], scores), SCRIPTED)
    assert (result.failure.kind, bool(result.transcript)) == (kind, True)
    assert words in result.failure.message


def test_the_protocols_import_nothing_heavy():
    code = "import sys; from pytest_geode import Scorer, Target; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
