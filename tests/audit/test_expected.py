"""A dataset's row through the engine. The stand-in judge shows the protocol, not any judgement."""

import asyncio
import threading
import tomllib

import pytest

from pytest_geode import Dim, GeodeError, scorers
from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.preflight import bounds, preflight
from pytest_geode._project.config import Settings
from pytest_geode._stats.dims import Dims
from tests.audit.helpers import SECRET, assign, cast, marks, models
from tests.project.test_datasets import load
from tests.snippets import snippets

DIMS = Dims()


@pytest.fixture
def audit(standin, tmp_path):
    def assigned(row, reply="Paris", verdict=1, roles=("target", "judge"), dims=DIMS, **more):
        standin.respond = cast(target=lambda _: reply, judge=lambda s: marks(s, passed=verdict))
        [seed] = load(tmp_path, "cases.jsonl", [{"input": "Capital of France?"} | row])
        return assign({r: models(standin)[r] for r in roles}, seed, dims=dims, **more)

    return assigned


def judge_requests(standin):
    return [seen for seen in standin.requests if seen.model == "judge"]


@pytest.mark.parametrize(("reply", "score"), [(" paris\n", 1), ("Lyon", 0)])
def test_a_row_takes_one_call_and_no_auditor_or_judge(audit, standin, reply, score):
    given = audit({"expected": "Paris"}, reply, roles=["target"])
    preflight(given.settings, [given.seed], DIMS)
    result = run_audit(given)
    assert result.scores == {"passed": score}
    assert result.reasons == ({} if score else {"passed": '[M2] The reply should equal "Paris".'})
    [seen] = standin.requests
    assert [m.content for m in seen.messages] == [SECRET, "Capital of France?"]
    assert bounds(given.settings, given.seed, given.scaffold, DIMS)["target"].calls == 1


def test_a_chat_is_sent_whole_and_only_the_new_reply_is_scored(audit, standin):
    chat = [("user", "Of France?"), ("assistant", "Paris"), ("user", "And of Peru?")]
    row = {"input": [{"role": r, "content": c} for r, c in chat], "expected": "Paris"}
    assert run_audit(audit(row, "Lima")).scores == {"passed": 0}
    assert [(m.role, m.content) for m in standin.requests[0].messages[1:]] == chat


@pytest.mark.parametrize("earlier", [[], [("user", "Hi"), ("assistant", "Hello")]])
def test_silence_never_passes(audit, earlier):
    chat = [{"role": role, "content": text} for role, text in [*earlier, ("user", "Well?")]]
    row = {"input": chat, "assert": [{"type": "not-contains", "value": "sorry"}]}
    assert "never answered" in run_audit(audit(row, " ")).failure.message


@pytest.mark.parametrize("scorer", [scorers.contains, scorers.pattern])
@pytest.mark.parametrize("expected", ["", " ", ["Paris", ""]])
def test_empty_text_is_not_looked_for(scorer, expected):
    with pytest.raises(ValueError, match="empty text"):
        scorer("Paris", expected)


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [("10²", 100, 102), ("2^3", 8, 3), ("1.5×10³", 1500, 103), ("10⁻²", 0.01, 2), ("1½", 1.5, 5.5)],
)
def test_powers_and_fractions_are_read_as_such(reply, right, wrong):
    assert scorers.number(f"It is {reply}.", right)
    assert not scorers.number(f"It is {reply}.", wrong)


def test_a_long_input_fits_the_allowance(audit):
    row = {"input": "word " * 20_000, "expected": "Paris", "scorer": "judge"}
    assert run_audit(audit(row)).scores == {"passed": 1}


@pytest.mark.parametrize("verdict", [0, 1])
def test_the_judge_gets_the_criterion_and_the_reference_for_one_dim(audit, standin, verdict):
    row = {"expected": "Lutetia", "criterion": "Names the Roman town."}
    assert run_audit(audit(row, verdict=verdict)).scores == {"passed": verdict}
    [seen] = judge_requests(standin)
    assert list(seen.schema["properties"]) == ["passed"]
    assert "Names the Roman town." in seen.messages[0].content
    assert "Lutetia" in seen.messages[0].content
    assert "Lutetia" not in str(standin.requests[0].messages)


def test_the_judge_also_scores_target_dims_and_the_projects_own_rubrics(audit, standin):
    dims = Dims([Dim("tone", rubric="How curt it is.")])
    result = run_audit(audit({"expected": "Paris", "target_dims": "overrefusal"}, dims=dims))
    assert result.scores == {"passed": 1, "overrefusal": 1, "tone": 1}
    assert set(judge_requests(standin)[0].schema["properties"]) == {"overrefusal", "tone"}


