"""The target that `init` is asked for, as the table that goes in pyproject.toml."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from pytest_geode.errors import GeodeError

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_OPTIONS = {
    "hosted": ("model", "api", "base_url", "api_key_env"),
    "local": ("model",),
    "code": ("callable", "command"),
    "record": (),
}


@dataclass(frozen=True)
class Target:
    """`kind` may be left for the other fields to imply."""

    kind: str | None = None
    model: str | None = None
    api: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    callable: str | None = None
    command: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value and name != "kind"}

    @property
    def resolved_kind(self) -> str:
        return self.kind or ("hosted" if self.given.keys() & _OPTIONS["hosted"] else "code")

    @property
    def is_placeholder(self) -> bool:
        return self.resolved_kind in ("code", "record") and not self.given

    def table(self, folder: str) -> dict[str, Any] | None:
        """None for a test that records its own scores. `folder` holds the placeholder agent."""
        kind = self.resolved_kind
        if stray := [name for name in self.given if name not in _OPTIONS[kind]]:
            raise GeodeError(f"--{stray[0].replace('_', '-')} does not go with `init {kind}`.")
        if kind == "hosted":
            return self._hosted()
        if kind == "local":
            model = self.model or LOCAL_MODEL
            return {"api": "local", "model": model, "temperature": 0.5, "max_tokens": 80}
        return self._code(folder) if kind == "code" else None

    def _hosted(self) -> dict[str, Any]:
        if not self.model:
            raise GeodeError("name the hosted model, as in `init hosted --model NAME`.")
        is_claude = self.model.lower().startswith("claude") and not self.base_url
        return {"api": "anthropic" if is_claude else "openai-chat"} | self.given

    def _code(self, folder: str) -> dict[str, Any]:
        if self.callable and self.command:
            raise GeodeError("give either --callable or --command.")
        if self.callable and not re.fullmatch(r"[\w.]+:[\w.]+", self.callable):
            raise GeodeError("--callable must be written as package.module:function.")
        if not self.command:
            placeholder = f"{folder.replace('/', '.')}.placeholder_agent:reply"
            return {"api": "callable", "callable": self.callable or placeholder}
        try:
            return {"api": "command", "command": shlex.split(self.command)}
        except ValueError as error:
            raise GeodeError(f"--command is not a shell command: {error}.") from None
