"""Markers and filters, the tests around the audits, and input that must be refused."""

import shutil

import pytest

from tests.sample_project import DIM, LEAN, said


def audited(project):
    return {call.split()[0] for call in project.calls}


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        (["-m", "overrefusal"], {"s0", "s1"}),
        (["-m", "overrefusal or odd"], {"s0", "s1", "s3", "s5"}),
        (["-k", "s4 and not test_gate", "--deselect=evals/test_scaffold.py::test_gate"], {"s4"}),
    ],
)
def test_filters_select_seeds_and_never_drop_the_gate(project, workers, options, seeds):
    project.scaffolds(champion=3, candidate=8)
    result = project.run(workers, "--strict-markers", *options)
    assert (result.ret, audited(project)) == (1, seeds)
    assert project.verdict.outcome == "rejected"


def test_markers_are_listed_and_never_act(project):
    project.write("seeds/deep/er/s9.md", "---\ntags: [skip, two words]\n---\nNested")
    assert {"@pytest.mark.tag_skip:", "@pytest.mark.two_words:"} <= set(
        said(project.run("--markers")).split()
    )
    assert project.run("-m", "two_words").ret == 0
    assert audited(project) == {"s9"}


def test_collect_only_lists_the_seeds_and_touches_nothing(project):
    result = project.run("--collect-only", "-q", "--geode-k=5", "-m", "odd")
    assert result.outlines[0] == "evals/test_scaffold.py::test_audit[s1]"
    assert result.outlines[3] == "evals/test_scaffold.py::test_gate"
    assert "tests collected" in said(result)
    assert not (project.path / ".geode").exists()


BAD_RUNS = {
    "selects no seed": lambda p: ["-m", "stuck_in_loops"],
    "has no audits to judge": lambda p: ["evals/test_scaffold.py::test_gate"],
    "seeds does not exist": lambda p: shutil.rmtree(p.path / "seeds"),
    "holds no seeds": lambda p: [seed.unlink() for seed in (p.path / "seeds").iterdir()],
    "s1.md, line": lambda p: p.write("seeds/s1.md", "---\ntags: [a\n---\nText"),
    "duplicate seed id 's1'": lambda p: p.write("seeds/more/s1.md", "Again"),
    "Did you mean 'overrefusal'?": lambda p: p.write(
        "seeds/s1.md", "---\ntarget_dims: [overefusal]\n---\nText"
    ),
    "s1 targets an unknown dim 'pace'": lambda p: p.write(
        "seeds/s1.md", "---\ntarget_dims: [pace]\n---\nText"
    ),
    "[tool.geode.dims.speed]": lambda p: ["--geode-target=speed"],
    "Did you mean 'max_cost'?": lambda p: p.settings("max_costs = 3"),
    "evals/nowhere does not exist": lambda p: ["--geode-champion=evals/nowhere"],
    "geode_gate takes one gate": lambda p: p.evals(gate="1.0"),
    "--geode-k must be above 0": lambda p: ["--geode-k=0"],
}


@pytest.mark.parametrize(
    ("message", "workers"),
    [*((m, "-n0") for m in BAD_RUNS), ("selects no seed", "-n2"), ("s1.md, line", "-n2")],
)
def test_bad_input_is_a_usage_error_before_any_audit(project, message, workers):
    options = BAD_RUNS[message](project)
    result = project.run(workers, *filter(None, options if isinstance(options, list) else ()))
    assert (result.ret, project.calls) == (4, [])
    assert said(result).count(message) == 1


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (f"audit.record({{'{DIM}': 11}})", "score 11 for broken_tool_use is out of range"),
        (f"audit.record({{'{DIM}': float('nan')}})", "out of range"),
        ("audit.record({'speed': 3})", "[tool.geode.dims.speed]"),
        (f"try: audit.record({{'{DIM}': 0}})\nexcept Exception: pass", "out of range"),
        ("audit.run()", "needs a target"),
        (f"audit.record({{'{DIM}': 1}}, cost=-1)", "number of dollars"),
    ],
)
def test_a_mistake_in_the_audit_test_stops_the_run_at_once(project, record, message):
    project.evals(record=record)
    result = project.run()
    assert (result.ret, len(project.calls)) == (1, 1)
    assert message in said(result)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_gate_file_that_cannot_be_imported_stops_the_run(project, workers):
    path = project.path / "evals/test_scaffold.py"
    path.write_text(path.read_text().split("@pytest.mark")[0])
    project.write("evals/test_gate.py", "import missing_module")
    result = project.run(workers)
    assert (result.ret, project.calls) == (2, [])
    assert "missing_module" in said(result)


@pytest.mark.parametrize(
    "options",
    [
        ["-n0"],
        *(
            ["-n2", f"--dist={mode}"]
            for mode in ("load", "loadfile", "loadgroup", "worksteal", "each")
        ),
    ],
)
def test_ordinary_tests_run_beside_the_audits(project, options):
    project.write(
        "tests/test_unit.py",
        "import pytest\n@pytest.mark.parametrize('n', range(7))\ndef test_it(n): assert n != 3",
    )
    result = project.run(*options, "--geode-k=5")
    copies = 2 if "--dist=each" in options else 1
    result.assert_outcomes(passed=61 + 6 * copies, failed=copies)
    assert (project.verdict.outcome, len(project.calls)) == ("accepted", 60)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_run_without_audits_is_left_alone(project, workers):
    project.settings("nonsense = 1", champion="git:nowhere")
    project.write(
        "tests/test_unit.py",
        "import pytest\n@pytest.fixture\ndef audit(): return 1\ndef test_it(audit): assert audit",
    )
    slow = "import os, time\ntime.sleep(os.environ.get('PYTEST_XDIST_WORKER') == 'gw1')"
    project.write("tests/test_slow_to_collect.py", slow)
    project.run(workers, "tests").assert_outcomes(passed=1)
    assert not (project.path / ".geode").exists()


def test_a_project_without_settings_loads_almost_nothing(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_light():
            assert "pydantic" not in sys.modules
        """
    )
    pytester.runpytest_subprocess(*LEAN).assert_outcomes(passed=1)


def test_an_audit_test_without_settings_is_told_of_init(pytester):
    pytester.makepyfile("def test_audit(audit): pass")
    result = pytester.runpytest_inprocess(*LEAN)
    assert result.ret == 4
    assert "pytest-geode init" in said(result)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_fixtures_live_across_audits_and_are_torn_down(project, workers):
    project.write(
        "evals/conftest.py",
        """
import pytest
@pytest.fixture(scope="module", autouse=True)
def agent():
    print("up", file=open("fixture.log", "a"))
    yield
    print("down", file=open("fixture.log", "a"))
""",
    )
    assert project.run(workers).ret == 0
    assert (project.path / "fixture.log").read_text().split() == [
        "up",
        "down",
    ] * 2  # audits, then gate
