"""The contents of what `init` writes: starter files, settings for pyproject.toml, and CI jobs."""

import json
import math
import re
import shlex
import tomllib
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import tomlkit

from pytest_geode._models.endpoint import key_variables
from pytest_geode._project import git
from pytest_geode._project.config import ModelSettings, Settings
from pytest_geode._project.files import decode
from pytest_geode.errors import GeodeError

TEMPLATES = Path(__file__).with_name("templates")
CI_PATHS = {"github": ".github/workflows/geode.yml", "gitlab": ".gitlab/geode.yml"}
_SECRET = "          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"
_COMMENTS = {
    "scaffold": "the candidate: a folder of sections, or one file",
    "champion": "what it is compared with; in git, leave this out for the default branch",
    "held_out": "only campaigns use these, to confirm a winner",
}


def shipped(name: str) -> Path:
    """A path from the repository's root. A wheel holds its own copy; an editable install none."""
    packed = Path(__file__).with_name("starter_files")
    return (packed if packed.is_dir() else Path(__file__).parents[3]) / name


def copies(source: Path, destination: str) -> Iterator[tuple[str, bytes]]:
    """Each file under the folder `source`, by its path under `destination`."""
    for path in sorted(source.rglob("*")):
        if path.is_file():
            yield f"{destination}/{path.relative_to(source).as_posix()}", path.read_bytes()


def render(settings: dict[str, Any]) -> str:
    document = tomlkit.item({"tool": {"geode": settings}})
    table: Any = document["tool"]
    for name in _COMMENTS.keys() & settings:
        table["geode"][name].comment(_COMMENTS[name])
    return tomlkit.dumps(document)


def extended(path: Path, text: str) -> bytes:
    """The file's bytes as they are, with `text` after them in the file's own line endings."""
    before = path.read_bytes() if path.exists() else b""
    newline = "\r\n" if b"\r\n" in before else "\n"
    gap = "" if not before.strip() else "\n" if before.endswith(b"\n") else "\n\n"
    after = before + (gap + text).replace("\n", newline).encode()
    for content, remedy in (
        (before, "is not valid TOML: {}. Correct it first."),
        (after, "cannot take a [tool.geode] table: {}. Write `tool` as [tool.NAME] tables first."),
    ):
        try:
            tomllib.loads(decode(content, path))
        except tomllib.TOMLDecodeError as error:
            raise GeodeError(f"{path} {remedy.format(error)}") from None
    return after


def marked_places(root: Path, evals: str) -> list[str]:
    """The folders and files directly in `root` that hold marked tests outside the evals folder."""
    patterns = "--", ":(glob)**/test_*.py", ":(glob)**/*_test.py"
    names = (
        git.records(root, "ls-files", "-co", "--exclude-standard", *patterns)
        if git.top(root)
        else []
    )
    tests = [
        path
        for path in map(Path, names)
        if not path.is_relative_to(evals) and (root / path).is_file()
    ]
    return sorted({path.parts[0] for path in tests if b"mark.geode" in (root / path).read_bytes()})


def eval_arguments(root: Path, settings: Settings, *, adding: bool = False) -> list[str]:
    """The arguments that make pytest run all the evals and no other test.

    `adding` says that `init` is about to write tests in the evals folder.
    """
    folder, marked = f"{settings.evals}/", marked_places(root, settings.evals)
    if not marked:
        return [folder]
    has_evals = adding or any((root / folder).rglob("*test*.py"))
    return [*[folder] * has_evals, *marked, "-m", "geode"]


def parallel_arguments(settings: Settings) -> list[str]:
    """A user's own tests may not be safe on threads, so they get processes."""
    if not (target := settings.models.target):
        return ["-n", "4"]
    return ["-n", "auto"] if target.api == "local" else ["--geode-concurrency", "8"]


def ci_files(service: str, settings: Settings, evals: list[str]) -> dict[str, bytes]:
    """`evals` are the arguments by which pytest finds them."""
    models = [model for _, model in settings.models if isinstance(model, ModelSettings)]
    keys = [name for model in models for name in key_variables(model)[:1]]
    if not isinstance(settings.models.target, ModelSettings):
        keys.append("OPENAI_API_KEY")  # an example, since the agent's own keys are unknown
    secrets = "".join(_SECRET.replace("OPENAI_API_KEY", name) for name in dict.fromkeys(keys))
    text = shipped(f"examples/ci/{service}.yml").read_text(encoding="utf-8")
    text = text.replace(f"        env:\n{_SECRET}", secrets and f"        env:\n{secrets}")
    text = text.replace("evals/requirements", f"{settings.evals}/requirements")
    text = text.replace("evals/ -n 4", shlex.join([*evals, *parallel_arguments(settings)]))
    # The job must outlast the last audit that starts, or nothing is saved.
    minutes = 60 + math.ceil(settings.audit_timeout / 60)
    text = re.sub(r"(timeout(-minutes)?: )\d+", rf"\g<1>{minutes}", text)
    extras = ["local"] * any(model.api == "local" for model in models)
    extras += ["petri"] * (settings.engine == "petri")
    return {
        CI_PATHS[service]: text.encode(),
        f"{settings.evals}/requirements.txt": _requirements(extras).encode(),
    }


def _requirements(extras: list[str]) -> str:
    """A pin of this very installation, by the address that it came from if it had one."""
    package = distribution("pytest-geode")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    source = f" @ {origin['url']}" if origin else f"=={package.version}"
    if vcs := origin.get("vcs_info"):
        source = f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    name = f"pytest-geode[{','.join(extras)}]" if extras else "pytest-geode"
    return f"# What CI installs to run the gate. Add what your agent needs.\n{name}{source}\n"
