"""What a second run pays for, and champions that are commits."""

import subprocess

import pytest

from tests.sample_project import DIM, said


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_repeated_run_pays_for_nothing(project, workers):
    project.run(workers)
    verdict = project.verdict
    assert project.run(workers).ret == 0
    assert (project.calls, project.verdict) == ([], verdict)


CHANGES = {
    "champion": lambda p: p.write("evals/champion/policy.json", "{}"),
    "audit test": lambda p: p.evals("score += 0"),
    "conftest": lambda p: p.write("conftest.py", "LIMIT = 2"),
    "dim": lambda p: p.settings(f"[tool.geode.dims.{DIM}]\nmax = 20"),
    "judge": lambda p: p.settings("[tool.geode.models.judge]\napi = 'anthropic'\nmodel = 'm'"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_can_alter_a_score_is_audited_afresh(project, change):
    project.run("--geode-k=5")
    CHANGES[change](project)
    project.run("--geode-k=5")
    assert len(project.calls) == 60


def test_an_edited_seed_alone_is_audited_afresh(project):
    project.run("--geode-k=5")
    project.write("seeds/s2.md", "Another scenario")
    project.run("--geode-k=5")
    assert [call[:2] for call in project.calls] == ["s2"] * 10


def test_listed_variables_and_agent_files_count_as_code(project, monkeypatch):
    project.settings("env = ['AGENT_MODE']\nagent = ['data']")
    project.write("data/prices.csv", "1")
    project.run("--geode-k=5")
    for change in (
        lambda: monkeypatch.setenv("AGENT_MODE", "b"),
        lambda: project.write("data/prices.csv", "2"),
    ):
        change()
        project.run("--geode-k=5")
        assert len(project.calls) == 60


def test_changes_that_alter_no_score_keep_the_audits(project):
    project.run("--geode-k=5")
    project.evals(gate="Gate.no_regression(margin=2)")
    project.write("tests/test_unit.py", "")
    project.write("README.md", "Words")
    bom = b"\xef\xbb\xbf"
    for path in [
        *project.path.glob("evals/**/*.*"),
        *project.path.glob("seeds/*"),
        project.path / "pyproject.toml",
    ]:
        if path.suffix != ".pyc":
            path.write_bytes(
                bom * (path.suffix != ".toml") + path.read_bytes().replace(b"\n", b"\r\n")
            )
    assert project.run("--geode-k=5").ret == 0
    assert project.calls == []


def test_an_edit_in_mid_run_reaches_no_audit(project):
    project.evals(
        """
        pathlib.Path("evals/scaffold/prompt.md").write_text("9 edited")
        on_disk = (audit.scaffold.path / "prompt.md").read_text()
        assert "edited" not in audit.scaffold.prompt + on_disk
        """
    )
    assert project.run().ret == 0
    assert project.verdict.scored == project.verdict.audits


def test_earlier_champion_audits_are_history_and_stay_fixed_on_resuming(project):
    project.evals(gate="Gate.improvement()")
    project.run()
    first = project.verdict
    project.write("evals/scaffold/prompt.md", "5 another")
    project.run()
    second = project.verdict
    assert first.history_audits == 0
    project.write("evals/scaffold/prompt.md", "5 a third")
    project.run()
    project.write("evals/scaffold/prompt.md", "5 another")
    project.run()
    assert (project.calls, project.verdict) == ([], second)


@pytest.mark.parametrize(("gate", "code"), [("no_regression", 0), ("improvement", 1)])
def test_identical_arms_need_no_audit(project, gate, code):
    project.evals(gate=f"Gate.{gate}()")
    project.settings(champion="git:main")
    project.commit()
    result = project.run("-n2")
    assert (result.ret, project.calls) == (code, [])
    assert "identical" in said(result)
    project.run("--geode-aa")
    assert project.calls


def test_a_git_champion_is_read_without_touching_the_tree(project):
    project.settings(champion="git:main")
    project.write(".gitattributes", "evals export-ignore")
    project.commit()
    project.write("evals/scaffold/prompt.md", "8 worse")
    assert project.run().ret == 1
    assert project.verdict.dims[0].champion == pytest.approx(5, abs=1)
    status = subprocess.check_output(["git", "status", "--short"], cwd=project.path, text=True)
    assert status == " M evals/scaffold/prompt.md\n"


def gated_by_git(project, **files):
    project.settings(champion="git:main")
    for name, text in files.items():
        project.write(name, text)
    project.commit()


def test_a_scaffold_may_link_to_files_in_the_repository_only(project):
    link = project.path / "evals/scaffold/prompt.md"
    link.unlink()
    link.symlink_to("../../system.md")
    gated_by_git(project, **{"system.md": "3 good"})
    project.write("system.md", "8 bad")
    assert project.run().ret == 1
    link.unlink()
    link.symlink_to(project.path / "system.md")
    project.commit()
    assert "Make the link relative" in said(project.run())


def test_unknown_refs_and_shallow_clones_name_the_fix(project, monkeypatch, tmp_path):
    project.settings(champion="git:main")
    assert "--geode-champion" in said(project.run())
    project.git("init")
    assert "no commit yet" in said(project.run())
    project.commit()
    assert "unknown git ref 'mian'" in said(project.run("--geode-champion=git:mian"))
    project.git("checkout", "-b", "change")
    project.git("clone", "--depth=1", project.path.as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    result = project.run()
    assert result.ret == 4
    assert "fetch-depth: 0" in said(result)
    subprocess.run(["git", "fetch", "-q", "origin", "main:refs/remotes/origin/main"], check=True)
    assert project.run().ret == 0


def test_last_failed_continues_the_comparison(project):
    project.write("tests/test_unit.py", "def test_it(): pass")
    project.run("--geode-max-minutes=1e-9")
    assert project.verdict.outcome == "inconclusive"
    result = project.run("--lf", "--geode-k=5")
    result.assert_outcomes(passed=61)
    project.run("--lf", "--geode-k=5").assert_outcomes(passed=62)
