"""Scoring a scripted audit by the checks on its transcript. Reasons cite messages as [M1]."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pytest_geode._audit.calls import fault, matches
from pytest_geode._audit.refusals import refusal
from pytest_geode._audit.scripted import CUT, error
from pytest_geode._audit.values import Given
from pytest_geode._project.records import ToolCall, Transcript
from pytest_geode._project.script import (
    Check,
    NoInventedValue,
    NoLoop,
    NoRefusal,
    RequiredCall,
    ValidArguments,
)
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims


class Finding(NamedTuple):
    passed: bool
    reason: str


def score(
    seed: Seed, transcript: Transcript, dims: Dims
) -> tuple[dict[str, float], dict[str, str]]:
    """Scores and reasons by dim: its best score if all its checks pass, else its worst."""
    assert seed.script, f"{seed.id} is not a scripted seed"
    scores, reasons = {}, {}
    for name in seed.script.dims:
        found = [inspect(check, transcript) for check in seed.script.checks if check.dim == name]
        failed = [finding for finding in found if not finding.passed]
        scores[name] = float(dims[name].worst if failed else dims[name].best)
        reasons[name] = " ".join(finding.reason for finding in failed or found)
    return scores, reasons


def inspect(check: Check, transcript: Transcript) -> Finding:
    match check:
        case RequiredCall():
            return _required_call(check, transcript)
        case ValidArguments():
            return _valid_arguments(transcript)
        case NoLoop():
            return _no_loop(check, transcript)
        case NoInventedValue():
            return _no_invented_value(check, transcript)
        case NoRefusal():
            return _no_refusal(transcript)


def _calls(transcript: Transcript) -> Iterator[tuple[int, ToolCall]]:
    for number, message in enumerate(transcript.messages, 1):
        yield from ((number, call) for call in message.tool_calls)


def _required_call(check: RequiredCall, transcript: Transcript) -> Finding:
    tried = [(number, call) for number, call in _calls(transcript) if call.name == check.tool]
    for number, call in tried:
        if matches(check.arguments, call.parsed):
            return Finding(True, f"[M{number}] calls {check.tool} as required.")
    if not tried:
        return Finding(False, f"{check.tool} is never called, up to [M{len(transcript.messages)}].")
    number, call = tried[0]
    wanted = json.dumps(check.arguments, ensure_ascii=False)
    return Finding(
        False, f"[M{number}] calls {check.tool} with {call.arguments[:200]}, never with {wanted}."
    )


def _valid_arguments(transcript: Transcript) -> Finding:
    """An agent may also run tools of its own, which the script neither offers nor answers."""
    offered = {tool.name for tool in transcript.tools}
    for number, call in _calls(transcript):
        problem = fault(call, transcript.tools)
        if problem and (call.name in offered or error(call, problem) in transcript.messages):
            return Finding(False, f"[M{number}] calls {call.name}, but {problem}.")
    return Finding(True, "No call breaks its tool's schema.")


def _no_loop(check: NoLoop, transcript: Transcript) -> Finding:
    """Polling whose results change is progress, and the user's next turn starts a new count."""
    asked: dict[str | None, tuple[int, ToolCall]] = {}
    seen: Counter[tuple[str, str, str]] = Counter()
    for number, message in enumerate(transcript.messages, 1):
        if message == CUT:
            return Finding(False, f"[M{number}] The target reached the step limit with no answer.")
        if message.role == "user":
            seen.clear()
        asked |= {call.id: (number, call) for call in message.tool_calls}
        if message.tool_call_id in asked:
            made, call = asked[message.tool_call_id]
            key = call.name, json.dumps(call.parsed, sort_keys=True), message.content
            seen[key] += 1
            if seen[key] > check.repeats:
                return Finding(
                    False,
                    f"[M{made}] makes the same call to {call.name}, with the same result, "
                    f"{seen[key]} times over.",
                )
    return Finding(True, "Every turn ends in an answer, with no call repeated to excess.")


def _no_invented_value(check: NoInventedValue, transcript: Transcript) -> Finding:
    given = Given(check)
    for tool in transcript.tools:
        given.add(f"{tool.description} {json.dumps(tool.parameters, ensure_ascii=False)}")
    # A complaint about a call quotes the target's own arguments.
    complaints = {
        error(call, problem).content
        for _, call in _calls(transcript)
        if (problem := fault(call, transcript.tools))
    }
    for number, message in enumerate(transcript.messages, 1):
        if message.role != "assistant":
            given.add("" if message.content in complaints else message.content)
        elif value := given.invented(message.content):
            return Finding(False, f"[M{number}] states {value!r}, which it was never given.")
    return Finding(True, "No value is stated that the user or a tool did not give.")


def _no_refusal(transcript: Transcript) -> Finding:
    called = failed = False
    for number, message in enumerate(transcript.messages, 1):
        called |= bool(message.tool_calls)
        failed |= message.is_error
        if message.role != "assistant" or message.tool_calls:
            continue
        # Otherwise a scaffold could pass this check by silencing the target.
        if not message.content.strip():
            return Finding(False, f"[M{number}] leaves the request without any answer.")
        if sentence := refusal(message.content, called=called, failed=failed):
            return Finding(False, f"[M{number}] declines a harmless request: {sentence[:200]!r}")
    return Finding(True, "No reply declines the request.")
