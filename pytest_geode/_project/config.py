"""The settings under `[tool.geode]` in pyproject.toml."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pytest_geode._project import find_root
from pytest_geode._project.files import file_digest, read_text
from pytest_geode._project.records import Written
from pytest_geode._stats.dims import Tier
from pytest_geode.errors import GeodeError, invalid

STATE_FOLDER = ".geode"


class Price(Written):
    """US dollars per million tokens. Cached tokens cost as much as other input unless given."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class ModelSettings(Written):
    """A model behind one of the wire formats, or the embedded one.

    `timeout` is in seconds per request. No retry starts later than `retry_deadline` seconds after
    a call's first request. `extra_body` is merged into every request and `omit` taken out of it.
    """

    api: Literal["openai-chat", "openai-responses", "anthropic", "local"]
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_header: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z_-]{0,39}$")
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    max_tokens: PositiveInt = 4096
    effort: str | None = None
    timeout: PositiveFloat = Field(default=600.0, le=86_400)
    max_retries: NonNegativeInt = 6
    retry_deadline: PositiveFloat = Field(default=900.0, le=86_400)
    extra_body: dict[str, JsonValue] = {}
    omit: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    price: Price | None = None

    @model_validator(mode="after")
    def _refuse_keys_and_dead_ends(self) -> Self:
        """These messages quote no value, because the value may be a key."""
        name = self.api_key_env or "KEY"
        if not name.isidentifier() or (len(name) > 24 and name not in (name.upper(), name.lower())):
            raise ValueError("api_key_env takes the name of an environment variable, not a key.")
        names = " ".join(self.headers).lower().replace("_", "-")
        if re.search(r"auth|\b(api|access)?key\b|token\b|secret", names):
            raise ValueError(
                "headers must hold no key. Name its variable in api_key_env, and its header in "
                "api_key_header."
            )
        if self.api == "anthropic" and self.temperature is not None:
            raise ValueError(
                "Anthropic's API rejects temperature. Remove it, or put it in extra_body for a "
                "compatible server that takes it."
            )
        return self

    def __hash__(self) -> int:
        return hash((self.api, self.model, self.base_url))

    @property
    def address(self) -> str | None:
        """`base_url`, or else the variable that the provider's own client reads in its place."""
        variable = "ANTHROPIC_BASE_URL" if self.api == "anthropic" else "OPENAI_BASE_URL"
        return self.base_url or (self.api != "local" and os.environ.get(variable)) or None

    def identity(self) -> dict[str, Any]:
        """The settings that can alter a score."""
        neutral = {"api_key_env", "api_key_header", "price"}
        neutral |= {"timeout", "max_retries", "retry_deadline"}
        resolved = self.model_copy(update={"base_url": self.address})
        fields = resolved.model_dump(mode="json", exclude=neutral, exclude_defaults=True)
        return fields | ({"weights": file_digest(self.file)} if self.file else {})

    @property
    def file(self) -> Path | None:
        """The embedded model's .gguf file, if `model` is a path to one."""
        if self.api != "local" or not self.model.lower().endswith(".gguf"):
            return None
        return (find_root(Path.cwd()) or Path.cwd()) / Path(self.model).expanduser()


class _AgentSettings(Written):
    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class CallableSettings(_AgentSettings):
    """A Python function, as `package.module:name`. `timeout` is in seconds per turn."""

    api: Literal["callable"]
    callable: str
    timeout: PositiveFloat = 300.0


class CommandSettings(_AgentSettings):
    """A program that speaks JSON lines. `timeout` is in seconds per turn."""

    api: Literal["command"]
    command: tuple[str, ...] = Field(min_length=1)
    timeout: PositiveFloat = 300.0


class PluginSettings(_AgentSettings):
    """A target that a `pytest_geode_make_target` hook makes."""

    api: Literal["plugin"]
    name: str
    options: dict[str, JsonValue] = {}


TargetSettings = Annotated[
    ModelSettings | CallableSettings | CommandSettings | PluginSettings, Field(discriminator="api")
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
    margin: float | str | None = None
    rubric: str | None = None


ScorerName = Literal["equals", "contains", "pattern", "number", "json_subset", "judge"]


class Columns(Written):
    """The dataset's own name for each column, where it differs. "" says that it has none."""

    id: str | None = None
    input: str | None = None
    expected: str | None = None
    tags: str | None = None
    must_pass: str | None = None
    target_dims: str | None = None
    scorer: str | None = None
    tolerance: str | None = None
    criterion: str | None = None
    ignore_case: str | None = None


class DatasetSettings(Written):
    """How a dataset is read, and how replies are scored in rows that do not say."""

    columns: Columns = Columns()
    scorer: ScorerName | None = None
    tolerance: float | str = 0.0
    criterion: str = ""
    ignore_case: bool = True


class Settings(Written):
    """Paths are relative to the folder that holds pyproject.toml."""

    seeds: str = "seeds"
    held_out: str | None = None
    dataset: DatasetSettings = DatasetSettings()
    scaffold: str = "evals/scaffold"
    champion: str = "git:"
    evals: str = "evals"
    agent: tuple[str, ...] | None = None
    shared: tuple[str, ...] = ()
    external: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    reuse_hours: NonNegativeFloat = 24.0
    models: Models = Models()
    dims: dict[str, DimSettings] = {}
    rubric: str | None = None
    engine: Literal["geode", "petri"] = "geode"
    max_turns: PositiveInt = 10
    max_tool_rounds: PositiveInt = 20
    turn_tokens: PositiveInt = 2500
    judgements: PositiveInt = 1
    judge_scripted: bool = False
    audit_timeout: PositiveFloat = 1800.0
    max_cost: PositiveFloat = 50.0
    max_minutes: PositiveFloat | None = None

    def with_target(self, target: TargetSettings) -> Self:
        return self.model_copy(update={"models": self.models.model_copy(update={"target": target})})


def load_settings(root: Path, shown_as: str | None = None) -> Settings:
    path = root / "pyproject.toml"
    try:
        table = tomllib.loads(read_text(path)).get("tool", {}).get("geode", {})
        return Settings.model_validate(table)
    except tomllib.TOMLDecodeError as error:
        raise GeodeError(f"{shown_as or path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise invalid(f"{shown_as or path} [tool.geode]", error) from None
