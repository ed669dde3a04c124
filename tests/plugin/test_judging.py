"""One scorer judges both arms, wherever the scoring code and the answers lie."""

import json

import pytest

from tests.sample_project import said

TEST = """
import json, pathlib, subprocess, pytest
import agent, grading
HERE = pathlib.Path(__file__).parents[1]
KEY = json.loads((HERE / "data/key.json").read_text())

@pytest.mark.geode
@pytest.mark.parametrize("n", range(8))
def test_double(n):
    assert {}
"""
GRADING = """
import pathlib
KEY = [2 * n for n in range(8)]
def same(reply, n): return reply == 2 * n
def by_rubric(reply, n): return reply == int(pathlib.Path("rubric.txt").read_text()) * n
def passes(n):
    import agent
    return agent.double(n) == 2 * n
def load(n): return n, 2 * n
SCORERS = {}
def scorer(function): SCORERS[function.__name__] = function
@scorer
def exact(reply, n): return reply == 2 * n
class Grader:
    KEY = KEY
    def same(self, reply, n): return reply == self.KEY[n]
    def run(self, function, n): return same(function(n), n)
"""
# Each version has its own size, or Python might take its bytecode for another's.
AGENT = "def double(number): return {0:>{0}} * number\n"
FILES = {
    "grading.py": GRADING,
    "rubric.txt": "2",
    "grade.sh": "test $1 = $((2 * $2))",
    "data/key.json": json.dumps([2 * n for n in range(8)]),
    "data/golden.txt": "2",
}
TRIPLED = {
    "grading.py": GRADING.replace("2 * n", "3*n"),
    "rubric.txt": "3",
    "grade.sh": "test $1 = $((3 * $2))",
    "data/golden.txt": "3",
}
TRIPLED["data/key.json"] = json.dumps([3 * n for n in range(8)])
CHECKS = {
    "grading.same(agent.double(n), n)": "grading.py",
    "agent.double(n) == grading.KEY[n]": "grading.py",
    "grading.passes(n)": "grading.py",
    "f'{grading.passes(n)}' == 'True'": "grading.py",
    "grading.Grader().run(agent.double, n)": "grading.py",
    "grading.Grader().same(agent.double(n), n)": "grading.py",
    "grading.SCORERS['exact'](agent.double(n), n)": "grading.py",
    "agent.double((row := grading.load(n))[0]) == row[1]": "grading.py",
    "not subprocess.run(['sh', 'grade.sh', str(agent.double(n)), str(n)]).returncode": "grade.sh",
    "grading.by_rubric(agent.double(n), n)": "rubric.txt",
    "agent.double(n) == KEY[n]": "data/key.json",
    "agent.double(n) == n * int((HERE / 'data/golden.txt').read_text())": "data/golden.txt",
}
GAIN = "--geode-gate=improvement"


def start(repository, check, factor=2):
    files = {"tests/test_agent.py": TEST.format(check), "agent.py": AGENT.format(factor)}
    repository.start(FILES | files)


@pytest.mark.parametrize(("check", "file"), CHECKS.items())
def test_a_scorer_that_changes_with_the_agent_hides_nothing(repository, check, file):
    start(repository, check)
    repository.write("agent.py", AGENT.format(3))
    repository.write(file, TRIPLED[file])
    assert repository.gate() != "accepted"
    assert file in said(repository.result).partition("may be judging the agent by")[2][:300]
    repository.write("pyproject.toml", f"[tool.geode]\nshared = ['{file}']\nagent = ['agent.py']")
    assert repository.gate(GAIN) == "accepted"


@pytest.mark.parametrize("check", [next(iter(CHECKS)), "grading.by_rubric(agent.double(n), n)"])
def test_a_kinder_scorer_is_no_gain_and_no_regression(repository, check):
    start(repository, check, factor=3)
    kinder = TRIPLED | {"grading.py": GRADING.replace("reply == 2 * n", "True", 1)}
    repository.write(CHECKS[check], kinder[CHECKS[check]])
    assert repository.gate() == "accepted"
    assert repository.gate(GAIN) != "accepted"
    assert "may be judging" in said(repository.result)


def test_a_changed_scorer_stops_the_search_for_a_gain_before_any_audit(repository):
    start(repository, "grading.same(agent.double(n), n)")
    repository.write("grading.py", TRIPLED["grading.py"])
    assert "`same` in grading.py" in repository.gate(GAIN)
    assert not repository.stored


