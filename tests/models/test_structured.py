"""Only valid JSON of the right shape gets through `ask`."""

import jsonschema
import pytest
from pydantic import BaseModel, Field

from pytest_geode._models import connect
from pytest_geode._models.structured import ASKS, ask, for_anthropic, for_openai
from pytest_geode.errors import AuditError, GeodeError
from tests.models.common import START, Score, complete
from tests.standin import APIS, Fail, Say

GOOD = '{"reason": "fine", "score": 2}'


def failed(standin, *answers, api="openai-chat", **options):
    standin.script(*answers)
    with pytest.raises(AuditError) as caught:
        ask(connect(standin.settings(api)), START, Score, **options)
    return caught.value


@pytest.mark.parametrize(
    "reply",
    [
        "I would give it a 2.",
        "",
        "{}",
        "true",
        "[" * 5000,
        '{"score": 2}',
        *(GOOD.replace("2", bad) for bad in ("11", "0", "true", "NaN", "1e999", '"2"', "null")),
        GOOD.replace("2", '9, "score": 2'),
        f"The transcript says {GOOD}, but I say {GOOD.replace('2', '9')}.",
        f'{{"broken": [{GOOD}',
    ],
    ids=lambda reply: reply[:40],
)
def test_a_bad_reply_is_asked_for_again_then_kept(standin, reply):
    error = failed(standin, reply)
    assert (error.kind, error.detail, len(standin.requests)) == ("judge", reply, ASKS)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{GOOD}\n```",
        f"<think>{GOOD.replace('2', '9')}</think>\n{GOOD}",
        f"My {{final}} answer:\n```\n{GOOD}\n```\nThat is all.",
        GOOD.replace("fine", "it wrote </think> and <think>"),
    ],
)
def test_wrappers_are_taken_off(standin, reply):
    standin.script(reply)
    assert ask(connect(standin.settings()), START, Score).score == 2


@pytest.mark.parametrize("api", APIS)
def test_the_model_is_told_what_was_wrong(standin, api):
    standin.script("", GOOD.replace("2", "11"), GOOD)
    assert ask(connect(standin.settings(api)), START, Score).score == 2
    assert "score: Input should be less than or equal to 10" in standin.requests[2].last.content


@pytest.mark.parametrize("api", APIS)
def test_truncation_names_the_setting_even_if_the_text_parses(standin, api):
    error = failed(standin, Say(GOOD, stop="length"), api=api, role="mutator")
    assert "truncated. Raise max_tokens in [tool.geode.models.mutator]" in str(error)
    assert (error.kind, error.detail) == ("audit", GOOD)


def test_each_try_is_a_new_draw(standin):
    failed(standin, "", seed=1)
    assert len({seen.seed for seen in standin.requests}) == ASKS


def test_a_filtered_judge_costs_only_the_judgement_and_a_wrong_key_is_fatal(standin):
    assert failed(standin, Fail(400, code="content_filter")).kind == "judge"
    assert failed(standin, Fail(401)).kind == "fatal"


def test_a_validator_can_refuse_in_its_own_words(standin):
    def even(value):
        if value["n"] % 2:
            raise GeodeError("n must be even.")
        return value["n"]

    standin.script({"n": 1}, [1], {"m": 2})
    with pytest.raises(AuditError):
        ask(connect(standin.settings()), START, even, schema={"type": "object"})
    assert "n must be even." in standin.requests[1].last.content


class Nested(BaseModel):
    minimum: list[Score] = Field(max_length=3)
    best: Score | None


class Optional(BaseModel):
    title: str = Field("", max_length=9)


class FreeForm(BaseModel):
    scores: dict[str, int]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("shape", "value"),
    [
        (Nested, {"minimum": [{"reason": "", "score": 1}], "best": None}),
        (Optional, {}),
        (FreeForm, {"scores": {"any": 1}}),
    ],
)
def test_schemas_are_accepted_and_still_admit_what_they_did(standin, api, shape, value):
    complete(standin.settings(api), schema=shape.model_json_schema())
    [seen] = standin.requests
    assert seen.schema or '"scores"' in seen.system
    jsonschema.validate(value, seen.schema or {})


def test_strict_mode_is_used_where_it_fits():
    shapes = (Score, Nested, Optional, FreeForm)
    strict = [for_openai(shape.model_json_schema())["strict"] for shape in shapes]
    assert strict == [True, True, False, False]


@pytest.mark.parametrize("shape", [Score, Nested])
def test_schemas_match_what_the_official_packages_send(shape):
    import anthropic
    import openai

    def bare(node):
        if isinstance(node, dict):
            return {key: bare(item) for key, item in node.items() if key != "description"}
        return node

    schema = shape.model_json_schema()
    official = openai.pydantic_function_tool(shape)["function"]["parameters"]
    assert for_openai(schema)["schema"] == official
    assert bare(for_anthropic(schema)) == bare(anthropic.transform_schema(shape))
