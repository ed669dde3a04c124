"""A change of answers or scorer that trips the champion hides no regression of the agent."""

import json

import pytest

from tests.sample_project import said

TEST = """
import json, pathlib, pytest, agent
CASES = json.loads((pathlib.Path(__file__).parent / "cases.json").read_text())

@pytest.mark.geode
@pytest.mark.parametrize("n, label", CASES)
def test_label(n, label):
    assert agent.label(n) == label
"""
LOOKING_UP = TEST.replace("= json", "= dict(json").replace("text())", "text()))")
LOOKING_UP = LOOKING_UP.replace("n, label", "n").replace("== label", "== CASES[n]")
CHECKED = "ran the former ones as a check"
POOL = """
[tool.geode]
seeds = "evals/cases.jsonl"
models.target = {api = "callable", callable = "agent:reply"}
"""
REPLY = "def reply(messages): return label(int(messages[-1]['content'])) or '?'"
OUTCOMES = pytest.mark.parametrize(("right", "outcome"), [(4, "inconclusive"), (10, "accepted")])


def agent(word, right_of_ten=10):
    return f"def label(n): return f'{word}{{n}}' if n % 10 < {right_of_ten} else ''\n"


def cases(word, size=20):
    return json.dumps([[n, f"{word}{n}"] for n in range(size)]).replace("], ", "],\n")[:-1] + "\n]"


def seeds(word):
    rows = ({"id": f"s{n}", "input": str(n), "expected": f"{word}{n}"} for n in range(20))
    return "\n".join(map(json.dumps, rows))


def start(repository, test=TEST, files=()):
    (repository.path / "tests/test_agent.py").unlink()
    own = {"evals/test_it.py": test, "evals/cases.json": cases("no"), "agent.py": agent("no")}
    repository.start(own | dict(files))


@pytest.mark.parametrize("test", [TEST, LOOKING_UP])
@pytest.mark.parametrize("option", ["-n0", "-n2", "--geode-gate=improvement", "--geode-k=2"])
def test_new_answers_hide_no_regression(repository, test, option):
    start(repository, test)
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number", 4))
    assert repository.gate(option) == "inconclusive"
    assert "former evals: The pass rate regressed from 1 to" in repository.verdict.reason
    assert (repository.gate(option), repository.last_run.paid) == ("inconclusive", 0)
    repository.write("agent.py", agent("number"))
    assert repository.gate(option) == "accepted"
    assert CHECKED in said(repository.result)
    assert ("it is easy to beat" in said(repository.result)) == ("improvement" not in option)
    assert (repository.gate(option), repository.last_run.paid) == ("accepted", 0)


@OUTCOMES
@pytest.mark.parametrize(("file", "name"), [("test_it", "test_label"), ("test_new", "test_new")])
def test_a_scorer_that_crashes_on_the_old_format_hides_none(repository, right, outcome, file, name):
    start(repository)
    (repository.path / "evals/test_it.py").unlink()
    test = TEST.replace("(n) ==", "(n)[0] ==").replace("test_label", name)
    test = test.replace("CASES)", f"CASES, ids='{name}{{}}'.format)")
    repository.write(f"evals/{file}.py", test)
    repository.write("agent.py", agent("no", right).replace("return ", "return [")[:-1] + "]")
    assert repository.gate(f"evals/{file}.py") == outcome


def test_harder_evals_may_come_with_an_agent_that_meets_some_of_them(repository):
    start(repository, TEST.replace("(n) ==", "(n).lower() =="), {"agent.py": agent("NO")})
    repository.write("evals/test_it.py", TEST)
    repository.write("agent.py", "def label(n): return f'no{n}' if n % 2 else f'NO{n}'")
    assert repository.gate() == "accepted"
    assert len({each.cache_key for each in repository.stored}) == 4


