"""From an empty environment outside the checkout to a verdict."""

import os
import subprocess
import sys

import pytest

from tests.snippets import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd, env=None):
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_its_command_reach_a_verdict(tmp_path, source):
    """Both sources are made from the last commit. The git one is also used inside a repository."""
    uv = sys.executable, "-m", "uv"
    requirement, project = f"git+{ROOT.as_uri()}", tmp_path / "project"
    project.mkdir()
    if source == "wheel":
        run("git", "clone", ROOT, "clone", cwd=tmp_path)
        run(*uv, "build", "clone", "--out-dir=dist", cwd=tmp_path)
        [requirement] = tmp_path.glob("dist/*.whl")
    else:
        run("git", "init", cwd=project)
    run(*uv, "venv", f"--python={sys.executable}", "venv", cwd=tmp_path)
    run(*uv, "pip", "install", "--python=venv", requirement, cwd=tmp_path)
    env = {"PATH": f"{tmp_path / 'venv/bin'}:{os.environ['PATH']}", "HOME": str(tmp_path)}

    printed = run("pytest-geode", "init", "--ci=github", "--library", cwd=project, env=env)
    output = run("sh", "-c", printed.splitlines()[-1], cwd=project, env=env)
    assert "ACCEPTED" in output
    assert "[placeholder]" in (project / "geode-report.html").read_text()
    assert (
        f" @ {'git+' * (source == 'git')}file://"
        in (project / "evals/requirements.txt").read_text()
    )
    for pool in (ROOT / "seeds").glob("*/"):
        assert any((project / "evals/library" / pool.name).rglob("*.md"))