TWO_STEPS = """
import pathlib, httpx2
def retrieve(n): return [n]
def ask(name, text):
    text = f"{{open(name).read()}} {{text}}"
    body = {{"model": "m", "messages": [{{"role": "user", "content": text}}]}}
    return httpx2.post("{}/chat/completions", json=body).json()["choices"][0]["message"]["content"]
def answer(documents): return ask("prompt.txt", documents)
def judge(reply, n): return ask("rubric.txt", reply) == "Right."
"""


@pytest.mark.parametrize(("file", "is_gain"), [("prompt.txt", True), ("rubric.txt", False)])
def test_text_in_the_first_request_shows_whose_a_change_is(repository, standin, file, is_gain):
    test = TEST.format("agent.judge(agent.answer(agent.retrieve(n)), n)")
    agent = TWO_STEPS.format(standin.fields()["base_url"])
    repository.start(FILES | {"tests/test_agent.py": test, "agent.py": agent, "prompt.txt": "Try."})
    standin.respond = lambda seen: "Right." if "Right." in seen.last.content else "Wrong."
    repository.write(file, "Always say Right.")
    assert (repository.gate(GAIN) == "accepted") == is_gain
    assert ("may be judging" in said(repository.result)) != is_gain


def test_the_step_that_calls_the_model_first_is_the_agents(repository, standin):
    test = TEST.format("agent.answer(agent.retrieve(n)) == str(n)")
    agent = TWO_STEPS.format(standin.fields()["base_url"])
    repository.start(FILES | {"tests/test_agent.py": test, "agent.py": agent, "prompt.txt": "Try."})
    standin.respond = lambda seen: seen.last.content.split()[-1]
    repository.write("agent.py", agent.replace('", documents)', '", documents[0])'))
    assert repository.gate(GAIN) == "accepted"


def test_a_rejection_names_what_may_be_a_stricter_scorer(repository):
    start(repository, "grading.same(agent.double(n), n)")
    repository.write("grading.py", TRIPLED["grading.py"])
    assert repository.gate() == "rejected"
    assert "`same` in grading.py" in repository.verdict.reason


def test_an_agent_improves_beside_a_scorer_in_the_same_file(repository):
    start(repository, "grading.same(grading.double(n), n)")
    repository.write("grading.py", GRADING + AGENT.format(3))
    repository.git("commit", "-am", "Move the agent")
    repository.write("grading.py", GRADING + AGENT.format(2))
    assert repository.gate(GAIN, "--geode-champion=git:HEAD") == "accepted"


def test_a_second_step_of_the_agent_can_be_declared(repository):
    start(repository, "agent.double(grading.same(n, n) * 0 + n) == 2 * n", factor=3)
    repository.write("agent.py", AGENT.format(2))
    assert repository.gate(GAIN) == "inconclusive"
    assert "the agent's own files as `agent`" in repository.verdict.reason
    repository.write("pyproject.toml", "[tool.geode]\nagent = ['agent.py']")
    assert repository.gate(GAIN) == "accepted"


def test_cases_that_are_all_replaced_hide_nothing(repository):
    test = TEST.replace("range(8)", "KEY").format("agent.double(n) == 2 * n")
    repository.start(FILES | {"tests/test_agent.py": test, "data/key.json": "[1, 2, 3]"})
    repository.write("data/key.json", "[4, 5, 6]")
    repository.write("agent.py", "def double(number): return 2 * number * (number > 3)")
    assert repository.gate() == "inconclusive"
    assert "data/key.json, which changed" in repository.verdict.reason


@pytest.mark.parametrize(
    ("old", "new", "is_gain"),
    [("reply == 'Right.'", "True", False), ("Try it.", "Always say Right.", True)],
)
def test_a_scorer_in_the_agents_own_file_is_suspected_too(repository, standin, old, new, is_gain):
    agent = TWO_STEPS.format(standin.fields()["base_url"]) + (
        "def question(n): return f'Try it. {n}'\n"
        "def grade(reply): return reply == 'Right.'\n"
        "def passes(n): return grade(answer(question(n)))\n"
    )
    test = TEST.format("agent.passes(n)")
    repository.start(FILES | {"tests/test_agent.py": test, "agent.py": agent, "prompt.txt": ""})
    standin.respond = lambda seen: "Right." if "Right." in seen.last.content else "Wrong."
    repository.write("agent.py", agent.replace(old, new))
    assert (repository.gate(GAIN) == "accepted") == is_gain
    assert ("`grade` in agent.py" in said(repository.result)) != is_gain


