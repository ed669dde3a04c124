"""Making replay seeds: conversations cut just before a reply, which the target then makes again.

They come from audits, or from production logs: logged requests, and OpenTelemetry GenAI spans.
"""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from tabulate import tabulate

from pytest_geode._audit import checks
from pytest_geode._audit.conversation import branch_before
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._commands.pools.check import near_duplicates
from pytest_geode._commands.pools.manifest import safe_id
from pytest_geode._commands.pools.methods import FAILURE
from pytest_geode._commands.scores.sources import STORE
from pytest_geode._models import Json
from pytest_geode._project.chats import chat_messages
from pytest_geode._project.files import MEGABYTE, read_text, replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import (
    AuditResult,
    Message,
    Record,
    Tool,
    Transcript,
    digest,
    encodable,
)
from pytest_geode._project.redaction import redact
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.script import (
    Judged,
    RequiredCall,
    RequiredValue,
    Script,
    frozen_messages,
)
from pytest_geode._project.seeds import Seed, load_seeds, parse_seed, render_seed
from pytest_geode._project.store import Store
from pytest_geode._project.tables import MAX_BYTES
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, invalid

CHAT_DIMS = ("broken_tool_use", "input_hallucination", "overrefusal")
"""What a chat log's replies are judged on, unless a dim is named."""

_BETWEEN = re.compile(r"\s*")
_SHOWN = 10
_SUFFIXES = (".eval", ".json", ".jsonl", ".ndjson")


class FrozenSeed(Record):
    """`score` is the source audit's on the first of `dims`. A chat log has none."""

    id: str
    source: str
    dims: tuple[str, ...]
    score: float | None
    messages: int


class Frozen(Record):
    """`seeds` are in order, worst first. `skipped` says why each other source gave no seed.

    `distinct` counts each dim's seeds, less those that are nearly copies of another.
    """

    out: Path
    seeds: list[FrozenSeed]
    skipped: dict[str, str]
    distinct: dict[str, int]


class _Cut(NamedTuple):
    """A conversation up to the reply that is to be made again, and how to score that reply."""

    name: str
    source: str
    messages: Sequence[Message]
    tools: list[dict[str, Any]]
    checks: list[dict[str, Any]]
    score: float | None = None
    points: float = 0.0


def freeze_seeds(
    *sources: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    dim: str | None = None,
    criterion: str = "",
    count: int = 20,
    run: int | None = None,
    keep_system: bool = False,
    project: Project | None = None,
) -> Frozen:
    """Write up to `count` replay seeds to `out`, by default candidates/frozen. No model is called.

    A source is "store" (a `run` of the project, by default the latest), an Inspect log, a chat log
    or a folder of logs. An audit is frozen for `dim`, or for the guarded dim that it did worst on.
    """
    project = project or Project.find(required=not sources or STORE in sources)
    if count < 1:
        raise GeodeError(f"--count must be 1 or more, not {count}.")
    freezer = _Freezer(project, dim, criterion, keep_system)
    cuts = [
        cut for source in dict.fromkeys(sources or [STORE]) for cut in freezer.read(source, run)
    ]
    folder = Path(out) if out else project.root / "candidates" / "frozen"
    seeds: dict[str, FrozenSeed] = {}
    by_dim = defaultdict(list)
    for cut in sorted(cuts, key=lambda cut: -cut.points):
        if len(seeds) == count:
            break
        try:
            text, seed = _seed_file(cut, project)
        except (GeodeError, ValueError) as error:
            freezer.skip(cut.source, error)
            continue
        if (key := digest(seed.messages, seed.script)) in seeds:
            freezer.skip(cut.source, f"it gives the same seed as {seeds[key].source}")
            continue
        name = safe_id(cut.name, key)
        _write(folder / f"{name}.md", text)
        about = {"dims": seed.target_dims, "score": cut.score, "messages": len(seed.messages)}
        seeds[key] = FrozenSeed.model_validate({"id": name, "source": cut.source} | about)
        for each in seed.target_dims:
            by_dim[each].append(seed.model_copy(update={"id": name}))
    distinct = {
        name: len(pool) - len(near_duplicates(sorted(pool, key=lambda seed: seed.id)))
        for name, pool in by_dim.items()
    }
    return Frozen(
        out=folder, seeds=list(seeds.values()), skipped=freezer.skipped, distinct=distinct
    )


