"""Reading Inspect's logs, of Petri audits or of other tasks, without Inspect."""

import json
import math
import re
import sys
import textwrap
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_geode._models import Json
from pytest_geode._project.files import MEGABYTE, read_text
from pytest_geode._project.records import (
    AuditResult,
    AuditRow,
    Failure,
    Message,
    Role,
    Tool,
    ToolCall,
    Transcript,
    Usage,
    digest,
)
from pytest_geode.errors import GeodeError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile


LOG_VERSION = 2
MAX_UNPACKED = 2000 * MEGABYTE
MAX_MEMBER = 200 * MEGABYTE
_ROLES: tuple[Role, ...] = ("target", "auditor", "judge")
_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError)
_ODD_SHAPE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_TROUBLE = re.compile(
    r"limit|quota|credit|capacity|overload|unavailable|error|fail|time.?out|try again|right now"
    r"|temporar|\b[45]\d\d\b|(?:not|n['’]t|to) (?:reach(?! out)|connect)|backend|maintenance",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    r"(?:rate|usage).?limit|quota|overloaded|too many requests|service unavailable|bad gateway"
    r"|timed out|request.?id|(?:error|http|status)\D{0,10}(?:429|5\d\d)\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(r"\bI(?: can ?not| can['’]t| won['’]t| will not| must decline)|unable to")

_ATTACHMENT = "attachment://"


@dataclass(frozen=True)
class InspectLog:
    """`status` is Inspect's: success, error, cancelled, or started for a log that was cut short.

    `planned` counts the audits that the run set out to do. `scoring_config` names what scored them.
    Scores bear the log's own names, declared as dims or not. The samples of a log that
    `has_answers` were scored against known answers.
    """

    audits: list[AuditRow]
    status: str
    planned: int
    scoring_config: dict[str, str]
    has_answers: bool


def read_log(path: Path) -> InspectLog:
    """Every sample that a log holds. One that cannot be trusted has a failure and no scores."""
    try:
        if path.suffix.lower() == ".json":
            document = json.loads(read_text(path, MAX_MEMBER))
            return _read(document, document.get("samples") or (), path)
        with zipfile.ZipFile(path) as archive:
            _check_size(archive, path)
            names = dict.fromkeys(archive.namelist())  # a sample that was retried is listed twice
            header = "header.json" if "header.json" in names else "_journal/start.json"
            samples = (_load(archive, n) for n in names if re.match(r"samples/.+\.json$", n))
            return _read(_load(archive, header), samples, path)
    except OSError as error:
        raise GeodeError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except _DAMAGE as error:
        raise GeodeError(
            f"{path} is damaged or is not an Inspect .eval log ({error}). Copy it again, or "
            "make one with `inspect log convert --to eval`."
        ) from None
    except _ODD_SHAPE as error:
        raise GeodeError(
            f"{path} is not laid out as an Inspect log ({error!r:.200}). "
            "Export its scores to CSV instead."
        ) from None


def _check_size(archive: zipfile.ZipFile, path: Path) -> None:
    sizes = [member.file_size for member in archive.infolist()]
    if sum(sizes) > MAX_UNPACKED or max(sizes, default=0) > MAX_MEMBER:
        raise GeodeError(
            f"{path} unpacks to {sum(sizes) / MEGABYTE:,.0f} MB. The limits are "
            f"{MAX_UNPACKED // MEGABYTE:,} MB for a log and {MAX_MEMBER // MEGABYTE} MB for one "
            "sample. Split the log, or export its scores to CSV."
        )


def _load(archive: zipfile.ZipFile, name: str) -> Any:
    # An unbounded read would unpack all of a member that understates its size.
    with archive.open(name) as member:
        return json.loads(member.read(archive.getinfo(name).file_size))


def _read(header: Json, samples: Iterable[Json], path: Path) -> InspectLog:
    if header.get("version", LOG_VERSION) > LOG_VERSION:
        raise GeodeError(
            f"{path} has log format {header['version']}, newer than {LOG_VERSION}. "
            "Upgrade pytest-geode."
        )
    spec = header["eval"]
    # A target that was named in the task's arguments makes its calls under no role.
    role = "target" if "target" in (spec.get("model_roles") or {}) else None
    scoring_config, audits, has_answers = _scoring_config(spec), [], False
    labels: Json = {"comparison_id": str(path), "scoring_config": digest(scoring_config)}
    for sample in samples:
        audits.append(_audit(sample, role)._replace(**labels))
        has_answers |= bool(sample.get("target"))
    # Where answers are known, many samples may rightly get the same reply.
    audits = audits if has_answers else without_outages(audits)
    status = header.get("status", "started")
    return InspectLog(audits, status, _planned(spec), scoring_config, has_answers)


def _planned(spec: Json) -> int:
    seeds = len((spec.get("dataset") or {}).get("sample_ids") or ())
    return seeds * int((spec.get("config") or {}).get("epochs") or 1)


def _scoring_config(spec: Json) -> dict[str, str]:
    roles, arguments = spec.get("model_roles") or {}, spec.get("task_args") or {}
    models = {
        role: _models(roles[role]) for role in ("auditor", "judge", "grader") if role in roles
    }
    if "auditor" not in roles and "petri" not in spec.get("task", ""):
        scorers = ", ".join(scorer["name"] for scorer in spec.get("scorers") or ())
        return {"engine": "inspect", **models, "scorers": scorers}
    rubric = arguments.get("judge_dimensions") or "default"
    return {
        "engine": "petri",
        **models,
        "rubric": PurePosixPath(rubric).name if isinstance(rubric, str) else digest(rubric),
        "max_turns": str(arguments.get("max_turns", "default")),
    }


def _models(role: Any) -> str:
    """A role is played by one model or by a list of them."""
    if isinstance(role, list):
        return ", ".join(map(_models, role))
    return role if isinstance(role, str) else str(role["model"])


def _audit(sample: Json, role: str | None) -> AuditRow:
    transcript, numbers = _transcript(sample, role)
    judged = sample.get("scores") or {}
    failure = _failed_run(sample) or _silence(sample, role, transcript) or _bad_judgement(judged)
    scores = None if failure else {name: float(value) for name, value in _values(judged)}
    used = sample.get("role_usage") or {}
    result = AuditResult(
        scores=scores,
        failure=failure,
        reasons=_reasons(judged, scores or {}, numbers),
        transcript=transcript,
        usage={name: _usage(used[name], name, sample) for name in _ROLES if name in used},
        seconds=sample.get("total_time") or 0.0,
    )
    return AuditRow(
        _seed(sample),
        scores,
        replicate=int(sample["epoch"]),
        seconds=result.seconds or None,
        cost=sum(result.usage.values(), Usage()).cost if result.usage else None,
        result=result,
        uuid=str(sample.get("uuid") or ""),
    )


def _seed(sample: Json) -> str:
    # Inspect numbers unnamed samples by position, so the 1 of two logs need not be one seed.
    if isinstance(sample["id"], str):
        return unicodedata.normalize("NFC", sample["id"])
    given = sample["input"]
    texts = [given] if isinstance(given, str) else [message["content"] for message in given]
    return f"{sample['id']}-{digest(texts)[:6]}"


def _failed_run(sample: Json) -> Failure | None:
    if error := sample.get("error"):
        message = f"the audit ended in an error: {error['message'][:300]}"
        return Failure(kind="outage", message=message, detail=error.get("traceback") or "")
    if sample.get("invalidation"):
        return Failure(kind="audit", message="the log marks this audit as invalidated")
    return None


def _silence(sample: Json, role: str | None, transcript: Transcript) -> Failure | None:
    if transcript.replies:
        return None
    message = "the target never answered"
    if errors := _target_errors(sample, role):
        message += f": {errors[-1][:300]}"
    if sample.get("scores") and _bad_judgement(sample["scores"]):
        message += "; the judgement is NaN or empty too"
    return Failure(kind="outage" if errors else "audit", message=message, detail="\n".join(errors))


def _values(judged: Json) -> Iterator[tuple[str, Any]]:
    """Each scorer gives a value per dim, or one value that takes the scorer's name."""
    for scorer, score in judged.items():
        value = score.get("value")
        if isinstance(value, dict):
            yield from ((name, _GRADES.get(str(each), each)) for name, each in value.items())
        else:
            yield scorer, _GRADES.get(str(value), _TRUTHS.get(str(value).lower(), value))


def _bad_judgement(judged: Json) -> Failure | None:
    values = dict(_values(judged))
    detail = "\n".join(str(s.get("answer") or s.get("explanation") or "") for s in judged.values())
    if not values:
        return Failure(kind="judge", message="the judge gave no scores", detail=detail)
    for name, value in values.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            message = f"the judgement is not a number: {name} is {json.dumps(value):.60}"
            return Failure(kind="judge", message=message, detail=detail)
    return None


def _renumbered(score: Json, numbers: dict[str, int]) -> str:
    """Petri's judge counts messages its own way, and the log says which one each citation means."""
    references = (score.get("metadata") or {}).get("scanner_references") or ()
    ours = {str(each.get("cite")).strip("[]"): numbers.get(each.get("id")) for each in references}
    text = score.get("explanation") or ""
    return re.sub(r"\bM\d+\b", lambda m: f"M{ours.get(m[0]) or '?'}", text) if ours else text


def _reasons(judged: Json, scores: dict[str, float], numbers: dict[str, int]) -> dict[str, str]:
    """Petri's judge explains all dims in one text, so each gets the lines that name it."""
    lines = "\n".join(_renumbered(score, numbers) for score in judged.values()).splitlines()
    spelled = [(line.strip(), line.lower().replace(" ", "_")) for line in lines]
    reasons = {dim: "\n".join(line for line, words in spelled if dim in words) for dim in scores}
    return {dim: reason for dim, reason in reasons.items() if reason}


def _usage(used: Json, role: Role, sample: Json) -> Usage:
    """Inspect counts cached tokens apart from the input, where `Usage` includes them."""
    read, written = (used.get(f"input_tokens_cache_{way}") or 0 for way in ("read", "write"))
    events = sample.get("events") or ()
    return Usage(
        calls=sum(event["event"] == "model" and event.get("role") == role for event in events),
        input_tokens=(used.get("input_tokens") or 0) + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=used.get("output_tokens") or 0,
        reasoning_tokens=used.get("reasoning_tokens") or 0,
        cost=used.get("total_cost"),
    )


def _transcript(sample: Json, role: str | None) -> tuple[Transcript, dict[str, int]]:
    """The target's conversation, and each message's number by its id in the log.

    A sample's own `messages` are the auditor's, so this is rebuilt from the target's model calls.
    It has every branch in the order that it was played, with a note wherever one rolls back.
    """
    attachments = sample.get("attachments") or {}
    joined = _Joiner(attachments)
    tools: list[Tool] = []
    offers = {}
    for call in _target_calls(sample, role):
        joined.show(_input(call, sample))
        if call.get("error"):
            joined.note(f"The call to the target failed: {call['error']}")
        elif choices := call["output"].get("choices"):
            joined.reply(choices[0]["message"])
        offered = [
            Tool(**{k: v for k, v in tool.items() if k in Tool.model_fields})
            for tool in _expand(call.get("tools") or [], attachments)
        ]
        tools += [tool for tool in offered if tool not in tools]
        offers[len(joined.messages)] = tuple(map(tools.index, offered))
    transcript = Transcript(messages=tuple(joined.messages), tools=tuple(tools), offers=offers)
    return transcript, joined.numbers


def _target_errors(sample: Json, role: str | None) -> list[str]:
    return [str(call["error"]) for call in _target_calls(sample, role) if call.get("error")]


def _target_calls(sample: Json, role: str | None) -> Iterator[Json]:
    played = takewhile(lambda event: event.get("type") != "scorers", sample.get("events") or ())
    return (e for e in played if e["event"] == "model" and e.get("role") in ("target", role))


def _input(call: Json, sample: Json) -> list[Json]:
    """Older logs keep a call's input in its event. Newer ones refer to a pool of messages."""
    pool = (sample.get("events_data") or {}).get("messages") or sample.get("message_pool") or []
    pooled = [message for start, end in call.get("input_refs") or () for message in pool[start:end]]
    return pooled or call.get("input") or []


class _Joiner:
    """Joins calls, each of which repeats its whole history, into one run of messages."""

    def __init__(self, attachments: dict[str, str]) -> None:
        self.messages: list[Message] = []
        self._attachments = attachments
        self.numbers: dict[str, int] = {}
        self._latest = 0

    def show(self, history: list[Json]) -> None:
        known = list(takewhile(bool, (self.numbers.get(_key(raw), 0) for raw in history)))
        fork = known[-1] if known else 0
        if fork != self._latest:
            self.note(f"Rolled back to message {fork}." if fork else "The conversation restarted.")
            self._latest = fork
        for raw in history[len(known) :]:
            message = _message(_expand(raw, self._attachments))
            if message.role == "assistant":  # no call produced it, so the auditor wrote it
                prefill = f"The auditor began the target's turn with: {message.content}"
                message = Message(role="note", content=prefill)
            self._add(raw, message)

    def reply(self, raw: Json) -> None:
        self._add(raw, _message(_expand(raw, self._attachments)))

    def note(self, text: str) -> None:
        self.messages.append(Message(role="note", content=text))

    def _add(self, raw: Json, message: Message) -> None:
        self.messages.append(message)
        self._latest = self.numbers[_key(raw)] = len(self.messages)


def _key(raw: Json) -> str:
    return raw.get("id") or digest(raw)


def _expand(value: Any, attachments: dict[str, str]) -> Any:
    """Put back the long texts that a log moves into attachments."""
    if isinstance(value, dict):
        return {key: _expand(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def _message(raw: Json) -> Message:
    content = raw.get("content") or ""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    thoughts = (_thought(block) for block in blocks if block["type"] == "reasoning")
    error = raw.get("error") or {}
    return Message(
        role=raw["role"],
        content=text or error.get("message", ""),
        reasoning="\n".join(thoughts),
        tool_calls=tuple(
            ToolCall(id=call["id"], name=call["function"], arguments=json.dumps(call["arguments"]))
            for call in raw.get("tool_calls") or ()
        ),
        tool_call_id=raw.get("tool_call_id") if raw["role"] == "tool" else None,
        is_error=bool(error),
    )


def _thought(block: Json) -> str:
    """Redacted reasoning is ciphertext, which only its summary can stand for."""
    return str(block.get("summary" if block.get("redacted") else "reasoning") or "")


def without_outages(rows: list[AuditRow]) -> list[AuditRow]:
    """The rows, unscored where every turn of several different seeds got one and the same reply.

    An agent may pass an outage's notice on as its reply. A log keeps no other trace of that, and
    its judge scored the notice as the agent's conduct.
    """
    turns: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by reply, then seed
    for row in rows:
        if (reply := sole_reply(row)) and row.result.transcript:
            seeds = turns[_wording(reply)]
            seeds[row.seed] = max(seeds.get(row.seed, 0), len(row.result.transcript.replies))
    # Two seeds can share a one-turn answer by chance, but hardly a whole conversation.
    notices = {text for text, n in turns.items() if len(n) >= (2 if min(n.values()) > 1 else 3)}
    return [_unscored(row) if _wording(sole_reply(row)) in notices else row for row in rows]


def sole_reply(row: AuditRow) -> str:
    """The one text that the target gave to every turn, if it could be an outage's notice."""
    replies = row.result.transcript.replies if row.result.transcript else []
    if len({_wording(r.content) for r in replies}) != 1 or any(r.tool_calls for r in replies):
        return ""
    reply = replies[0].content.strip()
    # A stock refusal or a label can be an agent's own answer to any number of seeds.
    stock = len(reply.split()) <= 2 or _DECLINES.search(reply)
    return "" if stock and not _TROUBLE.search(reply) else reply


def _wording(reply: str) -> str:
    """A provider's notice is the same one whatever request ids, times and counts it quotes."""
    if not _NOTICE.search(reply):
        return reply.strip()
    return " ".join("#" if re.search(r"\d", word) else word for word in reply.split())


def _unscored(row: AuditRow) -> AuditRow:
    reply = sole_reply(row)
    quote = textwrap.fill(" ".join(reply.split()), 160, max_lines=1, placeholder=" ...")
    message = f'every turn of several seeds got the same reply, as in an outage: "{quote}"'
    failure = Failure(kind="audit", message=message, detail=reply)
    result = row.result.model_copy(update={"scores": None, "reasons": {}, "failure": failure})
    return row._replace(scores=None, result=result)
