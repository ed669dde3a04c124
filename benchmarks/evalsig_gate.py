"""The improvement gate beside evalsig's two tests, on the recorded pass rates of 800 cases.

A gain is a real change of prompt, with cases undone at random until it gains exactly that much. An
audit passes with its case's recorded rate. Needs the [others] extra and $GEODE_SHARED.
"""

import random
from statistics import fmean

import evalsig

from benchmarks.suites import shared_rows
from pytest_geode import Gate
from pytest_geode._format import table

EFFECT, TRIALS = 0.05, 400
LUCK = random.Random(0)


def change(rows, gain):
    """Each case's pass rate in each arm."""
    rates = {
        row["case"]: {
            "champion": float(row["gpt-4-turbo"]),
            "candidate": float(row["gpt-4-turbo+cot"]),
        }
        for row in LUCK.sample(rows, len(rows))
    }
    excess = sum(each["candidate"] - each["champion"] for each in rates.values()) - gain * len(rows)
    for each in rates.values():
        undone = min(max(each["candidate"] - each["champion"], 0), max(excess, 0))
        each["candidate"], excess = each["candidate"] - undone, excess - undone
    return dict(LUCK.sample(list(rates.items()), len(rates)))


def ours(audit, cases):
    gate = Gate.improvement("passed", effect=EFFECT)
    return gate.run(lambda case, arm: {"passed": audit(case, arm)}, cases).accepted


def whole_runs(audit, cases):
    def run(arm):
        items = [evalsig.ItemResult(case, audit(case, arm)) for case in cases]
        return evalsig.RunFrame(arm, arm, "cases", "passed", items)

    return evalsig.gate(run("champion"), run("candidate"), min_delta=EFFECT).exit_code == 0


def sequential(audit, cases):
    gains = (audit(case, "candidate") - audit(case, "champion") for case in cases)
    return evalsig.sequential_gate(gains).stopped


def trial(test, rates):
    """Whether the test accepts, and the audits that it takes."""
    calls = []

    def audit(case, arm):
        calls.append(case)
        return float(LUCK.random() < rates[case][arm])

    return test(audit, list(rates)), len(calls)


def main():
    rows, lines = shared_rows("cases.csv"), []
    tests = {
        "pytest-geode": ours,
        "evalsig.gate": whole_runs,
        "evalsig.sequential_gate": sequential,
    }
    gains = 0, EFFECT, 0.13
    for name, test in tests.items():
        cells = []
        for gain in gains:
            accepted, calls = zip(
                *(trial(test, change(rows, gain)) for _ in range(TRIALS)), strict=True
            )
            cells.append(f"{fmean(accepted):.0%} in {fmean(calls):,.0f}")
        lines.append((name, *cells))
    print(table(("accepted, in audits", *(f"gain {gain:g}" for gain in gains)), lines))


if __name__ == "__main__":
    main()
