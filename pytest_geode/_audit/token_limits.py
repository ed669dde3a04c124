"""The most that each role may use in one audit. A `Meter` enforces it, which makes it a bound.

No tokenizer is needed: a token is at least a byte, so a text's bytes bound its tokens.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_geode._audit.conversation import AUDITOR
from pytest_geode._audit.scoring import input_messages, judge_dims
from pytest_geode._models.budget import PREAMBLE
from pytest_geode._models.structured import ASKS
from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.records import Message, Role, Tool
from pytest_geode._project.rubric import judge_prompt
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.script import Script
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim, Dims

_FRAME = 16
_SCHEMA = 1500
# Bytes of Petri's own prompts and tools. Its judge is also sent the rubric twice.
_PETRI_AUDITOR = 42_000
_PETRI_JUDGE = 12_000
_BYTES_PER_TOKEN = 4
_ROUNDS_PER_TURN = 5  # so many tool rounds are allowed the tokens of one turn


@dataclass(frozen=True)
class TokenLimits:
    """`calls` counts replies; a request that failed and was sent again is not one."""

    model: ModelSettings
    calls: int
    input_tokens: int
    output_tokens: int


def token_limits(
    settings: Settings, seed: Seed, scaffold: Scaffold, dims: Dims
) -> dict[Role, TokenLimits]:
    """An allowance for each role that is a model and takes part in this seed's audits."""
    models, growth = settings.models, settings.turn_tokens
    petri = settings.engine == "petri" and seed.free_form
    found: dict[Role, TokenLimits] = {}
    fixed = size([Message(role="system", content=scaffold.prompt), *scaffold.examples])
    fixed += _bytes(*scaffold.tools.values())
    turns, rounds = settings.max_turns, 0
    if seed.script:
        fixed += _bytes(seed.script.model_dump_json()) + size(seed.messages)
        turns = 1
        if not seed.script.one_reply:
            turns = max(len(seed.script.turns), 1) * seed.script.max_steps
            growth = _step(seed.script, growth)
    elif seed.single_turn:
        fixed, turns = fixed + size(input_messages(seed)), 1
    elif not petri:
        rounds = settings.max_tool_rounds + 1  # the last is the target's answer once they run out
    if models.auditor and seed.free_form:
        brief = _bytes(AUDITOR, seed.text) + _SCHEMA + (_PETRI_AUDITOR if petri else 0)
        found["auditor"] = _talking(models.auditor, turns + ASKS - 1, rounds, brief, growth)
    if isinstance(models.target, ModelSettings):
        found["target"] = _talking(models.target, turns, rounds, fixed, growth)
    if models.judge and (scored := judge_dims(seed, settings, dims)):
        transcript = _BYTES_PER_TOKEN * (turns + rounds // _ROUNDS_PER_TURN) * growth
        transcript += 0 if seed.free_form else fixed
        transcript += ASKS * (_PETRI_JUDGE + _bytes(judge_prompt(scored))) if petri else 0
        found["judge"] = _judging(models.judge, scored, transcript, settings.judgements)
    return found


def _judging(model: ModelSettings, dims: Sequence[Dim], transcript: int, count: int) -> TokenLimits:
    """For `count` judgements of a transcript of at most so many bytes.

    Its bytes are allowed for once: that covers every re-ask too, unless tokens are under 3 bytes.
    """
    schema = _SCHEMA + 3 * _bytes(*(dim.name for dim in dims))
    fixed = _bytes(judge_prompt(dims)) + schema + PREAMBLE
    inputs = ASKS * fixed + (ASKS - 1) * model.max_tokens + transcript
    return TokenLimits(model, count * ASKS, count * inputs, count * ASKS * model.max_tokens)


def size(messages: Sequence[Message], tools: Sequence[Tool] = ()) -> int:
    """The most tokens that these can take in a request."""
    return sum(map(_message_size, messages)) + sum(_bytes(t.model_dump_json()) for t in tools)


def _talking(model: ModelSettings, turns: int, rounds: int, fixed: int, growth: int) -> TokenLimits:
    """For a conversation that starts at `fixed` bytes and gains `growth` tokens a turn on average.

    After the first call the provider's own count is known, so two bytes a token are allowed for.
    """
    calls, turns = turns + rounds, turns + rounds // _ROUNDS_PER_TURN
    inputs = (calls + 1) * fixed // 2 + calls * PREAMBLE + growth * turns * (turns - 1) // 2
    usual = min(model.max_tokens, max(growth, model.max_tokens // 4))
    latest = _BYTES_PER_TOKEN * growth
    return TokenLimits(model, calls, inputs + latest, model.max_tokens + (turns - 1) * usual)


def _step(script: Script, turn_tokens: int) -> int:
    """Tokens for each step of a script. Steps are tool calls, and most of them are never used."""
    results = (_bytes(r.model_dump_json()) for tool in script.tools for r in tool.results)
    return min(turn_tokens, 2 * turn_tokens // script.max_steps) + max(results, default=0) // 2


def _message_size(message: Message) -> int:
    calls = sum(_FRAME + _bytes(c.id, c.name, c.arguments) for c in message.tool_calls)
    own = _bytes(message.content, message.reasoning, message.tool_call_id or "") + calls
    return _FRAME + max(own, len(json.dumps(message.native)))


def _bytes(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts)
