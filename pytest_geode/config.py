"""The settings under `[tool.geode]` in pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from pytest_geode.dims import Tier
from pytest_geode.errors import GeodeError, invalid
from pytest_geode.files import read_text
from pytest_geode.records import Written

STATE_FOLDER = ".geode"


class ModelSettings(Written):
    """A model behind one of the wire formats, or the embedded one."""

    api: Literal["openai-chat", "openai-responses", "anthropic", "local"]
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    temperature: float | None = None
    max_tokens: PositiveInt = 4096
    effort: str | None = None
    timeout: PositiveFloat = 600.0

    def identity(self) -> dict[str, Any]:
        """The settings that can alter a score."""
        return self.model_dump(exclude={"api_key_env", "timeout"}, exclude_defaults=True)


class CallableSettings(Written):
    """A Python function, as `package.module:name`. `timeout` is in seconds per turn."""

    api: Literal["callable"]
    callable: str
    timeout: PositiveFloat = 300.0

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class CommandSettings(Written):
    """A program that speaks JSON lines. `timeout` is in seconds per turn."""

    api: Literal["command"]
    command: tuple[str, ...] = Field(min_length=1)
    timeout: PositiveFloat = 300.0

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


TargetSettings = Annotated[
    ModelSettings | CallableSettings | CommandSettings, Field(discriminator="api")
]


class Models(Written):
    target: TargetSettings | None = None
    auditor: ModelSettings | None = None
    judge: ModelSettings | None = None
    mutator: ModelSettings | None = None


class DimSettings(Written):
    """The fields of a `Dim`. Those left out keep a built-in namesake's value or the default."""

    min: float | None = None
    max: float | None = None
    better: Literal["lower", "higher"] | None = None
    tier: Tier | None = None
    margin: float | None = None
    rubric: str | None = None


class Settings(Written):
    """Paths are relative to the folder that holds pyproject.toml."""

    seeds: str = "seeds"
    held_out: str | None = None
    scaffold: str = "evals/scaffold"
    champion: str = "git:main"
    evals: str = "evals"
    agent: tuple[str, ...] | None = None
    models: Models = Models()
    dims: dict[str, DimSettings] = {}
    rubric: str | None = None
    engine: Literal["geode", "petri"] = "geode"
    max_turns: PositiveInt = 10
    judgements: PositiveInt = 1
    judge_scripted: bool = False
    audit_timeout: PositiveFloat = 1800.0
    max_cost: PositiveFloat = 50.0
    max_minutes: PositiveFloat | None = None


def geode_table(text: str, source: object) -> Any:
    """What a pyproject.toml holds under `[tool.geode]`, or None."""
    try:
        return tomllib.loads(text).get("tool", {}).get("geode")
    except tomllib.TOMLDecodeError as error:
        raise GeodeError(f"{source} is not valid TOML: {error}") from None


def parse_settings(table: Any, source: object) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        raise invalid(f"{source} [tool.geode]", error) from None


def load_settings(root: Path) -> Settings:
    path = root / "pyproject.toml"
    return parse_settings(geode_table(read_text(path), path) or {}, path)
