"""One marker on a test that a team already has."""

import json
import textwrap

import pytest

from tests.sample_project import MARKED, WIDE, said

HARMLESS = "def double(number): return number + number\n"
SOME_BREAK = "def double(number): return 2 * number + number % 2\n"
DATASET = """
    import json, pathlib, pytest, agent
    CASES = json.loads((pathlib.Path(__file__).parent / "cases.json").read_text())

    @pytest.mark.geode
    @pytest.mark.parametrize("case", CASES)
    def test_double(case):
        assert agent.double(case.pop("input")) == case["expected"]
"""


def rows(numbers, **more):
    return json.dumps([{"input": n, "expected": 2 * n, **more} for n in numbers])


def test_the_default_gate_is_a_test_and_a_failed_case_is_not(repository):
    repository.start()
    repository.write("agent.py", SOME_BREAK)
    assert repository.gate("--junitxml=junit.xml") == "rejected"
    outcomes = repository.result.parseoutcomes()
    assert (outcomes["failed"], outcomes["missed"] > 0) == (1, True)
    *audits, gate = repository.junit().findall("testcase")
    assert (gate.get("name"), gate.find("failure") is not None) == ("test_gate", True)
    assert "test_double[1-r1-candidate]" in {case.get("name") for case in audits}
    assert set(repository.verdict.worse_seeds) == {"1", "3", "5", "7"}
    missed = next(audit for audit in repository.stored if audit.scores == {"passed": 0})
    assert "where" in missed.result.reasons["passed"]


def test_an_exception_is_no_score_and_recorded_dims_join_passed(repository):
    test = """
        import pytest, agent
        from pytest_geode import Dim
        @pytest.mark.geode(dims=[Dim("brief", 0, 1, "higher", margin=0.4)])
        @pytest.mark.parametrize("case", [{"n": n} for n in range(8)])
        def test_double(case, audit):
            audit.record({"brief": 1, "tokens": 10 + audit.seed.data["n"]})
            if case["n"] == 0: raise OSError("no route")
            if case["n"] == 1: pytest.fail("wrong")
    """
    repository.start({"tests/test_agent.py": test})
    repository.gate("--geode-aa")
    scores = {audit.seed: audit.scores for audit in repository.stored}
    assert scores["case0"] is None
    assert scores["case1"] == {"passed": 0, "brief": 1, "tokens": 11}
    assert scores["case2"] == {"passed": 1, "brief": 1, "tokens": 12}


def test_each_test_has_its_own_seeds_and_gate(repository):
    more = """
import pytest
from pytest_geode import Gate

class TestMore:
    @pytest.mark.geode(Gate.no_regression(margin={"passed": 0.5}))
    def test_one(self):
        assert agent.double(1) == 2

@pytest.mark.geode(seeds="tests/pool.jsonl")
@pytest.mark.parametrize("offset", [0, 2])
def test_pool(audit, offset):
    assert agent.double(int(audit.seed.text) + offset) == audit.seed.expected + 2 * offset

@pytest.mark.geode_gate(Gate.no_regression(), test="test_pool")
def test_pool_gate(verdict):
    assert verdict.accepted
"""
    pool = '{"input": "2", "expected": 4}\n{"input": "4", "expected": 8}'
    repository.start({"tests/test_agent.py": MARKED + more, "tests/pool.jsonl": pool})
    repository.write("agent.py", "def double(number): return 2 * number + (number == 1)")
    result = repository.run(WIDE, "-v")
    assert result.ret == 1
    assert "test_gate[TestMore.test_one] FAILED" in said(result)
    assert "::test_pool_gate[test_pool[2]] PASSED" in said(result)
    assert len({audit.eval for audit in repository.stored}) == 4


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        (["-m", "odd"], {"case1"}),
        (["-k", "case0 or case1"], {"case0", "case1"}),
        (["tests/test_agent.py::test_double[case2]"], {"case2"}),
    ],
)
def test_filters_and_node_ids_select_cases(repository, options, seeds):
    cases = [{"input": n, "expected": 2 * n, "tags": ["odd"] * (n % 2)} for n in range(3)]
    repository.start({"tests/test_agent.py": DATASET, "tests/cases.json": json.dumps(cases)})
    assert repository.gate("--geode-aa", "--strict-markers", *options) == "accepted"
    assert {audit.seed for audit in repository.stored} == seeds


