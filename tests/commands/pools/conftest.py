import pytest

from pytest_geode._commands.pools import calibrate, generate, pilots, text  # noqa: F401 (loaded once, here)
from pytest_geode._project.runs import Run
from tests.commands.pools.field import Field
from tests.sample_project import LEAN


@pytest.fixture
def field(project, pytester, monkeypatch):
    """A project with candidates. Its pilots run through the plugin, but in this process."""

    def run_job(_, job, arguments, progress):
        spec, out = pytester.path / ".job.json", pytester.path / ".run.json"
        out.unlink(missing_ok=True)
        spec.write_text(job.model_copy(update={"out": out}).model_dump_json())
        plain = ("--assert=plain", "-p", "no:cacheprovider")
        pytester.inline_run(
            "evals", *LEAN, *plain, *arguments, f"--geode-job={spec}", no_reraise_ctrlc=False
        )
        return Run.model_validate_json(out.read_bytes())

    monkeypatch.setattr(pilots, "run_job", run_job)
    return Field(project)