def test_a_dim_that_only_todays_evals_score_needs_no_past(repository):
    start(repository, files={"agent.py": agent("no", 5)})
    marked = "from pytest_geode import Dim\n@pytest.mark.geode(dims=[Dim('size')])"
    test = TEST.replace("@pytest.mark.geode", marked)
    repository.write(
        "evals/test_it.py", test.replace("l):", "l, audit):\n    audit.record({'size': 2})")
    )
    repository.write("agent.py", agent("no"))
    assert repository.gate("--geode-margin=size=3") == "accepted"
    assert repository.last_run.paid < 300


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"evals/cases.json": cases("no", 25)}, agent("no")),
        ({"evals/test_it.py": f"# A comment\n{TEST}def helper(): pass"}, agent("no")),
        ({"evals/test_it.py": TEST.replace("== label", "in (label, '')")}, agent("no")),
        ({"evals/cases.json": cases("no").replace("no1", "one")}, agent("no", 5)),
    ],
    ids=["added cases", "added code", "champion at its best", "same agent"],
)
def test_nothing_is_paid_where_nothing_can_be_hidden(repository, files, code):
    start(repository, files={"agent.py": agent("no", 5)})
    for name, text in (files | {"agent.py": code}).items():
        repository.write(name, text)
    assert repository.gate() == "accepted"
    assert CHECKED not in said(repository.result)


@pytest.mark.parametrize("name", ["cases.jsonl", "renamed.jsonl"])
def test_the_seeds_of_a_pool_are_checked_too(repository, name):
    files = {"pyproject.toml": POOL, "evals/cases.jsonl": seeds("no")}
    start(repository, "def test_it(audit): audit.run()", files | {"agent.py": agent("no") + REPLY})
    (repository.path / "evals/cases.jsonl").unlink()
    repository.write(f"evals/{name}", seeds("number"))
    repository.write("pyproject.toml", POOL.replace("cases.jsonl", name))
    repository.write("agent.py", agent("number", 4) + REPLY)
    assert repository.gate() == "inconclusive"
    assert "under its former evals" in repository.verdict.reason
    repository.run("--geode-once").assert_outcomes(passed=8, failed=12)


def test_a_cap_in_the_check_gives_no_acceptance(repository):
    test = TEST.replace("l):", "l, audit):\n    audit.record({}, cost=float('no' in label))")
    start(repository, test)
    repository.write("evals/cases.json", cases("id"))
    repository.write("agent.py", agent("id") + "# A comment")
    assert repository.gate("--geode-max-cost=2.5") == "inconclusive"
    assert "not yet checked" in repository.verdict.reason
    assert repository.gate("--geode-max-cost=100") == "accepted"


@pytest.mark.parametrize(("right", "outcome"), [(4, "rejected"), (10, "accepted")])
def test_added_cases_that_the_champion_fails_hide_no_regression(repository, right, outcome):
    start(repository, files={"agent.py": agent("no").replace("if n", "if n < 20 and n")})
    repository.write("evals/cases.json", cases("no", 60))
    repository.write("agent.py", agent("no", right).replace("if n", "if n >= 20 or n"))
    assert repository.gate() == outcome
    assert ("Without them: " in repository.verdict.reason) == (outcome == "rejected")


def test_answers_that_change_places_are_an_edit(repository):
    def files(shift, right):
        rows = [[n, "ab"[(n + shift) % 2]] for n in range(20)]
        code = f"def label(n): return 'ab'[(n + {shift}) % 2] * (n % 10 < {right})"
        return {"evals/cases.json": json.dumps(rows, indent=2), "agent.py": code}

    start(repository, LOOKING_UP, files(0, 10))
    for name, text in files(1, 4).items():
        repository.write(name, text)
    assert repository.gate() == "inconclusive"


@OUTCOMES
@pytest.mark.parametrize("dim", [("other", 10), ("fit", 100), ("fit", 1)])
def test_a_dim_that_is_renamed_or_rescaled_hides_none(repository, dim, right, outcome):
    def files(name, top, score):
        body = f"audit.record({{'{name}': {top} * ({score})}})"
        test = TEST.replace("l):", "l, audit):").replace("assert agent.label(n) == label", body)
        settings = f"[tool.geode.dims.{name}]\nmin = 0\nmax = {top}\nbetter = 'higher'"
        return {"evals/test_it.py": test, "pyproject.toml": settings}

    exact, sloppy = "agent.label(n) == label", "agent.label(n).lower() == label"
    start(repository, files=files("fit", 10, sloppy) | {"agent.py": agent("NO")})
    for name, text in (files(*dim, exact) | {"agent.py": agent("no", right)}).items():
        repository.write(name, text)
    assert repository.gate(f"--geode-margin={dim[0]}={0.3 * dim[1]}") == outcome
    assert ("rescale a dim" in repository.verdict.reason) == (outcome != "accepted")