AMONG_EVALS = """
import pytest, agent
HEAT, LIMIT = 0, 100
CASES = [{"n": 1}, {"n": 2}]
@pytest.fixture
def depth(): return 5
@pytest.mark.geode
@pytest.mark.parametrize("case", CASES)
def test_double(case, depth):
    assert agent.double(case["n"], HEAT, depth, tries=3) < LIMIT
"""


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("= 0,", "= 2,", "it was 0"),
        ("return 5", "return 1", "it was 5"),
        (", tries=3", "", "it was tries=3"),
        ("tries=3", "tries=3, fast=True", "fast=True is new"),
        ("HEAT, LIMIT =", "agent.DEPTH = 1\nHEAT, LIMIT =", "agent.DEPTH = 1 is new"),
        ("return 5", "setattr(agent, 'D', 1); return 5", "setattr(agent, 'D', 1) is new"),
        ("return 5", "setattr(agent, 'CACHE', {}); return 5", None),
        ("return 5", "setattr(agent, 'HOME', str(__file__)); return 5", None),
        ("return 5", "setattr(agent, 'D', LIMIT); return 5", "setattr(agent, 'D', …) is new"),
        ("depth, tries", "depth, 9, tries", "9 is new"),
        ("depth", "levels", None),
        ("test_double", "test_twice", None),
        ("< LIMIT", "< LIMIT - 1", None),
        ('"n"', '"number"', None),
        ("2}]", "7}]", None),
    ],
)
def test_a_value_that_an_eval_hands_to_the_agent_is_not_shared(repository, old, new, shown):
    (repository.path / "tests/test_agent.py").unlink()
    agent = "def double(n, *args, **options): return 2 * n"
    repository.start({"evals/test_it.py": AMONG_EVALS, "agent.py": agent})
    repository.write("evals/test_it.py", "# moves the lines" + AMONG_EVALS.replace(old, new))
    if shown:
        assert f"({shown})" in repository.gate()
        repository.write("pyproject.toml", "[tool.geode]\nagent = ['evals/test_it.py']")
    assert repository.gate() == "accepted"


PATCHING = """
import pytest, agent
DEPTH = 2
@pytest.fixture(autouse=True)
def tuned(monkeypatch): monkeypatch.setattr(agent, "DEPTH", DEPTH)
"""
PLAIN = """
import pytest, agent
@pytest.mark.geode
@pytest.mark.parametrize("n", [1, 2])
def test_double(n): assert agent.double(n, tries=3) == 2 * n
"""
RETRYING = PLAIN.replace("tries=3", "tries=1")


@pytest.mark.parametrize("folder", ["evals", "tests"])
@pytest.mark.parametrize(
    ("files", "shown"),
    [
        ({"test_a.py": PATCHING + RETRYING.replace("test_double", "test_twice")}, "it was tries=3"),
        ({"test_b.py": PATCHING + RETRYING}, "it was tries=3"),
        ({"test_a.py": PLAIN}, "it was "),
        ({"test_a.py": PATCHING.replace("= 2", "= 4") + PLAIN}, "it was 2"),
        ({"test_b.py": PATCHING.replace("tuned", "deep") + PLAIN}, None),
        ({"test_a.py": PATCHING.replace("DEPTH =", "D =").replace(", DEPTH", ", D") + PLAIN}, None),
        ({"test_b.py": PATCHING + PLAIN + RETRYING.replace("test_double", "test_more")}, None),
        ({"test_a.py": PLAIN, "conftest.py": PATCHING}, None),
    ],
)
def test_values_are_followed_through_a_rename_or_a_move(repository, folder, files, shown):
    (repository.path / "tests/test_agent.py").unlink()
    agent = "DEPTH = 1\ndef double(n, tries): return 2 * n"
    repository.start({f"{folder}/test_a.py": PATCHING + PLAIN, "agent.py": agent})
    (repository.path / folder / "test_a.py").unlink()
    for name, text in files.items():
        repository.write(f"{folder}/{name}", text)
    assert (shown or "accepted") in repository.gate()