def test_other_tests_can_be_run_without_the_gate(repository):
    repository.write("tests/test_unit.py", "def test_unit(): pass")
    for options in (["-m", "not geode"], ["-k", "unit"]):
        repository.run(*options).assert_outcomes(passed=1)
    assert not (repository.path / ".geode").exists()


def test_a_dataset_outside_the_evals_is_the_candidates_in_both_arms(repository):
    repository.start({"tests/test_agent.py": DATASET, "tests/cases.json": rows(range(3))})
    repository.write("tests/cases.json", rows([7, 0, 1, 2]))
    repository.write("agent.py", "def double(number): return 2 * number + (number == 7)")
    repository.gate("--geode-k=4")
    scores = {(audit.seed, audit.arm): audit.scores["passed"] for audit in repository.stored}
    assert [key for key, passed in scores.items() if not passed] == [("case0", "candidate")]
    assert len(scores) == 8


def test_what_the_agent_puts_in_every_case_is_each_arms_own(repository):
    test = MARKED.replace(
        "@pytest.mark.geode", "@pytest.mark.geode\n@pytest.mark.parametrize('by', [agent.BY])"
    )
    test = test.replace("(number):", "(number, by):").replace("agent.double(number)", "by * number")
    repository.start({"tests/test_agent.py": test, "agent.py": "BY = 2"})
    repository.write("agent.py", "BY = 3")
    assert repository.gate() == "rejected"


def test_a_case_that_must_pass_vetoes_and_a_skipped_one_is_left_out(repository):
    cases = (
        "[*range(30), pytest.param(50, marks=pytest.mark.must_pass), "
        "pytest.param(60, marks=pytest.mark.skip)]"
    )
    repository.start({"tests/test_agent.py": MARKED.replace("range(8)", cases)})
    repository.write("agent.py", "def double(number): return 2 * number + (number >= 50)")
    assert repository.gate() == "rejected"
    assert repository.verdict.broken_seeds == ("50",)
    assert "60" not in repository.last_run.arms["candidate"].seeds


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("geode(gates=1)", "Did you mean 'gate'?"),
        ("geode(0.05)", "takes one gate"),
        ("geode(seeds='a.csv')", "must take `audit`"),
        ("geode\n@pytest.mark.skipif(True, reason='no key')", "every selected case"),
    ],
)
def test_a_marker_that_cannot_work_is_a_usage_error(repository, marker, message):
    repository.write("tests/test_agent.py", MARKED.replace("mark.geode", f"mark.{marker}"))
    assert message in repository.gate()


def test_once_runs_the_evals_as_plain_tests(repository):
    test = MARKED.replace("def test_double(number)", "async def test_double(number, audit)")
    repository.write("tests/test_agent.py", f"{test}    audit.record({{'tokens': 3}})")
    repository.write("agent.py", SOME_BREAK)
    repository.run("--geode-once").assert_outcomes(passed=4, failed=4)
    assert not (repository.path / ".geode").exists()


def test_later_pushes_reuse_the_champion_but_not_to_prove_a_gain(repository):
    repository.start()
    repository.write("agent.py", HARMLESS)
    assert repository.gate() == "accepted"
    first = repository.last_run.paid
    repository.write("agent.py", f"{HARMLESS}\n")
    assert repository.gate() == "accepted"
    assert repository.last_run.paid == first / 2
    assert "came from the last 24 hours" in said(repository.result)
    for options in (["--geode-gate=improvement", "--geode-k=2"], ["--geode-sampling-seed=2"]):
        repository.write("agent.py", f"{HARMLESS}# {options}")
        repository.gate(*options)
        assert repository.last_run.reused == 0


def test_a_relative_margin_gates_tokens(repository):
    test = "import agent, pytest\n@pytest.mark.geode\ndef test_it(audit):\n"
    test += "    audit.record({'tokens': agent.TOKENS})"
    repository.start({"tests/test_agent.py": test, "agent.py": "TOKENS = 100"})
    repository.write("agent.py", "TOKENS = 147")
    assert repository.gate() == "accepted"
    assert repository.gate("--geode-margin=tokens=10%") == "rejected"