def test_a_budget_that_suits_the_gate_is_not_refused_for_the_check(repository):
    start(repository, files={"agent.py": agent("no", 1)})
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number"))
    options = "--geode-effect=0.3", "--geode-margin=passed=0.05", "--geode-max-audits=60"
    assert repository.run(*options).ret == 0


@OUTCOMES
def test_each_candidate_of_a_race_is_checked(repository, right, outcome):
    test = TEST.replace("l):", "l, audit):").replace("agent.", "[audit.model] and agent.")
    start(repository, test)
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number", right))
    assert repository.gate("--geode-model=a", "--geode-model=b") == outcome
    [ranking] = repository.last_run.rankings.values()
    assert [each.outcome for each in ranking] == [outcome] * 2


@pytest.mark.parametrize(("word", "outcome"), [("numbr", "inconclusive"), ("number", "accepted")])
def test_new_answers_that_both_arms_miss_hide_no_regression(repository, word, outcome):
    start(repository)
    rows = [[n, f"number{n}" if n % 4 else f"no{n}"] for n in range(20)]
    repository.write("evals/cases.json", json.dumps(rows))
    repository.write("agent.py", f"def label(n): return f'{word}{{n}}' if n % 4 else f'no{{n}}'")
    assert repository.gate() == outcome


@pytest.mark.parametrize(("right", "outcome"), [("n > 0", "inconclusive"), ("True", "accepted")])
def test_a_new_answer_hides_no_break_of_a_must_pass_case(repository, right, outcome):
    marked = "[pytest.param(*CASES[0], marks=pytest.mark.must_pass), *CASES[1:]])"
    start(repository, TEST.replace("CASES)", marked))
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", f"def label(n): return f'number{{n}}' * ({right})")
    assert repository.gate() == outcome


@pytest.mark.parametrize(("word", "outcome"), [("number", "inconclusive"), ("no", "accepted")])
def test_former_evals_that_cannot_be_collected_vouch_for_nothing(repository, word, outcome):
    start(repository, TEST.replace("cases.json", "absent.json"))
    repository.write("evals/test_it.py", TEST)
    repository.write("evals/cases.json", cases(word))
    repository.write("agent.py", agent(word, 4 if word == "number" else 10) + "# A comment")
    assert repository.gate() == outcome
    assert ("could not be collected" in repository.verdict.reason) == (outcome != "accepted")


@pytest.mark.parametrize(
    ("mark", "right", "outcome"),
    [
        ("", 4, "inconclusive"),
        ("", 10, "accepted"),
        ("@pytest.mark.geode\n@pytest.mark.skip", 4, "accepted"),
        ("pytest.importorskip('absent')\n@pytest.mark.geode", 4, "accepted"),
    ],
)
def test_a_plain_test_has_a_past_and_a_skipped_one_has_none(repository, mark, right, outcome):
    start(repository, TEST.replace("@pytest.mark.geode", mark))
    repository.write("evals/test_it.py", TEST)
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number", right))
    assert repository.gate() == outcome, said(repository.result)


def recording(dim, score="float(agent.label(n) == label)"):
    body = f"audit.record({{'{dim}': {score}}})"
    return TEST.replace("l):", "l, audit):").replace("assert agent.label(n) == label", body)


def declared(dim, margin=0.3):
    return f"[tool.geode.dims.{dim}]\nmin = 0\nmax = 1\nbetter = 'higher'\nmargin = {margin}\n"


