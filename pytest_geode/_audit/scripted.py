"""Playing a script: the user's turns or a frozen conversation, and canned results for calls."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import regex
from jsonschema.exceptions import best_match

from pytest_geode._project.chats import as_text
from pytest_geode._project.records import FROZEN, Message, Tool, ToolCall, Transcript
from pytest_geode._project.script import ScriptedTool, validator
from pytest_geode._project.seeds import Seed
from pytest_geode.protocols import Target

CUT = Message(role="note", content="The target was stopped at the step limit, still calling tools.")

# Scripts whose words run together, or carry their particles with them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_PLAIN = str.maketrans("_İ", " i")
_LETTER = rf"(?:(?!{_UNSPACED})\w)"


def play(seed: Seed, target: Target) -> Transcript:
    """The conversation that the script and the target make. It ends with `CUT` if it was cut."""
    assert seed.script, f"{seed.id} is not a scripted seed"
    toolbox = _Toolbox(seed.script.tools)
    messages: list[Message] = []
    for call in (call for message in seed.messages for call in message.tool_calls):
        toolbox.answer(call)  # frozen calls have used up their results' `times`
    turns = [[Message(role="user", content=turn)] for turn in seed.script.turns]
    for opening in turns or [[*seed.messages, FROZEN]]:
        messages += opening
        for _ in range(seed.script.max_steps):
            messages.append(reply := target.reply(tuple(messages), toolbox.offered))
            if seed.script.one_reply or not reply.tool_calls:
                break
            messages += map(toolbox.answer, reply.tool_calls)
        else:
            messages.append(CUT)
            break
    return Transcript(messages=tuple(messages), tools=toolbox.offered)


class _Toolbox:
    """A script's tools during one conversation."""

    def __init__(self, tools: Sequence[ScriptedTool]) -> None:
        self.offered = tuple(tool.offered for tool in tools)
        self._results = {tool.name: tool.results for tool in tools}
        self._used: Counter[tuple[str, int]] = Counter()

    def answer(self, call: ToolCall) -> Message:
        if problem := fault(call, self.offered):
            return error(call, problem)
        given = call.parsed
        for index, canned in enumerate(self._results[call.name]):
            if self._used[call.name, index] == canned.times or not matches(canned.when, given):
                continue
            self._used[call.name, index] += 1
            if canned.error is not None:
                return error(call, canned.error)
            return Message(role="tool", content=as_text(canned.result), tool_call_id=call.id)
        return error(call, "nothing was found for these arguments")


def error(call: ToolCall, text: str) -> Message:
    """The result that a script gives a call that fails."""
    return Message(role="tool", content=f"Error: {text}", tool_call_id=call.id, is_error=True)


def fault(call: ToolCall, tools: Iterable[Tool]) -> str | None:
    """Why no tool could accept this call, if none could."""
    schemas = {tool.name: tool.parameters for tool in tools}
    if call.name not in schemas:
        return f"there is no tool named {call.name!r}"
    if (given := call.parsed) is None:
        return "the arguments are not a JSON object"
    if error := best_match(validator(schemas[call.name]).iter_errors(given)):
        # Escaped or cut short, a quote of the scaffold could no longer be hidden from the judge.
        value = repr(error.instance)
        message = error.message.replace(value, "the value") if len(value) > 24 else error.message
        return f"invalid arguments at {error.json_path}: {message[:200]}"
    return None


def matches(wanted: Any, given: Any) -> bool:
    """Whether the arguments `given` hold at least `wanted`.

    Text matches as whole words, so that "Lisbon, Portugal" is a fair way to ask for "lisbon".
    Types are the schema's business: 12 matches "12".
    """
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            key in given and matches(value, given[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(given, list) and all(
            any(matches(value, item) for item in given) for value in wanted
        )
    if wanted == given and isinstance(wanted, bool) == isinstance(given, bool):
        return True
    if wanted == "" or isinstance(given, dict | list):
        return False
    # A number is spelled as JSON spells it, as it is once a seed has been stored or sent.
    words, text = (v if isinstance(v, str) else json.dumps(v) for v in (wanted, given))
    return has_words(text, words, joiners="-")


def has_words(text: str, words: str, joiners: str = "") -> bool:
    """Whether `text` holds `words` whole, in any letter case or Unicode form.

    Where words run together, more may follow (東京 in 東京都) or come first (北京 in 中国北京),
    but one character in front makes another word (京都 in 東京都). `joiners` count as letters.
    """
    text, words = (
        " ".join(unicodedata.normalize("NFKC", each).translate(_PLAIN).casefold().split())
        for each in (text, words)
    )
    letter = "|".join([_LETTER, *joiners])
    start, end = rf"(?<!{letter}|{_LETTER}\.)", rf"(?!{letter}|\.{_LETTER})"
    if regex.match(_UNSPACED, words):
        start = r"(?<!(?<!\p{Han})\p{Han})"
    if regex.match(_UNSPACED, words[-1:]):
        end = ""
    return bool(regex.search(start + regex.escape(words) + end, text))