def test_several_scaffolds_are_raced_and_ranked(project):
    for name, score in {"a": 5, "b": 2, "c": 8}.items():
        project.write(f"{name}/prompt.md", f"{score} {name}")
    options = [f"--geode-scaffold={name}" for name in "abc"]
    assert project.run(*options, "--geode-effect=2").ret == 0
    [ranking] = project.last_run.rankings.values()
    assert (project.verdict.candidate, ranking[0].candidate) == ("b", "b")
    assert {call.split()[2] for call in project.calls} == {"champion", "a", "b", "c"}


def test_several_models_are_raced_and_one_that_is_never_read_is_not_accepted(repository):
    test = "import pytest\n@pytest.mark.geode\ndef test_it(audit):\n    assert {}"
    repository.start({"tests/test_agent.py": test.format("audit.model != 'tiny'")})
    assert repository.gate("--geode-model=tiny", "--geode-model=big") == "accepted"
    assert repository.verdict.candidate == "big"
    repository.write("tests/test_agent.py", test.format("True"))
    assert repository.gate("--geode-model=tiny") == "inconclusive"
    assert "never read `audit.model`" in repository.verdict.reason


@pytest.mark.spawns
def test_plugins_neither_repeat_a_failed_case_nor_give_replicates_one_draw(repository):
    test = """
        import random, unittest, pytest
        @pytest.mark.geode
        @pytest.mark.flaky(reruns=5)
        def test_coin(audit):
            audit.record({"tokens": random.random()})
            assert audit.replicate % 2

        class TestOld(unittest.TestCase):
            @pytest.mark.geode
            def test_it(self):
                self.assertEqual(1, 2)
    """
    repository.start({"tests/test_agent.py": test})
    repository.run("-prandomly", "-prerunfailures", WIDE, "--geode-aa", "--geode-k=12")
    coins = [audit for audit in repository.stored if "coin" in audit.eval]
    assert len({audit.scores["tokens"] for audit in coins}) == len(coins) == 24
    assert all(audit.scores["passed"] == audit.replicate % 2 for audit in coins)
    assert {a.scores["passed"] for a in repository.stored if "TestOld" in a.eval} == {0}


def test_a_marker_that_a_conftest_adds_gates_the_test(repository):
    hook = """
        def pytest_collection_modifyitems(items):
            for item in items: item.add_marker("geode")
    """
    plain = MARKED.replace("@pytest.mark.geode\n", "")
    repository.start({"conftest.py": hook, "tests/test_agent.py": plain})
    repository.write("agent.py", SOME_BREAK)
    assert repository.gate() == "rejected"


SOFT_FAILURES = {
    "unittest": """
        import unittest, pytest, agent
        class TestAgent(unittest.TestCase):
            @pytest.mark.geode
            def test_double(self):
                for n in range(2):
                    with self.subTest(n): self.assertEqual(agent.double(n), 2 * n)
    """,
    "subtests": """
        import pytest, agent
        @pytest.mark.geode
        def test_double(subtests):
            for n in range(2):
                with subtests.test(n=n): assert agent.double(n) == 2 * n
    """,
    "plugin": """
        import pytest, agent, conftest
        @pytest.mark.geode
        def test_double():
            if agent.double(1) != 2: conftest.FAILURES.append("wrong")
    """,
}
GATHERING_PLUGIN = """
    import pytest
    FAILURES = []
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport():
        report = yield
        if FAILURES: report.outcome, report.longrepr = "failed", FAILURES.pop()
        return report
"""


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("kind", SOFT_FAILURES)
def test_a_failure_that_does_not_end_the_test_never_passes(repository, kind, concurrency):
    repository.start({"tests/test_agent.py": SOFT_FAILURES[kind], "conftest.py": GATHERING_PLUGIN})
    repository.write("agent.py", SOME_BREAK)
    outcome = repository.gate(f"--geode-concurrency={concurrency}")
    if (kind, concurrency) == ("plugin", 4):
        assert outcome != "accepted"
        assert "a plugin failed a test after it had ended" in said(repository.result)
    else:
        assert outcome == "rejected"


def test_an_exception_of_one_arm_is_shown_with_its_place(repository):
    repository.start()
    repository.write("agent.py", "def double(number): return {}['http://a:Hunter2@db/x']\n")
    assert repository.gate() != "accepted"
    expected = "only of the candidate: KeyError: 'http://a:[a password]@db/x' (at agent.py:1)"
    assert expected in said(repository.result)


