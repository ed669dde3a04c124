"""The page's commands, and what needs pytest in a process of its own."""

import shlex
import signal
import subprocess
import time

import pytest

from pytest_geode import GeodeError, calibrate_seeds
from tests.commands.pools.field import DIM, Field, Writer
from tests.sample_project import COMMAND, LEAN
from tests.snippets import snippets

PAGE = "docs/pools.md"


def test_the_pages_commands_and_snippets_run(field, standin, geode):
    standin.validate, standin.respond = False, Writer()
    field.project.settings(standin.toml("mutator"))
    field.evals(record='audit.record({"overrefusal": min(score, 9)})')
    for line in "".join(snippets(PAGE, "sh")).splitlines():
        program, *args = shlex.split(line)
        ran = geode(*args)
        assert (program, ran.code) == ("pytest-geode", 0), (line, ran)
    [settings] = snippets(PAGE, "toml")
    assert all(line in ran.out for line in settings.splitlines())
    for code in snippets(PAGE, "python"):
        exec(code, {})
    field.project.write("pyproject.toml", settings + 'champion = "evals/champion"\n')
    assert field.project.run("evals").ret == 0


@pytest.mark.slow
def test_workers_choose_the_same_pools_after_an_interrupt(project):
    field = Field(project)
    field.evals('while audit.seed.id == "mild" and os.path.exists("hold"): time.sleep(0.02)')
    hold = project.write("hold", "")
    options = ["--size", "2", "--held-out", "2", "--pilots", "2", "--", *LEAN]
    command = [
        COMMAND,
        "seeds",
        "calibrate",
        "field",
        *options,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any("mild" in call for call in project.calls):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        time.sleep(1)
        hold.unlink()
        assert "the same command continues" in process.stderr.read()
    assert process.returncode == 2
    assert not (field.path / "pools").exists()

    stored = len(project.calls)
    done = calibrate_seeds("field", size=2, held_out=2, pilots=2, workers=2, pytest_args=LEAN)
    assert done.bill.new_pilots == 20 - stored < 20
    assert len(set(project.calls)) == len(project.calls) == 20
    assert field.pool("working") == ["solid", "steady"]


def test_evals_that_cannot_run_are_named(project):
    Field(project).project.write("evals/test_scaffold.py", "import no_such_module")
    with pytest.raises(GeodeError, match="no_such_module"):
        calibrate_seeds("field", dim=DIM, pytest_args=LEAN)
