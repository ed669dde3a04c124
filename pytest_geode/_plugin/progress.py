"""What the terminal shows while audits run."""

import time

import pytest

from pytest_geode._format import dollars, duration, plain
from pytest_geode._plugin.auditing import Auditing
from pytest_geode._project.records import Usage
from pytest_geode._report.terminal import estimate
from pytest_geode._run.job_runner import PROGRESS
from pytest_geode._stats.verdict import ARMS, Verdict
from pytest_geode.errors import count


class Progress:
    """A terminal gets one live line in place of pytest's dots. A log gets a line now and then."""

    def __init__(self, config: pytest.Config) -> None:
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        quiet = config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) <= 0
        self.in_place = bool(self._terminal and self._terminal.isatty() and quiet)
        self._every = 0.1 if self.in_place else 1.0 if config.option.geode_job else 15.0
        self._began = time.monotonic()
        self._due = self._began + (0 if self.in_place else min(self._every, 5.0))
        self._showing = False

    def say(self, text: str) -> None:
        if self._terminal:
            self.clear()
            self._new_line()
            self._terminal.write(f"{PROGRESS}{plain(text)}\n", flush=True)

    def restart_clock(self) -> None:
        """Start-up and ordinary tests say nothing of the audits' pace."""
        self._began = time.monotonic()

    def update(self, auditing: Auditing) -> None:
        if not self._terminal or time.monotonic() < self._due:
            return
        line = _status(auditing, time.monotonic() - self._began)
        self._due = time.monotonic() + self._every
        if not self.in_place:
            self.say(line)
            return
        if not self._showing:
            self._new_line()
        width = self._terminal.config.get_terminal_writer().fullwidth - 1
        self._terminal.write_raw(f"\r{(PROGRESS + plain(line))[:width]}\x1b[K", flush=True)
        self._showing = True

    def clear(self) -> None:
        if self._terminal and self._showing:
            self._terminal.write_raw("\r\x1b[K", flush=True)
            self._showing = False

    def _new_line(self) -> None:
        if self._terminal and self._terminal.config.get_terminal_writer().width_of_current_line:
            self._terminal.write("\n")


def _status(auditing: Auditing, elapsed: float) -> str:
    results, verdicts = auditing.results, auditing.verdicts().values()
    done = [ticket.track for ticket in results.entries]
    parts = [count(len(done), "audit")]
    if lost := sum(entry.scores is None for entry in results.entries.values()):
        parts[0] += f" ({lost} unscored)"
    parts += [text for verdict in verdicts if (text := _estimate(verdict))][:1]
    for name, lineup in auditing.selection.roster.arms.items():
        if name not in ARMS:
            parts.append(f"{name} {done.count(name)}/{lineup.size}")
    if cost := sum(results.usage.values(), Usage()).cost:
        parts.append(dollars(cost))
    ahead = sum(track in ARMS for track in done) - max((v.audits for v in verdicts), default=0)
    more = max((verdict.more_audits or 0 for verdict in verdicts), default=0)
    left = max(more - ahead, 0) + auditing.plan.measurements_left
    if results.paid and (left or auditing.plan.running):
        pace = elapsed / len(results.paid)
        parts.append(f"about {duration(max(left, len(auditing.plan.running)) * pace)} left")
    return ", ".join(parts)


def _estimate(verdict: Verdict) -> str | None:
    """The target's difference or, with no target, that of the guard nearest its margin."""
    watched = [dim for dim in verdict.dims if dim.role == "target"] or sorted(
        (dim for dim in verdict.dims if dim.margin),
        key=lambda dim: (-dim.high if dim.better == "lower" else dim.low) / (dim.margin or 1),
    )
    return estimate(watched[0]) if watched else None