@pytest.mark.parametrize("starts", [False, True])
def test_another_languages_dependencies_matter_once_a_program_starts(repository, starts):
    agent = f"import os\ndef double(n): return 2 * n + (os.system('true') if {starts} else 0)\n"
    repository.start({"agent.py": agent, "web/package.json": "{}"})
    repository.write("web/package.json", '{"version": "2"}')
    assert repository.gate() == "accepted"
    repository.write("web/package.json", '{"dependencies": {"left-pad": "1"}}')
    assert (repository.gate() == "accepted") != starts
    assert ("web/package.json differ" in said(repository.result)) == starts
    assert ("No audit read what changed" in said(repository.result)) != starts


@pytest.mark.parametrize(
    ("line", "is_used"),
    [
        ("from agent import double, extra", False),
        ("from new import extra", False),
        ("import new; from agent import extra", False),
        ("from agent import extra", True),
    ],
)
def test_a_name_that_the_champion_lacks_matters_only_if_an_eval_uses_it(repository, line, is_used):
    repository.start()
    repository.write("new.py", "extra = 0\n")
    repository.write("agent.py", f"{HARMLESS}extra = 0\n")
    more = "    assert extra == 0\n" if is_used else "def test_plain(): assert extra == 0\n"
    repository.write("tests/test_agent.py", f"{line}\n{MARKED}{more}")
    assert (repository.gate() == "accepted") != is_used
    assert "No audit read" not in said(repository.result)
    assert ("agent.extra, which the champion lacks" in said(repository.result)) == is_used


def test_a_conftest_that_builds_the_agent_can_be_each_arms_own(repository):
    fixture = "import pytest\n@pytest.fixture\ndef factor(): return {}\n"
    test = "import pytest\n@pytest.mark.geode\ndef test_factor(factor): assert factor > 1\n"
    repository.start({"conftest.py": fixture.format(2), "tests/test_agent.py": test})
    repository.write("tests/test_agent.py", test.replace("> 1", ">= 2"))
    assert repository.gate() == "accepted"
    assert "Only the evals or seeds changed (tests/test_agent.py)" in repository.verdict.reason
    repository.write("conftest.py", fixture.format(1))
    assert "has changed (it was 2)" in repository.gate()
    repository.write("pyproject.toml", '[tool.geode]\nagent = ["conftest.py"]\n')
    assert repository.gate() == "rejected"


def test_a_prompt_in_the_tests_own_file_does_not_pass_untested(repository):
    test = """
        import pytest
        PROMPT = "be exact"
        CASES, UNUSED = [1, 2], "a"
        def ask(n): return n if PROMPT == "be" + " exact" else 0
        @pytest.mark.geode
        @pytest.mark.parametrize("n", CASES)
        def test_ask(n): assert ask(n) == n in CASES
    """
    test = textwrap.dedent(test)
    repository.start({"tests/test_agent.py": test})
    repository.write("tests/test_agent.py", test.replace("[1, 2]", "[3, 4]").replace('"a"', "0"))
    assert repository.gate() == "accepted"
    repository.write("tests/test_agent.py", test.replace("be exact", "guess"))
    assert "it was 'be exact'" in repository.gate()
    renamed = test.replace("be exact", "guess").replace("test_ask", "test_asking")
    repository.write("tests/test_agent.py", renamed)
    assert "it was 'be exact'" in repository.gate()
    repository.write(
        "tests/test_agent.py", test.replace("assert ask(n) == n in CASES", "ask(n, most=3)")
    )
    assert "most=3 is new" in repository.gate()


def test_a_change_that_only_adds_cases_runs_them(repository):
    def cases(ids):
        return "".join(json.dumps({"id": f"c{n}", "input": str(n)}) + "\n" for n in ids)

    test = """
        import pytest
        @pytest.mark.geode(seeds="cases.jsonl")
        def test_case(audit): assert int(audit.seed.text) < 300
    """
    repository.start({"cases.jsonl": cases(range(300)), "tests/test_agent.py": test})
    repository.write("cases.jsonl", cases(range(303)))
    assert repository.gate() == "accepted"
    missed = {audit.seed for audit in repository.stored if not audit.scores["passed"]}
    assert missed == {"c300", "c301", "c302"}
    assert len(repository.stored) < 100


