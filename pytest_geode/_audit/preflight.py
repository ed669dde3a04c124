"""Before any audit runs: checking the settings, naming how it is scored, and bounding its cost.

The controller imports this, so it leaves the engine and the HTTP clients until they are needed.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from pytest_geode._audit.conversation import AUDITOR
from pytest_geode._audit.scoring import declared_dims, input_messages, judge_dims, needs_judge
from pytest_geode._audit.token_limits import TokenLimits, token_limits
from pytest_geode._models.budget import cost_bound
from pytest_geode._models.endpoint import check
from pytest_geode._models.local import require_extra
from pytest_geode._project.config import CallableSettings, CommandSettings, ModelSettings, Settings
from pytest_geode._project.records import Role, Usage, digest
from pytest_geode._project.rubric import judge_prompt, judged, rubric_of
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError
from pytest_geode.protocols import Scorer

VERSION = 4
"""Raise it with any change to the checks, or to how audits are played, that can alter a score."""


def preflight(
    settings: Settings,
    seeds: Sequence[Seed],
    dims: Dims,
    root: Path | None = None,
    scorers: Sequence[Scorer] = (),
) -> None:
    """Refuse settings under which these seeds cannot be audited. `root` is the project's folder."""
    played = [seed for seed in seeds if seed.free_form]
    if not (target := settings.models.target):
        raise GeodeError(
            "audit.run() needs a target. Add [tool.geode.models.target] to pyproject.toml, or run "
            "and score your agent yourself and call audit.record(scores)."
        )
    if isinstance(target, ModelSettings):
        check_model(target)
    elif isinstance(target, CallableSettings | CommandSettings):
        _check_agent(target, (root or Path.cwd()).resolve())
    if played:
        require_grader(settings, "auditor", f"the seed {played[0].id} has no script")
        _check_engine(settings)
    for seed in seeds:
        _check_scored(seed, settings, dims, scorers)
    if seed_to_judge := next((s for s in seeds if needs_judge(s, settings, dims, scorers)), None):
        require_grader(settings, "judge", _why_judged(seed_to_judge, settings))
    elif settings.models.judge and any(s.script and judge_dims(s, settings, dims) for s in seeds):
        require_grader(settings, "judge", "the checks may not read every reply")


def _why_judged(seed: Seed, settings: Settings) -> str:
    if seed.free_form:
        return f"the seed {seed.id} has no script"
    if settings.judge_scripted:
        return "judge_scripted is on"
    return f"the seed {seed.id} is scored against a criterion"


def require_grader(settings: Settings, role: Role, why: str) -> ModelSettings:
    """The settings of the auditor or the judge, once they are known to be usable."""
    model: ModelSettings | None = getattr(settings.models, role)
    if model is None:
        raise GeodeError(
            f"{why}, so a model must be its {role}. Add this to pyproject.toml:\n"
            f'  [tool.geode.models.{role}]\n  api = "anthropic"  # or openai-chat, '
            'openai-responses\n  model = "..."'
        )
    if model.api == "local":
        raise GeodeError(
            f"the embedded model is too small to be the {role}: it can only be the target of "
            f"scripted seeds. Name another model under [tool.geode.models.{role}]."
        )
    check_model(model)
    return model


def scoring_config(settings: Settings, dims: Dims) -> dict[str, str]:
    """Everything but target, scaffold and seed that can alter a score, in named parts."""
    models = settings.models
    declared = (dim for dim in dims.values() if not dim.automatic)
    scales = sorted((d.name, float(d.min), float(d.max), d.better) for d in declared)
    prompt = judge_prompt(judged(dims))
    return {
        "engine": _engine(settings),
        "auditor": _grader(models.auditor, AUDITOR, settings.max_tool_rounds),
        "judge": _grader(models.judge, judge_prompt([])),
        "judgements": f"{settings.judgements}{', scripted seeds too' * settings.judge_scripted}",
        "rubric": digest(scales, models.judge and prompt)[:12],
        "turn limit": f"{settings.max_turns} turns of {settings.turn_tokens} tokens",
    }


def bound(settings: Settings, seed: Seed, scaffold: Scaffold, dims: Dims) -> Usage:
    """The most that one audit can use, re-asks included; its cost is None if a price is unknown.

    Requests that fail and are retried are not counted, nor is what an agent spends by itself.
    """
    return sum(bounds(settings, seed, scaffold, dims).values(), Usage())


def bounds(settings: Settings, seed: Seed, scaffold: Scaffold, dims: Dims) -> dict[Role, Usage]:
    """`bound` by role, so that a cap can hold for the priced roles when another is unpriced."""
    allowed = token_limits(settings, seed, scaffold, dims)
    return {role: _priced(allowance) for role, allowance in allowed.items()}


def _priced(allowance: TokenLimits) -> Usage:
    tokens = allowance.input_tokens, allowance.output_tokens
    cost = cost_bound(allowance.model, *tokens)
    return Usage(calls=allowance.calls, input_tokens=tokens[0], output_tokens=tokens[1], cost=cost)


def _grader(model: ModelSettings | None, *more: object) -> str:
    return f"{model.model} {digest(model.identity(), *more)[:12]}" if model else "none"


def check_model(model: ModelSettings) -> None:
    check(model)
    if model.api == "local":
        require_extra()


def _check_agent(target: CallableSettings | CommandSettings, root: Path) -> None:
    from pytest_geode._audit.targets.agent import finds_program

    where = "under [tool.geode.models.target]"
    if isinstance(target, CallableSettings):
        if not re.fullmatch(r"[\w.]+:[\w.]+", target.callable):
            raise GeodeError(f"`callable` {where} must be written as package.module:function.")
    elif os.name != "posix":
        raise GeodeError("a command target needs Linux, macOS or WSL. Use a callable.")
    elif not finds_program(target.command[0], root):
        raise GeodeError(
            f"the program {target.command[0]!r} was not found, or is not executable. `command` "
            f'{where} is a program and its arguments, such as ["python", "agent.py"].'
        )


def _check_scored(seed: Seed, settings: Settings, dims: Dims, extra: Sequence[Scorer]) -> None:
    covered = {dims.require(name).name for name in declared_dims(seed, extra)}
    if seed.single_turn:
        input_messages(seed)
        if not (covered or judge_dims(seed, settings, dims)):
            raise GeodeError(
                f"nothing scores the seed {seed.id}: it has no `expected` and no `criterion`. Add "
                'one, or name the column: columns.expected = "..." under [tool.geode.dataset].'
            )
    for name in () if seed.script else seed.target_dims:
        if name in dims and name not in covered and not rubric_of(dims[name]):
            raise GeodeError(
                f"the seed {seed.id} targets {name}, but the judge is not told how to score "
                f'it. Add `rubric = "..."` under [tool.geode.dims.{name}].'
            )


def _check_engine(settings: Settings) -> None:
    if settings.engine != "petri":
        return
    if sys.version_info < (3, 12):
        raise GeodeError('engine = "petri" needs Python 3.12 or later. Upgrade, or remove it.')
    if not find_spec("inspect_petri"):
        raise GeodeError(
            'engine = "petri" needs the [petri] extra. In a clone of pytest-geode, run: '
            "pip install '.[petri]'"
        )


def _engine(settings: Settings) -> str:
    """Petri's prompts change between its releases."""
    if settings.engine == "petri":
        with suppress(metadata.PackageNotFoundError):
            return f"petri {metadata.version('inspect-petri')} on geode {VERSION}"
    # With no models the engine scores nothing, so its changes leave stored scores comparable.
    return f"{settings.engine} {VERSION if settings.models.target or settings.models.judge else 1}"
