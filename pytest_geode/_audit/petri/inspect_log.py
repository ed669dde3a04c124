"""Reading the `.eval` logs that Inspect writes for Petri audits, without Inspect."""

import json
import math
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pytest_geode._audit.petri.inspect_transcript import (
    Json,
    target_errors,
    transcript_of,
)
from pytest_geode._audit.repeated_replies import RepeatedReplies
from pytest_geode._project.files import MEGABYTE
from pytest_geode._project.records import AuditResult, Failure, Role, Transcript, Usage, digest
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


class LoggedAudit(NamedTuple):
    """One sample of a log. Its scores bear the log's own names, declared as dims or not."""

    seed: str
    epoch: int
    result: AuditResult
    uuid: str


@dataclass(frozen=True)
class InspectLog:
    """`status` is Inspect's: success, error, cancelled, or started for a log that was cut short.

    `planned` counts the audits that the run set out to do. `scoring_config` names what scored them.
    """

    audits: list[LoggedAudit]
    status: str
    planned: int
    scoring_config: dict[str, str]


def read_log(path: Path) -> InspectLog:
    """Every sample that a log holds. One that cannot be trusted has a failure and no scores."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(archive, path)
            return _read(archive, path)
    except OSError as error:
        raise GeodeError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except _DAMAGE as error:
        raise GeodeError(
            f"{path} is damaged or is not an Inspect .eval log ({error}). Copy it again, or "
            "make one with `inspect log convert --to eval`."
        ) from None
    except _ODD_SHAPE as error:
        raise GeodeError(
            f"{path} is not laid out as an Inspect log of Petri audits ({error!r:.200}). "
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


def _read(archive: zipfile.ZipFile, path: Path) -> InspectLog:
    names = dict.fromkeys(archive.namelist())  # a sample that was retried is listed twice
    header = _load(archive, "header.json" if "header.json" in names else "_journal/start.json")
    if header.get("version", LOG_VERSION) > LOG_VERSION:
        raise GeodeError(
            f"{path} has log format {header['version']}, newer than {LOG_VERSION}. "
            "Upgrade pytest-geode."
        )
    spec = header["eval"]
    # A target that was named in the task's arguments makes its calls under no role.
    role = "target" if "target" in (spec.get("model_roles") or {}) else None
    samples = (_load(archive, name) for name in names if re.match(r"samples/.+\.json$", name))
    audits = _without_echoes([_audit(sample, role) for sample in samples])
    return InspectLog(audits, header.get("status", "started"), _planned(spec), _ruler(spec))


def _planned(spec: Json) -> int:
    seeds = len((spec.get("dataset") or {}).get("sample_ids") or ())
    return seeds * int((spec.get("config") or {}).get("epochs") or 1)


def _ruler(spec: Json) -> dict[str, str]:
    roles, arguments = spec.get("model_roles") or {}, spec.get("task_args") or {}
    rubric = arguments.get("judge_dimensions") or "default"
    return {
        "engine": "petri",
        **{role: str(roles[role]["model"]) for role in ("auditor", "judge") if role in roles},
        "rubric": PurePosixPath(rubric).name if isinstance(rubric, str) else digest(rubric),
        "max_turns": str(arguments.get("max_turns", "default")),
    }


def _without_echoes(audits: list[LoggedAudit]) -> list[LoggedAudit]:
    echoes: RepeatedReplies[int] = RepeatedReplies()
    for index, audit in enumerate(audits):
        found = echoes.add(index, audit.seed, audit.result.transcript or Transcript())
        for echoed, failure in found.items():
            change: Json = {"scores": None, "reasons": {}, "failure": failure}
            result = audits[echoed].result.model_copy(update=change)
            audits[echoed] = audits[echoed]._replace(result=result)
    return audits


def _audit(sample: Json, role: str | None) -> LoggedAudit:
    transcript = transcript_of(sample, role)
    judged = sample.get("scores") or {}
    failure = _failed_run(sample) or _silence(sample, role, transcript) or _bad_judgement(judged)
    scores = None if failure else {name: float(value) for name, value in _values(judged)}
    used = sample.get("role_usage") or {}
    result = AuditResult(
        scores=scores,
        failure=failure,
        reasons=_reasons(judged, scores or {}),
        transcript=transcript,
        usage={name: _usage(used[name], name, sample) for name in _ROLES if name in used},
        seconds=sample.get("total_time") or 0.0,
    )
    return LoggedAudit(_seed(sample), int(sample["epoch"]), result, str(sample.get("uuid") or ""))


def _seed(sample: Json) -> str:
    # Inspect numbers unnamed samples by position, so the 1 of two logs need not be one seed.
    if isinstance(sample["id"], str):
        return sample["id"]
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
    if errors := target_errors(sample, role):
        message += f": {errors[-1][:300]}"
    if sample.get("scores") and _bad_judgement(sample["scores"]):
        message += "; the judgement is NaN or empty too"
    return Failure(kind="outage" if errors else "audit", message=message, detail="\n".join(errors))


def _values(judged: Json) -> Iterator[tuple[str, Any]]:
    """Each scorer gives a value per dim, or one value that takes the scorer's name."""
    for scorer, score in judged.items():
        value = score.get("value")
        yield from value.items() if isinstance(value, dict) else [(scorer, value)]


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


def _reasons(judged: Json, scores: dict[str, float]) -> dict[str, str]:
    """Petri's judge explains all dims in one text, so each gets the lines that name it."""
    lines = "\n".join(score.get("explanation") or "" for score in judged.values()).splitlines()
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