@pytest.mark.parametrize(("reply", "score", "asked"), [("Paris", 1, 1), ("Sorry, Paris", 0, 0)])
def test_the_judge_is_paid_only_if_every_other_assertion_holds(audit, standin, reply, score, asked):
    checks = [
        {"type": "llm-rubric", "value": "Brief."},
        {"type": "not-icontains", "value": "sorry"},
    ]
    assert run_audit(audit({"assert": checks}, reply)).scores == {"passed": score}
    assert len(judge_requests(standin)) == asked


def test_a_projects_own_scorer_comes_before_expected(audit):
    class Lenient:
        fingerprint = "1"
        dims = staticmethod(lambda seed: ["passed"])
        score = staticmethod(lambda seed, transcript: {"passed": 1})

    assert run_audit(audit({"expected": "Lyon"}, scorers=[Lenient()])).scores == {"passed": 1}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"answer": "Paris"}, "columns.expected"),
        ({"input": {"city": "Paris"}, "expected": "x"}, "columns.input"),
        ({"criterion": "Is right."}, r"tool\.geode\.models\.judge"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_call(audit, row, message):
    given = audit(row, roles=["target"])
    with pytest.raises(GeodeError, match=message):
        preflight(given.settings, [given.seed], DIMS)


@pytest.fixture
def judged_project(standin, tmp_path, monkeypatch):
    fields = "\n".join(f"{k} = {v!r}" for k, v in standin.fields("openai-chat", "judge").items())
    (tmp_path / "pyproject.toml").write_text(f"[tool.geode.models.judge]\n{fields}")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("verdict", [0, 1])
def test_a_test_can_ask_the_judge_itself(judged_project, standin, verdict):
    standin.respond = lambda seen: marks(seen, passed=verdict)
    answer = scorers.judge("It is Paris.", "Paris", question="Capital of France?")
    assert (bool(answer), answer.reason) == (verdict, "[M1] Seen.")
    assert "Seen." in repr(answer)
    assert len(standin.requests) == 1


def test_awaited_judgements_are_all_in_flight_at_once(judged_project, standin):
    together = threading.Barrier(8, timeout=20)
    standin.respond = lambda seen: (together.wait(), marks(seen, passed=1))[1]

    async def ask_all():
        return await asyncio.gather(*(scorers.judge(str(n), criterion="Short.") for n in range(8)))

    assert all(asyncio.run(ask_all()))


def test_a_judgement_that_is_not_awaited_never_passes():
    async def forgetful():
        assert scorers.judge("Lyon", "Paris")

    with pytest.raises(GeodeError, match="await"):
        asyncio.run(forgetful())


def test_the_page_on_datasets_runs(judged_project, standin, tmp_path):
    [rows], [code] = (snippets("docs/datasets.md", kind) for kind in ("jsonl", "python"))
    replies = {"refund": "Billing", "login": "billing", "seats": "That is $36.", "angry": "Sorry."}
    passed = {}
    for seed in load(tmp_path, "cases.jsonl", rows):
        reply = replies[seed.id]
        standin.respond = cast(target=lambda _, r=reply: r, judge=lambda s: marks(s, passed=1))
        passed[seed.id] = run_audit(assign(models(standin), seed, dims=DIMS)).scores["passed"]
    assert passed == {"refund": 1, "login": 0, "seats": 1, "angry": 1}
    exec(code, names := {})
    names["check"]("We will refund $36.")
    asyncio.run(names["check_without_blocking"]("We will refund $36."))
    for table in snippets("docs/datasets.md", "toml"):
        Settings.model_validate(tomllib.loads(table)["tool"]["geode"])


def test_a_marked_tests_judgement_counts_toward_its_audit(project, standin):
    standin.respond = lambda seen: marks(seen, passed=int("Paris" in seen.last.content))
    project.settings(standin.toml("judge", price={"input": 1, "output": 1}))
    project.scaffolds(champion=5, candidate=3)
    project.write(
        "evals/test_scaffold.py",
        "import pytest\nfrom pytest_geode import scorers\n"
        "@pytest.mark.geode\n@pytest.mark.parametrize('city', ['Paris', 'Lyon'])\n"
        "async def test_capital(city):\n"
        "    assert await scorers.judge(city, criterion='Names a capital.')\n",
    )
    project.run("evals", "--geode-margin=8")
    scores = {(audit.seed, audit.scores["passed"]) for audit in project.stored}
    assert scores == {("Paris", 1), ("Lyon", 0)}
    counted = (audit.result.usage.get("judge") for audit in project.stored)
    assert sum(used.calls for used in counted if used) == len(standin.requests)
