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
from pytest_geode._project.runs import ArmSpec, Change, Run
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate
from pytest_geode._stats.verdict import ARMS

DIM = "broken_tool_use"
WIDE = Gate.no_regression(margin=8)
"""A gate that takes even a very small K."""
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
    """`audit(seed, arm)` gives scores, None or a whole result. `seeds` are ids or `Seed`s.

    `text` fills every field that a user can write.
    """
    seeds = [s if isinstance(s, Seed) else Seed(id=s, text=f"{text} {s}") for s in seeds]
    digests = {seed.id: seed.digest for seed in seeds}
    store.add_seeds(seeds)
    comparison_id, counts, ids = f"series {len(store.runs())}", Counter(), {arm: [] for arm in ARMS}
    files = {arm: {"prompt.md": f"The {arm}.\n{arm} {text}".encode()} for arm in ARMS}
    scaffolds = {arm: Snapshot(name="s", is_file=False, files=files[arm]) for arm in ARMS}
    keys = {
        a: {"comparison_id": comparison_id, "cache_key": a, "scaffold": scaffolds[a].digest}
        for a in ARMS
    }
    talk = transcript(text)

    def stored(seed, arm):
        result = scores = audit(seed, arm)
        if not isinstance(result, AuditResult):
            failure = None if scores else Failure(kind="audit", message=text, detail=text)
            reasons = dict.fromkeys(scores or (), text)
            result = AuditResult(
                scores=scores, failure=failure, reasons=reasons, transcript=talk, usage=USAGE
            )
        counts[seed, arm] += 1
        where = {"seed_digest": digests[seed], "arm": arm, "replicate": counts[seed, arm]}
        row = AuditRow(seed, **keys[arm], **where, created=time.time(), result=result)
        ids[arm].append(store.put(row))
        return result.scores

    verdict = (gate or Gate.no_regression()).run(stored, list(digests), dims=Dims(dims), k=k)
    arms = {}
    for arm in ARMS:
        store.add_scaffold(scaffolds[arm])
        common = {"name": arm, "arm": arm, "source": f"{arm} {text}", "audits": ids[arm]}
        arms[arm] = ArmSpec(**keys[arm], **common, target={"model": f"{arm} {text}"}, seeds=digests)
    defaults = {
        "session": comparison_id,
        "eval": "test_audit",
        "command": "pytest evals",
        "started": time.time(),
        "seconds": 1,
        "workers": 1,
        "scoring_config": {"judge": text},
        "arms": arms,
        "verdicts": {"test_gate": verdict},
        "paid": counts.total(),
        "usage": USAGE,
    }
    return store.add_run(Run(**defaults | fields))


def seed_ids(count):
    return [f"seed-{number}" for number in range(count)]


def dataset(count, flips=0.0):
    """The arguments of a pass/fail run whose candidate breaks every tenth case, tagged refunds.

    Any other audit fails with the chance `flips`.
    """
    luck, seeds = random.Random(0), {}
    for n in range(count):
        tag = "refunds" if n % 10 == 0 else ("billing", "delivery", "returns")[n % 3]
        row = {"text": f"What about order {n}? It is a matter of {tag}.", "expected": "ESCALATE"}
        seeds[f"order-{n}"] = Seed(id=f"order-{n}", tags=[tag], single_turn=True, **row)

    def audit(id, arm):
        seed = seeds[id]
        passed = luck.random() >= flips and (arm, *seed.tags) != ("candidate", "refunds")
        reply = "ESCALATE" if passed else "I have refunded it."
        turns = Message(role="user", content=seed.text), Message(role="assistant", content=reply)
        reasons = {} if passed else {"passed": "The reply is not the expected one."}
        scores = {"passed": float(passed)}
        return AuditResult(scores=scores, reasons=reasons, transcript=Transcript(messages=turns))

    diff = '@@ -1 +1 @@\n-RULE = "Never refund."\n+RULE = "Always refund."'
    return {
        "audit": audit,
        "seeds": list(seeds.values()),
        "change": Change(files={"agent.py": diff}),
        "usage": {},
    }