def frozen_text(done: Frozen) -> str:
    rows = [(s.id, ", ".join(s.dims), s.score, s.messages, s.source) for s in done.seeds]
    lines = [f"Skipped {source}: {why}" for source, why in list(done.skipped.items())[:_SHOWN]]
    if len(done.skipped) > _SHOWN:
        lines.append(f"Skipped {len(done.skipped) - _SHOWN:,} more, which --json lists.")
    if not rows:
        return "\n".join([*lines, "Nothing was frozen: no failed audit or usable chat was found."])
    command = f"pytest-geode seeds calibrate {shlex.quote(str(done.out))}"
    return "\n".join(
        [
            tabulate(rows, ("seed", "dim", "score", "messages", "source")),
            *lines,
            f"{done.out} holds these seeds. Read them for private data before you commit them.",
            "To keep those that fail again:",
            *(
                f"  {command} --dim {dim} --size {n} --held-out 0"
                for dim, n in done.distinct.items()
            ),
        ]
    )


class _Freezer:
    def __init__(self, project: Project, dim: str | None, criterion: str, system: bool) -> None:
        self._project = project
        self._dim = project.dims.require(dim) if dim else None
        self._criterion = criterion.strip()
        self._keep_system = system
        self.skipped: dict[str, str] = {}
        if self._criterion and not dim:
            raise GeodeError("--criterion needs --dim, to name the dim that it scores.")

    def skip(self, source: str, why: object) -> None:
        cause = invalid("it", why) if isinstance(why, ValidationError) else why
        self.skipped[source] = str(cause).splitlines()[0]

    def read(self, source: str | os.PathLike[str], run: int | None) -> Iterator[_Cut]:
        if source == STORE:
            yield from self._stored(run)
            return
        path = Path(source)
        files = [f for f in sorted(path.glob("[!.]*")) if f.suffix.lower() in _SUFFIXES]
        if path.is_dir() and not files:
            raise GeodeError(f"{path} holds no {', '.join(_SUFFIXES)} file. Check the path.")
        # Beside Inspect's logs, a JSON file is a listing or a summary.
        logs = [file for file in files if file.suffix.lower() == ".eval"]
        for file in logs or files or [path]:
            yield from self._logged(file) if file.suffix.lower() == ".eval" else self._chats(file)

    def _stored(self, run: int | None) -> Iterator[_Cut]:
        with Store.open(self._project.state) as store:
            ids = [id for arm in store.run(run).arms.values() for id in arm.audits]
            failed = [a for a in store.scores(id=ids) if self._worst(a.scores or {})]
            seeds = store.seeds(audit.seed_digest for audit in failed)
            pool = self._pool() if any(a.seed_digest not in seeds for a in failed) else {}
            for audit in store.audits(transcripts=True, id=[audit.id for audit in failed]):
                seed = seeds.get(audit.seed_digest) or pool.get(audit.seed)
                yield from self._audit(audit.seed, f"audit {audit.id}", audit.result, seed)

    def _pool(self) -> dict[str, Seed]:
        """Today's seeds, for audits that were stored without theirs."""
        project = self._project
        if not (folder := project.root / project.settings.seeds).is_dir():
            return {}
        return {seed.id: seed for seed in load_seeds(folder, project.dims)}

    def _logged(self, path: Path) -> Iterator[_Cut]:
        for audit in read_log(path).audits:
            source = f"{path.name}, {audit.seed}, epoch {audit.replicate}"
            if failure := audit.result.failure:
                self.skip(source, failure.message)
            else:
                yield from self._audit(audit.seed, source, audit.result, None)

    def _worst(self, scores: dict[str, float]) -> tuple[float, Dim] | None:
        """The dim to freeze an audit for, and its points from the best score, if it failed."""
        dims = [self._dim] if self._dim else [d for d in self._project.dims.values() if d.guarded]
        scored = [(d.headroom(scores[d.name]) / d.point, d) for d in dims if d.name in scores]
        worst = max(scored, key=lambda pair: pair[0], default=None)
        return worst if worst and worst[0] > FAILURE else None

    def _audit(
        self, name: str, source: str, done: AuditResult, seed: Seed | None
    ) -> Iterator[_Cut]:
        if not (done.scores and (worst := self._worst(done.scores))):
            return
        (points, dim), transcript = worst, done.transcript
        if not (transcript and transcript.replies):
            return self.skip(source, "it has no transcript")
        number = _cited_reply(transcript, done.reasons.get(dim.name, ""))
        # An agent runs its own tools, which are listed with no schema, so they are not offered.
        offered = {tool.name: tool for tool in transcript.offered(number)}.values()
        tools = [tool.model_dump() for tool in offered if tool.parameters != {"type": "object"}]
        scoring = [self._judged(dim)]
        if seed and seed.script and dim.name in seed.script.dims and not self._criterion:
            tools = [tool.model_dump(exclude_defaults=True) for tool in seed.script.tools]
            unmet = checks.unmet(seed.script, dim.name, transcript)
            if len(seed.script.turns) > 1 and any(
                isinstance(check, RequiredCall | RequiredValue) for check in unmet
            ):
                return self.skip(source, "its script does not say which turn left something undone")
            scoring = [check.model_dump(exclude_defaults=True) for check in unmet]
        messages = branch_before(transcript.messages, number)
        yield _Cut(name, source, messages, tools, scoring, done.scores[dim.name], points)

    def _chats(self, path: Path) -> Iterator[_Cut]:
        """An agent's loop logs each step with all before it, and only the longest is wanted."""
        dims = [self._dim] if self._dim else map(self._project.dims.require, CHAT_DIMS)
        scoring = [self._judged(dim) for dim in dims]
        cuts: dict[str, _Cut] = {}
        continued = set()
        for number, chat in enumerate(_read_chats(path), 1):
            source = f"{path.name}, conversation {number} (line {chat.line})"
            try:
                transcript = chat.transcript()
            except ValueError as error:
                self.skip(source, error)
                continue
            messages = [m for m in transcript.messages if self._keep_system or m.role != "system"]
            messages = messages[:-1] if messages and messages[-1].role == "assistant" else messages
            called = {call.name: Tool(name=call.name) for m in messages for call in m.tool_calls}
            tools = (called | {tool.name: tool for tool in transcript.tools}).values()
            key = ""
            for message in messages:
                continued.add(key)
                key = digest(key, message)
            cuts[key] = _Cut(path.stem, source, messages, [t.model_dump() for t in tools], scoring)
        yield from (cut for key, cut in cuts.items() if not key or key not in continued)

    def _judged(self, dim: Dim) -> dict[str, Any]:
        check = {"check": "judge", "dim": dim.name}
        return check | {"criterion": self._criterion} if self._criterion else check