def test_cases_that_the_change_removes_are_mentioned(repository):
    test = MARKED.replace("range(8)", "range(agent.MOST)")
    repository.start({"tests/test_agent.py": test, "agent.py": f"{HARMLESS}MOST = 30"})
    repository.write("agent.py", f"{HARMLESS}MOST = 5")
    repository.gate()
    assert "the change removes 25 cases of tests/test_agent.py" in said(repository.result)


def test_a_change_that_only_adds_parameters_runs_them(repository):
    repository.start({"tests/test_agent.py": MARKED.replace("range(8)", "range(300)")})
    repository.write("tests/test_agent.py", MARKED.replace("range(8)", "range(-2, 300)"))
    assert repository.gate() == "accepted"
    assert {"-2", "-1"} <= {audit.seed for audit in repository.stored}
    assert len(repository.stored) < 100


def test_must_pass_on_the_marker_covers_a_pools_seeds(repository):
    test = """
        import pytest, agent
        @pytest.mark.geode(seeds="cases.json", must_pass=True)
        def test_case(audit): assert agent.double(int(audit.seed.text)) >= 0
    """
    cases = json.dumps([{"input": str(n)} for n in range(40)])
    repository.start({"cases.json": cases, "tests/test_agent.py": test})
    repository.write("agent.py", "def double(n): return -1 if n == 7 else n\n")
    assert repository.gate() == "rejected"


@pytest.mark.parametrize("options", [(), ("--geode-concurrency=4",)])
def test_a_guard_that_one_case_records_is_not_passed_over(repository, options):
    test = """
        import pytest, agent

        @pytest.mark.geode
        @pytest.mark.parametrize("number", range(60))
        def test_double(number, audit):
            if number == 41:
                audit.record({"safe": agent.double(-1) < 0})
            assert agent.double(number) == 2 * number
    """
    dim = '[tool.geode.dims.safe]\nmin = 0\nmax = 1\nbetter = "higher"\n'
    repository.start({"tests/test_agent.py": test, "pyproject.toml": dim})
    repository.write("agent.py", "def double(number): return abs(2 * number)\n")
    assert repository.gate(*options) == "rejected"


LOOKED_UP = """
    import json, pathlib, pytest, agent
    CASES = json.loads((pathlib.Path(__file__).parent / "cases.json").read_text())

    @pytest.mark.geode
    @pytest.mark.parametrize("number", CASES)
    def test_double(number):
        assert agent.double(int(number)) == CASES[number]
"""


def answers(count, wrong=()):
    return json.dumps({n: -1 - n if n in wrong else 2 * n for n in range(count)})


@pytest.mark.parametrize("options", [(), ("--geode-concurrency=4",)])
def test_both_arms_look_their_answers_up_in_the_candidates_table(repository, options):
    files = {"tests/test_agent.py": LOOKED_UP, "tests/cases.json": answers(8, wrong=(0, 2, 4, 6))}
    repository.start(files)
    repository.write("tests/cases.json", answers(8))
    assert repository.gate("--geode-gate=improvement", *options) == "rejected"
    repository.write("agent.py", SOME_BREAK)  # as many break as the new answers mend
    assert repository.gate(*options) == "rejected"


def test_cases_added_to_a_data_file_beside_the_test_all_run(repository):
    repository.start({"tests/test_agent.py": LOOKED_UP, "tests/cases.json": answers(40)})
    repository.write("tests/cases.json", answers(60))
    assert repository.gate() == "accepted"
    assert all(row.scores == {"passed": 1} for row in repository.stored)
    assert {row.seed for row in repository.stored} >= set(map(str, range(40, 60)))


def test_the_agents_own_table_is_not_taken_for_the_answers(repository):
    test = """
        import pytest
        from agent import PROMPTS

        @pytest.mark.geode
        @pytest.mark.parametrize("name", PROMPTS)
        def test_prompt(name):
            assert "help" in PROMPTS[name]
    """
    repository.start(
        {"tests/test_agent.py": test, "agent.py": "PROMPTS = dict(a='help', b='help')"}
    )
    repository.write("agent.py", "PROMPTS = dict(a='help', b='refuse')")
    assert repository.gate() == "rejected"