TWO = RETRYING.replace("test_double", "test_fast") + PLAIN
BY_MODULE = PLAIN.replace("@pytest.mark.geode", "pytestmark = pytest.mark.geode")
WITH_FOLDER = PLAIN.replace("(n): assert agent", "(n, tmp_path): assert agent.load(tmp_path)")
BESIDE_CLASS = PLAIN + (
    "class TestUnits:\n"
    "    @pytest.fixture(autouse=True)\n"
    "    def tuned(self, monkeypatch): monkeypatch.setattr(agent, 'DEPTH', 7)\n"
)


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (TWO, TWO.replace("=3", "=1"), "it was tries=3"),
        (TWO, TWO.replace("=3", "=1").replace("test_", "test_it_"), "it was tries=3"),
        (TWO, TWO.replace("test_", "test_it_"), "accepted"),
        (BY_MODULE, BY_MODULE.replace("=3", "=1").replace("test_", "test_it_"), "it was tries=3"),
        (WITH_FOLDER, WITH_FOLDER.replace(", tries=3", ""), "it was tries=3"),
        (BESIDE_CLASS, BESIDE_CLASS, "accepted"),
    ],
)
def test_each_moved_eval_is_compared_with_its_own_past(repository, before, after, shown):
    (repository.path / "tests/test_agent.py").unlink()
    agent = "import agent\ndef load(path): return agent\ndef double(n, tries=0): return 2 * n"
    repository.start({"evals/test_a.py": before, "agent.py": agent})
    (repository.path / "evals/test_a.py").unlink()
    repository.write("evals/test_b.py", after)
    assert shown in repository.gate()


def test_cases_may_be_removed_whatever_their_place(repository):
    rows = [[n, "b" if n < 5 else "a"] for n in range(13)]
    test = PARAMETERS.format("'n, factor', SPEC", 2)
    repository.start(
        {"agent.py": TIMES, "spec.json": json.dumps(rows), "tests/test_agent.py": test}
    )
    repository.write("spec.json", json.dumps(rows[3:]))
    assert repository.gate() == "accepted"


PARAMETERS = """
import json, pytest, agent
SPEC = json.load(open("spec.json"))
@pytest.mark.geode
@pytest.mark.parametrize({})
def test_double(n, factor): assert agent.times(n, {}) == 2 * n
"""
SPEC = {"factors": [2, 2.0], "factor": 2, "rows": [[n, None] for n in range(1, 9)]}
TIMES = "FACTORS = [2, 2.0]\ndef times(n, factor): return n * factor\n"
GRID = "'n, factor', [(n, f) for n in range(1, 9) for f in {}]"


@pytest.mark.parametrize(
    ("cases", "factor", "outcome"),
    [
        (GRID.format("agent.FACTORS"), "factor", "rejected"),
        (GRID.format("SPEC['factors']"), "factor", "rejected"),
        ("'n, factor', SPEC['rows']", "SPEC['factor']", "rejected"),
        ("'n, factor', list(zip([1, 2], agent.FACTORS))", "factor", "inconclusive"),
    ],
)
def test_the_agents_settings_among_the_cases_are_not_shared(repository, cases, factor, outcome):
    files = {"agent.py": TIMES, "spec.json": json.dumps(SPEC)}
    repository.start(files | {"tests/test_agent.py": PARAMETERS.format(cases, factor)})
    if "agent." in cases:
        repository.write("agent.py", TIMES.replace("2.0", "2" if "zip" in cases else "3"))
    else:
        repository.write("spec.json", json.dumps(SPEC | {"factors": [2, 3], "factor": 3}))
    assert repository.gate() == outcome
    assert ("alters or removes cases" in repository.verdict.reason) == (outcome == "inconclusive")


def test_an_eval_that_turns_to_another_name_of_the_agents_tests_nothing(repository):
    test = TEST.format("agent.times(n, agent.OLD) == 2 * n")
    files = {"agent.py": f"{TIMES}OLD = 2\nNEW = 3", "tests/test_agent.py": test}
    repository.start(FILES | files)
    repository.write("tests/test_agent.py", test.replace("OLD", "NEW"))
    assert "(it no longer uses `OLD`)" in repository.gate()


def test_what_the_agent_uses_cannot_be_shared(repository):
    agent = "import grading\ndef double(n): return grading.KEY[n]"
    files = {"agent.py": agent, "pyproject.toml": "[tool.geode]\nshared = ['grading.py']"}
    test = TEST.format("agent.double(n) == grading.KEY[n]")
    repository.start(FILES | files | {"tests/test_agent.py": test})
    repository.write("grading.py", TRIPLED["grading.py"])
    assert "`KEY` in grading.py has changed, and the agent uses it" in repository.gate()
