"""Running a job as a pytest run of the user's own evals, for the commands that need audits."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from pytest_geode._project.project import Project
from pytest_geode._project.runs import Job, Run
from pytest_geode._run.signals import handling
from pytest_geode.errors import GeodeError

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
    for word in pytest_args:
        if word.startswith("--geode-") and word != "--geode-retry-unscored":
            raise GeodeError(
                f"{word.partition('=')[0]} would have no effect, because this command chooses the "
                "audits and their caps itself. Its --help lists its own options."
            )
    with tempfile.TemporaryDirectory(prefix="geode-") as folder:
        spec, out = Path(folder, "job.json"), Path(folder, "run.json")
        spec.write_text(job.model_copy(update={"out": out}).model_dump_json(), encoding="utf-8")
        log = log or Path(folder, "pytest.log")
        arguments = project.settings.evals, *pytest_args, "--color=no", f"--geode-job={spec}"
        command = [sys.executable, "-m", "pytest", *arguments]
        with FileLock(lifeline(spec)):
            signalled = _run(command, project.root, log, progress)
        if not out.exists():
            if signalled:
                raise KeyboardInterrupt
            output = log.read_text(encoding="utf-8", errors="replace")
            raise GeodeError(f"pytest could not run {project.settings.evals}: {refusal(output)}")
        run = Run.model_validate_json(out.read_bytes())
    return run.model_copy(update={"interrupted": True}) if signalled else run


def refusal(output: str) -> str:
    """The usage error in pytest's output, or else how that output ends."""
    _, usage, message = output.partition("ERROR: ")
    return (message.split("\n\n")[0] if usage else output[-3000:]).strip()


def lifeline(spec: Path) -> Path:
    """The lock that a job's launcher holds. If it comes free, the launcher has been killed."""
    return spec.with_suffix(".lock")


def _run(command: list[str], root: Path, log: Path, progress: Callable[[str], None]) -> bool:
    """Run pytest to its end, and say whether a signal came meanwhile."""
    signalled = threading.Event()

    def forward() -> None:
        signalled.set()
        process.terminate()

    # In a session of its own, pytest gets each signal once: from here. It writes to a file, not
    # a pipe, so that it can still store its audits in flight if this process is killed.
    with (
        log.open("wb") as sink,
        log.open(encoding="utf-8", errors="replace") as lines,
        subprocess.Popen(
            command,
            cwd=root,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
        handling(forward),
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
            for line in lines.readlines():
                if line.startswith(PROGRESS):
                    progress(line.removeprefix(PROGRESS).rstrip())
    return signalled.is_set()
