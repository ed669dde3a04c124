"""A marked test on 1,000 cases, beside pydantic-evals and Inspect, with one pydantic-ai agent.

The model is the loopback stand-in. It takes 2 seconds a call, and answers each case rightly at the
rate measured for gpt-4o on a case of CRUXEval, whatever the prompt, so every change is harmless.
Each tool keeps 200 calls in flight. Needs the [frameworks] and [others] extras, and $GEODE_SHARED.
"""

import argparse
import json
import os
import random
import sys
import time
from contextlib import contextmanager
from statistics import fmean

from benchmarks.suites import (
    geode,
    git,
    outcome,
    scratch,
    shared_rows,
    start_repository,
    timed,
    write,
)
from pytest_geode._format import table
from tests.standin import StandIn

CASES, SECONDS, IN_FLIGHT, PUSHES = 1000, 2.0, 200, 5
AGENT = """\
from pydantic_ai import Agent

PROMPT = "Answer with a number. This is version {version}."
agent = Agent("openai-chat:gpt-4o", instructions=PROMPT)

async def answer(question):
    return (await agent.run(question)).output
"""
WAITING = f"""\
import asyncio

async def answer(question):  # version {{version}}
    return await asyncio.sleep({SECONDS}, str(2 * int(question.split()[-1])))
"""
TEST = """\
import json, pathlib
import pytest
from agent import answer

CASES = json.loads(pathlib.Path("cases.json").read_text())

@pytest.mark.geode
@pytest.mark.parametrize("case", CASES)
async def test_answer(case):
    assert await answer(case["question"]) == case["answer"]
"""
# Both arms in one process, one after the other, so that it pays for its imports once.
PYDANTIC_EVALS = f"""\
import json, pathlib, asyncio
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
from agent import agent, answer

rows = json.loads(pathlib.Path("cases.json").read_text())
cases = [Case(inputs=row["question"], expected_output=row["answer"]) for row in rows]
dataset = Dataset(name="cases", cases=cases, evaluators=[EqualsExpected()])

async def main():
    for prompt in ("Answer with a number.", "Answer with one number."):
        with agent.override(instructions=prompt):
            await dataset.evaluate(answer, max_concurrency={IN_FLIGHT}, progress=False)

asyncio.run(main())
"""
INSPECT = f"""\
import json, pathlib
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import exact
from inspect_ai.solver import solver
from agent import answer

@solver
def ask():
    async def solve(state, generate):
        state.output.completion = await answer(state.input_text)
        return state
    return solve

rows = json.loads(pathlib.Path("cases.json").read_text())
for arm in range(2):
    samples = [Sample(input=row["question"], target=row["answer"]) for row in rows]
    eval(Task(samples, solver=ask(), scorer=exact()), max_samples={IN_FLIGHT}, display="none")
"""
OTHERS = {"pydantic-evals": PYDANTIC_EVALS, "Inspect": INSPECT}


@contextmanager
def model(seconds):
    rates = [float(row["gpt-4o"]) for row in shared_rows("cases.csv")]

    def respond(seen):
        time.sleep(seconds)
        number = int(seen.last.content.split()[-1])
        return str(2 * number) if random.random() < rates[number % len(rates)] else "I cannot tell."

    with StandIn(respond, validate=False) as standin:
        os.environ.update(OPENAI_BASE_URL=f"{standin.url}/v1", OPENAI_API_KEY="not-a-key")
        yield standin


@contextmanager
def project(agent=AGENT):
    cases = [{"question": f"Double {n}", "answer": str(2 * n)} for n in range(CASES)]
    files = {"cases.json": json.dumps(cases), "test_agent.py": TEST}
    with scratch() as root:
        yield start_repository(root, files | {"agent.py": agent.format(version=0)})


def push(root, standin, version, *options, agent=AGENT):
    """Commit another prompt and gate it. Returns the timing, the calls and the outcome."""
    write(root, {"agent.py": agent.format(version=version)})
    git(root, "commit", "-qam", "Reword the prompt")
    standin.requests.clear()
    timing, run = geode(root, f"--geode-concurrency={IN_FLIGHT}", *options)
    print(f"{outcome(run)}: {len(standin.requests)} calls, {run.spare} spare, {timing}", flush=True)
    return timing, len(standin.requests), outcome(run)


def verdict():
    """The mean of three verdicts, each from an empty store, against running both arms."""
    with model(SECONDS) as standin:
        ours = []
        for version in (1, 2, 3):
            with project() as root:
                ours.append(push(root, standin, version))
        timings, our_calls, _ = zip(*ours, strict=True)
        for name, program in OTHERS.items():
            standin.requests.clear()
            with project() as root:
                theirs, calls = timed(root, sys.executable, "-c", program), len(standin.requests)
            if theirs.code or calls != 2 * CASES:
                sys.exit(f"{name} made {calls} calls and exited with {theirs.code}")
            yield f"seconds, against {name}", fmean(t.wall for t in timings), theirs.wall, 0.5
            yield "calls", fmean(our_calls), calls, 1 / 3
            yield "peak MB", max(t.megabytes for t in timings), theirs.megabytes, 4
            yield "CPU seconds", fmean(t.cpu for t in timings), theirs.cpu, None


def fixed(k=3):
    """The ideal is the calls' seconds over the number in flight. Start-up counts against it."""
    for name, agent in {"pydantic-ai": AGENT, "an agent that only waits": WAITING}.items():
        with model(SECONDS) as standin, project(agent) as root:
            timing, *_ = push(root, standin, 1, f"--geode-k={k}", agent=agent)
        ideal = 2 * k * CASES * SECONDS / IN_FLIGHT
        yield f"seconds at K={k} with {name}, against the ideal", timing.wall, ideal, 1.15


def pushes(in_flight=IN_FLIGHT):
    """Calls only, so the model is quicker here. Separate comparisons each have an empty store."""
    versions, apart, option = range(1, PUSHES + 1), 0, f"--geode-concurrency={in_flight}"
    with model(SECONDS * in_flight / IN_FLIGHT / 4) as standin:
        with project() as root:
            together = sum(push(root, standin, version, option)[1] for version in versions)
        for version in versions:
            with project() as root:
                apart += push(root, standin, version, option)[1]
    yield f"calls of {PUSHES} pushes at {in_flight} in flight, against apart", together, apart, 0.7


def narrow():
    """The pushes again, with too few in flight for many audits to be spare."""
    return pushes(16)


def main():
    parts = {part.__name__: part for part in (verdict, fixed, pushes, narrow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all of them")
    chosen = parser.parse_args().part
    rows = [row for name in ([chosen] if chosen else parts) for row in parts[name]()]
    cells = [
        (name, f"{ours:,.1f}", f"{other:,.1f}", f"{ours / other:.2f}", f"{bar:.2f}" if bar else "")
        for name, ours, other, bar in rows
    ]
    print(table(("", "measured", "against", "ratio", "bar"), cells))


if __name__ == "__main__":
    main()
