"""Running a job as a pytest run of the user's own evals, for the commands that need audits."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_geode.errors import GeodeError
from pytest_geode.job import Job, Run
from pytest_geode.project import Project
from pytest_geode.signals import handling

PROGRESS = "geode: "
"""How the plugin begins each line that it prints while a run is under way."""


def run_job(
    project: Project,
    job: Job,
    pytest_args: Sequence[str] = (),
    *,
    progress: Callable[[str], None] = lambda line: None,
    log: Path | None = None,
) -> Run:
    """Run `job` and return its record, whatever the verdict. `log` receives pytest's output.

    A first Ctrl-C lets the audits in flight finish; the record then says `interrupted`.
    """
    with tempfile.TemporaryDirectory(prefix="geode-") as folder:
        spec, out = Path(folder, "job.json"), Path(folder, "run.json")
        spec.write_text(job.model_copy(update={"out": out}).model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", project.settings.evals, *pytest_args]
        output = _run([*command, "--color=no", f"--geode-job={spec}"], project.root, progress)
        if log:
            log.write_text(output, encoding="utf-8")
        if not out.exists():
            _, usage, message = output.partition("ERROR: ")
            cause = message.split("\n\n")[0] if usage else output[-3000:]
            raise GeodeError(f"pytest could not run {project.settings.evals}: {cause.strip()}")
        return Run.model_validate_json(out.read_bytes())


def _run(command: list[str], root: Path, progress: Callable[[str], None]) -> str:
    # In a session of its own, pytest gets each signal once: from here. Its standard input stays
    # open for as long as this process lives, which is how it knows to stop after a kill -9.
    with subprocess.Popen(
        command,
        cwd=root,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        lines = []
        with handling(process.terminate):
            for line in process.stdout or ():
                lines.append(line)
                if line.startswith(PROGRESS):
                    progress(line.removeprefix(PROGRESS).rstrip())
            process.wait()
    return "".join(lines)
