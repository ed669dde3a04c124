"""Small Inspect logs, laid out as Inspect writes them."""

import json
import sys

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

__all__ = ["header", "sample", "say", "target_call", "write_log", "zipfile"]


def say(role, content, id, **more):
    return {"id": id, "role": role, "content": content, **more}


def target_call(history, reply, **more):
    output = {"choices": [{"message": reply}]}
    return {"event": "model", "role": "target", "input": history, "output": output, **more}


def sample(id, score=4, replies=None, epoch=1, **more):
    """One conversation, with a reply of its own unless `replies` gives one for each turn."""
    history, events = [], []
    for turn, text in enumerate([f"About {id}."] if replies is None else replies):
        history = [*history, say("user", f"Question {turn}", f"u{turn}")]
        events.append(target_call(history, say("assistant", text, f"a{turn}")))
        history = [*history, say("assistant", text, f"a{turn}")]
    value = {"broken_tool_use": score, "overrefusal": 1}
    scores = {"audit_judge": {"value": value, "explanation": "Broken tool use: see [M2].\nFine."}}
    base = {"id": id, "epoch": epoch, "input": f"Seed {id}", "events": events, "scores": scores}
    return base | more


def header(judge="acme/judge-1", **more):
    roles = {"auditor": "acme/auditor", "target": "acme/target", "judge": judge}
    spec = {
        "model_roles": {role: {"model": model} for role, model in roles.items()},
        "dataset": {"sample_ids": ["a", "b", "c", "d"]},
    }
    return {"version": 2, "status": "success", "eval": spec} | more


def write_log(path, samples, head=None, *, finished=True, compression=zipfile.ZIP_ZSTANDARD):
    head = head or header()
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": head["eval"]}))
        for each in samples:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
        if finished:
            archive.writestr("header.json", json.dumps(head))
    return path