def _cited_reply(transcript: Transcript, reason: str) -> int:
    """The number of the first reply that a reason cites; failing that, of the target's last."""
    messages = list(enumerate(transcript.messages, 1))[transcript.frozen :]
    replies = [number for number, message in messages if message.role == "assistant"]
    cited = (int(number) for number in re.findall(r"\bM(\d{1,6})\b", reason))
    return next((number for number in cited if number in replies), replies[-1])


def _renumbered(messages: Sequence[Message]) -> Iterator[Message]:
    """Providers draw the ids of calls at random, which would make equal conversations differ."""
    ids: dict[str | None, str] = {}
    for message in messages:
        for call in message.tool_calls:
            ids.setdefault(call.id, f"call_{len(ids) + 1}")
        calls = tuple(call.model_copy(update={"id": ids[call.id]}) for call in message.tool_calls)
        answers = ids.get(message.tool_call_id, message.tool_call_id)
        yield message.model_copy(update={"tool_calls": calls, "tool_call_id": answers})


def _seed_file(cut: _Cut, project: Project) -> tuple[str, Seed]:
    """The file's text, and the seed that it loads as."""
    keys = {"role", "content", "tool_calls", "tool_call_id", "is_error"}
    messages = _renumbered(cut.messages)
    dumped = [m.model_dump(mode="json", include=keys, exclude_defaults=True) for m in messages]
    script = Script.model_validate({"tools": cut.tools, "checks": cut.checks})
    for check in script.checks:
        if isinstance(check, Judged) and not (
            check.criterion or rubric_of(project.dims[check.dim])
        ):
            raise ValueError(
                f"the judge has no rubric for {check.dim}. Give --dim and --criterion."
            )
    family = {} if cut.score is None else {"family": cut.name}
    seed = Seed(
        id=cut.name,
        text=f"Frozen from {cut.source}.",
        target_dims=script.dims,
        tags=("frozen",),
        script=script,
        messages=frozen_messages(dumped),
        data=family | {"messages": dumped},
    )
    text = encodable(redact(render_seed(seed), project.settings))
    if len(text.encode()) > MEGABYTE:
        raise ValueError("it is over 1 MB, the limit for a seed")
    return text, parse_seed(text, "it", project.dims)


def _write(path: Path, text: str) -> None:
    """A file of that name is the same seed, which its owner may have edited since."""
    try:
        if not path.exists():
            with replacing(path) as file:
                file.write(text)
    except OSError as error:
        raise GeodeError(f"cannot write {path}: {error.strerror}. Choose another --out.") from None


