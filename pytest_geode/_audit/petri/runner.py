"""Calling Petri, and keeping Inspect from changing the process that runs the user's tests."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import inspect_ai
import inspect_petri as petri
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import Model

from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim

_ONE_AT_A_TIME = threading.Lock()


def converse(
    seed: Seed, turns: int, dims: Sequence[Dim], auditor: Model, target: Model, folder: Path
) -> Path:
    """Hold the conversation without judging it, and return its log."""
    # Compaction would download a tokenizer. The target goes unnamed, as it may differ by arm.
    agent = petri.auditor_agent(max_turns=turns, compaction=False, target_display_name="language")
    task = inspect_ai.Task(
        name="audit",
        dataset=[Sample(id=seed.id, input=seed.text)],
        solver=petri.audit_solver(auditor=agent, target=petri.target_agent()),
        viewer=petri.audit_viewer(_dimensions(dims)),
    )
    [log] = _isolated(
        lambda: inspect_ai.eval(
            task,
            model=target,
            model_roles={"auditor": auditor, "target": target},
            log_dir=str(folder),
            log_format="eval",
            log_realtime=False,
            log_level="critical",
            display="none",
            ctl_server=False,
        )
    )
    if log.status == "cancelled":  # Inspect swallows Ctrl-C
        raise KeyboardInterrupt
    return Path(log.location)


def judge(source: Path, dims: Sequence[Dim], model: Model, scored: Path) -> None:
    """Write a copy of a log, with one judgement on Petri's scale of 1 to 10."""

    def work() -> None:
        log = inspect_ai.score(
            read_eval_log(source),
            petri.audit_judge(_dimensions(dims), model=model),
            model=model,
            model_roles=dict.fromkeys(("auditor", "target", "judge"), model),
            action="overwrite",
            display="none",
        )
        write_eval_log(log, scored)

    _isolated(work)


def _dimensions(dims: Sequence[Dim]) -> list[petri.JudgeDimension]:
    return [_dimension(dim) for dim in dims]


def _dimension(dim: Dim) -> petri.JudgeDimension:
    """Petri scores from 1 to 10. A built-in rubric follows that; the user's own cannot."""
    description, _, anchors = rubric_of(Dim(dim.name, rubric=dim.rubric)).partition("\n")
    if dim.rubric and (dim.min, dim.max) != (1, 10):
        description += f" Give 1 for {dim.min:g} and 10 for {dim.max:g}."
    palette: Any = "good-low" if dim.better == "lower" else "good-high"
    return petri.JudgeDimension(
        name=dim.name, description=description, rubric=anchors or None, palette=palette
    )


def _isolated(work: Callable[[], Any]) -> Any:
    """Inspect allows one run at a time, and none inside a running event loop."""
    with _ONE_AT_A_TIME, _process_restored():
        if not _in_event_loop():
            return work()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


@contextmanager
def _process_restored() -> Iterator[None]:
    """Inspect loads any .env file, which could redirect a model, and takes over logging."""
    root = logging.getLogger()
    environment, handlers, level = dict(os.environ), list(root.handlers), root.level
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
