"""What the terminal shows while audits run."""

import time
from collections.abc import Sequence

import pytest

from pytest_geode._format import dollars, duration, plain
from pytest_geode._project.records import Usage
from pytest_geode._report.terminal import estimate
from pytest_geode._run.eval_run import EvalRun
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import count

PREFIX = "geode: "
_LEAST_TIMED = 8


class Progress:
    """A terminal gets one live line in place of pytest's dots. A log gets a line now and then."""

    def __init__(self, config: pytest.Config) -> None:
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        quiet = config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) <= 0
        self.in_place = bool(self._terminal and self._terminal.isatty() and quiet)
        self._shows_output = config.getoption("capture") == "no"
        self._every = 0.1 if self.in_place else 15.0
        self._began = 0.0
        self._due = time.monotonic() + (0 if self.in_place else 5.0)
        self._showing = False

    def say(self, text: str) -> None:
        if self._terminal:
            self.clear()
            self._new_line()
            self._terminal.write(f"{PREFIX}{plain(text)}\n", flush=True)

    def show_output(self, text: str) -> None:
        """Under -s, what an audit printed appears when it has finished."""
        if self._terminal and self._shows_output and text:
            self.clear()
            self._terminal.write(plain(text), flush=True)

    def update(self, runs: Sequence[EvalRun]) -> None:
        self._began = self._began or time.monotonic()  # start-up says nothing of the audits' pace
        if not self._terminal or time.monotonic() < self._due:
            return
        line = self._status(runs)
        self._due = time.monotonic() + self._every
        if not self.in_place:
            self.say(line)
            return
        if not self._showing:
            self._new_line()
        width = self._terminal.config.get_terminal_writer().fullwidth - 1
        self._terminal.write_raw(f"\r{(PREFIX + plain(line))[:width]}\x1b[K", flush=True)
        self._showing = True

    def clear(self) -> None:
        if self._terminal and self._showing:
            self._terminal.write_raw("\r\x1b[K", flush=True)
            self._showing = False

    def likely_audits(self, runs: Sequence[EvalRun]) -> int:
        return sum(max(run.queue.likely_audits(), len(run.queue.running)) for run in runs)

    def _new_line(self) -> None:
        if self._terminal and self._terminal.config.get_terminal_writer().width_of_current_line:
            self._terminal.write("\n")

    def _status(self, runs: Sequence[EvalRun]) -> str:
        rows = [row for run in runs for row in run.results.rows.values()]
        parts = [count(len(rows), "audit")]
        if lost := sum(row.scores is None for row in rows):
            parts[0] += f" ({lost} unscored)"
        current = next((run for run in runs if not run.finished), runs[-1])
        parts += [text for each in current.verdicts().values() if (text := _estimate(each))][:1]
        if cost := sum((u for run in runs for u in run.results.usage.values()), Usage()).cost:
            parts.append(dollars(cost))
        paid = sum(len(run.results.paid) for run in runs) - 1
        if paid >= _LEAST_TIMED and (left := self.likely_audits(runs)):
            parts.append(f"about {duration(left * (time.monotonic() - self._began) / paid)} left")
        return ", ".join(parts)


def _estimate(verdict: Verdict) -> str | None:
    """The target's difference or, with no target, that of the guard nearest its margin."""
    watched = [dim for dim in verdict.dims if dim.role == "target"] or sorted(
        (dim for dim in verdict.dims if dim.margin),
        key=lambda dim: (-dim.high if dim.better == "lower" else dim.low) / (dim.margin or 1),
    )
    return estimate(watched[0]) if watched else None