@OUTCOMES
@pytest.mark.parametrize("is_table", [False, True])
def test_a_field_added_to_each_case_is_an_edit(repository, is_table, right, outcome):
    test = TEST.replace('"n, label", CASES', '"n", range(20)' if is_table else '"n", CASES')
    test = test.replace("(n, label):", f"(n):\n    case = {'CASES[n]' if is_table else 'n'}")
    test = test.replace("(n) == label", "(case['n']) == case.get('start', '') + case['label']")
    rows = [{"n": n, "label": f"no{n}"} for n in range(20)]
    start(repository, test, {"evals/cases.json": json.dumps(rows, indent=1)})
    repository.write("evals/cases.json", json.dumps([r | {"start": "x"} for r in rows], indent=1))
    repository.write("agent.py", agent("xno", right))
    assert repository.gate() == outcome


@OUTCOMES
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_switch_to_another_dataset_is_an_edit(repository, is_committed, right, outcome):
    new = {"evals/new.jsonl": seeds("number")}
    files = {
        "pyproject.toml": POOL,
        "evals/cases.jsonl": seeds("no"),
        "agent.py": agent("no") + REPLY,
    }
    start(repository, "def test_it(audit): audit.run()", files | (new if is_committed else {}))
    repository.write("evals/new.jsonl", seeds("number"))
    repository.write("pyproject.toml", POOL.replace("cases.jsonl", "new.jsonl"))
    repository.write("agent.py", agent("number", right) + REPLY)
    assert repository.gate() == outcome


@pytest.mark.parametrize("test", [TEST, recording("fit")], ids=["assert", "dim"])
def test_a_score_that_moves_to_another_dim_hides_no_regression(repository, test):
    start(repository, test, {"pyproject.toml": declared("fit")})
    repository.write("pyproject.toml", declared("fit") + declared("other"))
    repository.write("evals/test_it.py", recording("other"))
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number", 4))
    assert repository.gate() == "inconclusive"


def test_a_dim_with_a_new_margin_is_still_comparable(repository):
    start(repository, recording("fit"), {"pyproject.toml": declared("fit")})
    repository.write("pyproject.toml", declared("fit", 0.25))
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number"))
    assert repository.gate() == "accepted"


@OUTCOMES
@pytest.mark.parametrize("folder", ["evals/rubric", "rubric"])
def test_the_former_evals_have_their_own_rubric(repository, folder, right, outcome):
    rubric = "---\ndescription: Fit\n---\nScore it."
    files = {"pyproject.toml": f"[tool.geode]\nrubric = '{folder}'", f"{folder}/fit.md": rubric}
    test = recording("fit", "10 - 9 * (agent.label(n).lower() == label)")
    start(repository, test, files | {"agent.py": agent("NO")})
    (repository.path / folder / "fit.md").rename(repository.path / folder / "other.md")
    repository.write("evals/test_it.py", test.replace("fit", "other").replace(".lower()", ""))
    repository.write("agent.py", agent("no", right))
    assert repository.gate("--geode-margin=other=3") == outcome


@OUTCOMES
def test_a_filter_may_name_a_renamed_eval(repository, right, outcome):
    start(repository)
    repository.write("evals/test_it.py", TEST.replace("test_label", "test_new"))
    repository.write("evals/cases.json", cases("number"))
    repository.write("agent.py", agent("number", right))
    assert repository.gate("-k", "test_new") == outcome
    assert CHECKED in said(repository.result)


def test_a_race_goes_to_the_best_candidate_that_passes_the_check(repository):
    test = TEST.replace("l):", "l, audit):").replace("label(n)", "label(n, audit.model)")
    code = "def label(n, model): return f'no{{n}}' * ({})".format
    start(repository, test, {"agent.py": code("n < 20")})
    repository.write("evals/cases.json", cases("no", 60))
    repository.write("agent.py", code("n >= 20 or n % 10 < 4 if model == 'a' else n < 30"))
    assert repository.gate("--geode-model=a", "--geode-model=b") == "accepted"
    [ranking] = repository.last_run.rankings.values()
    assert [(v.candidate, v.outcome) for v in ranking] == [("b", "accepted"), ("a", "rejected")]
