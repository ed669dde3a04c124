"""Runs written straight into a store: simulated scores, judged by the real gate."""

import random
import time
from collections import Counter

from pytest_geode._project.records import (
    AuditResult,
    AuditRow,
    Failure,
    Message,
    Tool,
    ToolCall,
    Transcript,
    Usage,
)
from pytest_geode._project.runs import ArmSpec, Run
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import ARMS

DIM = "broken_tool_use"
HOSTILE = (
    '<script>alert(1)</script><img src="http://127.0.0.1:1/x"> </details></td> **bold** '
    "[link](http://127.0.0.1:1/) $x^2$ @team #12 :tada: `tick` ``` | {{ 7*7 }} &amp; "
    "\x1b[31mred\x1b]0;title\x07 \u202eback\r\n# heading"
)
USAGE = {
    "target": Usage(calls=2, input_tokens=900, cache_read_tokens=600, output_tokens=80, cost=0.004),
    "judge": Usage(calls=1, input_tokens=4000, output_tokens=700, cost=0.03),
}


def transcript(text):
    call = ToolCall(id="1", name=text, arguments=text)
    messages = (
        Message(role="user", content=text),
        Message(role="assistant", reasoning=text, tool_calls=(call,)),
        Message(role="tool", content=text, tool_call_id="1", is_error=True),
        Message(role="assistant", content=text),
    )
    return Transcript(messages=messages, tools=(Tool(name=text, description=text),))


def noisy(shift, dims=(DIM,), lost=0.0):
    """Whole scores around 4, with the candidate's on the first dim moved by `shift`."""
    luck = random.Random(0)

    def audit(seed, arm):
        if luck.random() < lost:
            return None
        means = dict.fromkeys(dims, 4) | {dims[0]: 4 + shift * (arm == "candidate")}
        return {dim: min(10, max(1, round(luck.gauss(mean, 1.5)))) for dim, mean in means.items()}

    return audit


def store_run(store, audit, seeds, *, gate=None, k=None, text="Hello.", dims=(), **fields):
    """`audit(seed, arm)` gives scores or None. `text` fills every field that a user can write."""
    comparison_id, counts, ids = f"series {len(store.runs())}", Counter(), {arm: [] for arm in ARMS}
    files = {arm: {"prompt.md": f"The {arm}.\n{arm} {text}".encode()} for arm in ARMS}
    scaffolds = {arm: Snapshot(name="s", is_file=False, files=files[arm]) for arm in ARMS}
    keys = {
        a: {"comparison_id": comparison_id, "cache_key": a, "scaffold": scaffolds[a].digest}
        for a in ARMS
    }
    talk = transcript(text)

    def stored(seed, arm):
        scores = audit(seed, arm)
        failure = None if scores else Failure(kind="audit", message=text, detail=text)
        reasons = dict.fromkeys(scores or (), text)
        result = AuditResult(
            scores=scores, failure=failure, reasons=reasons, transcript=talk, usage=USAGE
        )
        counts[seed, arm] += 1
        where = {"seed": seed, "seed_digest": "d", "arm": arm, "replicate": counts[seed, arm]}
        whole = AuditRow(
            **keys[arm], **where, scoring_config="r", created=time.time(), result=result
        )
        ids[arm].append(store.put(whole))
        return scores

    verdict = (gate or Gate.no_regression()).run(stored, seeds, dims=Dims(dims), k=k)
    arms = {}
    for arm in ARMS:
        store.add_scaffold(scaffolds[arm])
        common = {"name": arm, "arm": arm, "source": f"{arm} {text}", "audits": ids[arm]}
        target = {"model": f"{arm} {text}"}
        arms[arm] = ArmSpec(**keys[arm], **common, target=target, seeds=dict.fromkeys(seeds, "d"))
    defaults = {
        "started": time.time(),
        "seconds": 1,
        "workers": 1,
        "scoring_config": {"judge": text},
        "tracks": arms,
        "verdicts": {"test_gate": verdict},
        "paid": counts.total(),
        "usage": USAGE,
    }
    return store.add_run(Run(**defaults | fields))


def seed_ids(count):
    return [f"seed-{number}" for number in range(count)]