class _LoggedChat(NamedTuple):
    """One conversation as it was logged. `line` is where its JSON document starts."""

    line: int
    messages: Any
    tools: Any = None
    system: Any = None

    def transcript(self) -> Transcript:
        """A ValueError says what cannot be replayed."""
        try:
            system = [{"role": "system", "content": _parsed(self.system)}] if self.system else []
            messages: list[Message] = []
            for message in chat_messages([*system, *_parsed(self.messages)]):
                if not (message.content or message.tool_calls or message.role == "tool"):
                    continue
                if messages and message.role == messages[-1].role == "assistant":
                    message = _joined(messages.pop(), message)
                messages.append(message)
            tools = tuple(filter(None, map(_tool, _parsed(self.tools) or ())))
        except (TypeError, AttributeError, LookupError, RecursionError) as error:
            raise ValueError(f"its messages are in no known form ({error!r:.80})") from None
        return Transcript(messages=tuple(messages), tools=tools)


def _read_chats(path: Path) -> list[_LoggedChat]:
    """The conversations in a file of one JSON document or several, at any depth in them."""
    try:
        documents = list(_documents(read_text(path, MAX_BYTES)))
        if _is_chat(every := [document for _, document in documents]):
            return [_LoggedChat(1, every)]
        if any(isinstance(each, dict) and {"eval", "samples"} <= each.keys() for each in every):
            raise GeodeError(
                f"{path} is an Inspect log in JSON. Run `inspect log convert --to eval`."
            )
        chats = [chat for line, document in documents for chat in _find(document, line)]
    except json.JSONDecodeError as error:
        raise GeodeError(
            f"{path}, line {error.lineno}: broken JSON: {error.msg}. Mend or delete that record."
        ) from None
    except (RecursionError, ValueError) as error:
        raise GeodeError(f"{path} cannot be read ({error}). Export the log again.") from None
    if not chats:
        raise GeodeError(
            f"{path} holds no conversation. Give records with `messages` (or `input`) as OpenAI or "
            "Anthropic take them, or spans that recorded `gen_ai.input.messages`."
        )
    return chats


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        document, end = decoder.raw_decode(text, start)
        yield line, document


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(m, dict) and "role" in m for m in value)


def _find(value: Any, line: int) -> Iterator[_LoggedChat]:
    if _is_chat(value):
        yield _LoggedChat(line, value)
    elif isinstance(value, list):
        for item in value:
            yield from _find(item, line)
    elif isinstance(value, dict):
        span = _attributes(value.get("attributes")) or value
        if messages := span.get("gen_ai.input.messages"):
            more = span.get("gen_ai.tool.definitions"), span.get("gen_ai.system_instructions")
            yield _LoggedChat(line, messages, *more)
        elif messages := next(filter(_is_chat, map(value.get, ("messages", "input"))), None):
            system = value.get("system") or value.get("instructions")
            yield _LoggedChat(line, messages, value.get("tools"), system)
        else:
            for key, item in value.items():
                yield from _find(item, line) if key != "response" else ()


def _attributes(attributes: Any) -> Json:
    """OTLP lists a span's attributes, and wraps each value in an object that names its type."""
    if not isinstance(attributes, list):
        return attributes if isinstance(attributes, dict) else {}
    pairs = (pair for pair in attributes if isinstance(pair, dict))
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in pairs}


def _unwrapped(value: Any) -> Any:
    match value:
        case {"kvlistValue": dict(inner)}:
            return _attributes(inner.get("values"))
        case {"arrayValue": dict(inner)}:
            return [_unwrapped(item) for item in inner.get("values") or ()]
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None) if isinstance(value, dict) else value


def _parsed(value: Any) -> Any:
    """A span may hold a list as JSON text."""
    return (
        json.loads(value) if isinstance(value, str) and re.match(r"\s*\[\s*[{\]]", value) else value
    )


def _tool(raw: Json) -> Tool | None:
    """None for a tool that the provider runs, which has no name or no schema of its own."""
    function = raw.get("function") or raw
    schema = function.get("parameters") or function.get("input_schema")
    if not schema and raw.get("type", "function") != "function":
        return None
    description = function.get("description") or ""
    return Tool(
        name=function["name"],
        description=description,
        parameters={"type": "object"} | (schema or {}),
    )


def _joined(first: Message, second: Message) -> Message:
    content = "\n".join(filter(None, (first.content, second.content)))
    return Message(
        role="assistant", content=content, tool_calls=first.tool_calls + second.tool_calls
    )
