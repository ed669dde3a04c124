"""`pytest-geode init`: work out and check every file, write them, then say what to run next."""

import json
import math
import os
import re
import shlex
import shutil
import sys
import sysconfig
import textwrap
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit
from pydantic import ValidationError

from pytest_geode._audit.preflight import check_model
from pytest_geode._models.endpoint import address_problem, key_variables
from pytest_geode._project import git, has_settings
from pytest_geode._project.config import ModelSettings, Settings, load_settings
from pytest_geode._project.files import decode
from pytest_geode._project.scaffold import load_scaffold
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError, invalid

TEMPLATES = Path(__file__).with_name("templates")
CI_PATHS = {"github": ".github/workflows/geode.yml", "gitlab": ".gitlab/geode.yml"}
_SECRET = "          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"
_COMMENTS = {
    "scaffold": "the candidate: a folder of sections, or one file",
    "champion": "what it is compared with; in git, leave this out for the default branch",
    "held_out": "only campaigns use these, to confirm a winner",
}
_SHOWS_EVALS = re.compile(
    rb"mark\.geode|add_marker\(\s*.geode\b"
    rb"|(def test|@[\w.]*fixture\b[^@]*?def )\w*\([^)]*\baudit\b"
)
_IMPORT = rb"(?m)^[ \t]*(from|import|pytest_plugins) .*\b%b\b"
_HOLDS_TESTS = re.compile(rb"def test|class Test")
_POOLS = "tool-use", "tool-use-held-out"
_OWN_DIM = {"quality": {"min": 0, "max": 1, "better": "higher"}}
_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_OPTIONS = {
    "hosted": ("model", "api", "base_url", "api_key_env"),
    "local": ("model",),
    "code": ("callable", "command"),
    "record": (),
    "tests": (),
}


@dataclass(frozen=True)
class TargetOptions:
    """The target that `init` is asked for. `kind` may be left for the other fields to imply."""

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
        """None for tests that score themselves. `folder` holds the placeholder agent."""
        kind = self.resolved_kind
        if stray := [name for name in self.given if name not in _OPTIONS[kind]]:
            raise GeodeError(f"--{stray[0].replace('_', '-')} does not go with `init {kind}`.")
        if kind == "hosted":
            return self._hosted()
        if kind == "local":
            model = self.model or _LOCAL_MODEL
            return {"api": "local", "model": model, "temperature": 0.5, "max_tokens": 80}
        return self._code(folder) if kind == "code" else None

    def _hosted(self) -> dict[str, Any]:
        if not self.model:
            raise GeodeError("name the hosted model, as in `init hosted --model NAME`.")
        # Other servers all speak Chat Completions, where OpenAI's newer models refuse tools.
        api = "openai-chat" if self.base_url or os.getenv("OPENAI_BASE_URL") else "openai-responses"
        is_claude = self.model.lower().startswith("claude") and not self.base_url
        return {"api": "anthropic" if is_claude else api} | self.given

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


@dataclass
class Setup:
    """`files` go by their paths from `root`, and `first_run` is what to pass to pytest now.

    `toml` is the new content of pyproject.toml, if that has no geode settings yet.
    """

    root: Path
    settings: Settings
    files: dict[str, bytes] = field(default_factory=dict)
    toml: bytes | None = None
    first_run: list[str] = field(default_factory=list)

    @property
    def evals(self) -> list[str]:
        """Arguments by which pytest finds the evals, short enough to type."""
        folder, marked = f"{self.settings.evals}/", marked_places(self.root, self.settings.evals)
        if not marked:
            return [folder]
        has_evals = bool(self.toml) or any((self.root / folder).rglob("*test*.py"))
        tops = sorted({name.partition("/")[0] for name in marked})
        return [*[folder] * has_evals, *tops, "-m", "geode"]

    def write(self, ci: str | None, *, library: bool) -> list[str]:
        """Write the files that do not exist, and return their paths. `ci` names a service."""
        self.files |= ci_files(ci, self.settings) if ci else {}
        self.files |= copies(shipped("seeds"), f"{self.settings.evals}/library") if library else {}
        new = [name for name in self.files if not os.path.lexists(self.root / name)]
        for name in new:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.root / name).open("xb") as file:
                file.write(self.files[name])
        if self.toml:
            path = self.root / "pyproject.toml"
            with path.open("ab") as file:
                file.write(self.toml[file.tell() :])
        return new


def prepare(
    root: Path, target: TargetOptions, prompt: Path | None, folder: str, *, scaffold: bool = True
) -> Setup:
    """`prompt` is a scaffold that the user already has, and `folder` is where the evals go.

    Without a `scaffold`, the agent holds its own prompt and the arms differ by their code.
    """
    folder = _inside(root, root / folder, "--folder")
    if not re.fullmatch(r"[\w/]+", folder):
        raise GeodeError("--folder holds Python files, so give it a name such as agent_evals.")
    if has_settings(root):
        return _already_set_up(root, target, prompt)
    unnamed = target == TargetOptions() and not prompt
    if target.kind == "tests" or (unnamed and marked_places(root, folder)):
        return _for_marked_tests(root, target, prompt, folder)
    in_git = bool(git.top(root))
    if not (scaffold or (in_git and (target.callable or target.command) and not prompt)):
        raise GeodeError(
            "--no-scaffold gates the commits of your own agent. It needs a git repository and "
            "--callable or --command, and does not go with --prompt."
        )
    place = _inside(root, prompt, "--prompt") if prompt else f"{folder}/scaffold"
    seeds, seed_files = _seeds(root, target, f"{folder}/seeds")
    table: dict[str, Any] = {"scaffold": place} if scaffold else {}
    table |= {} if in_git else {"champion": f"{folder}/champion"}
    table |= seeds | ({"evals": folder} if folder != "evals" else {}) | _scoring(target, folder)
    evals = _evals(target, folder, starter_seeds=bool(seed_files))
    setup = Setup(root, _checked(table), evals | seed_files)
    if scaffold:
        _add_scaffolds(setup, adopt=bool(prompt) or _holds_files(root / place), in_git=in_git)
    else:
        setup.first_run = ["--geode-aa"]
    setup.toml = extended(root / "pyproject.toml", render(table))
    return setup


def _for_marked_tests(root: Path, target: TargetOptions, prompt: Path | None, folder: str) -> Setup:
    """Marked tests need no settings and no file."""
    if target.given or prompt:
        raise GeodeError("`init tests` takes no target and no --prompt: your tests run the agent.")
    if not (marked_places(root, folder) or any((root / folder).rglob("*test*.py"))):
        raise GeodeError(
            "no marked test was found in a git repository here. Put `@pytest.mark.geode` on a "
            "test that calls your agent and asserts on its answer, then run this again."
        )
    return Setup(root, Settings(evals=folder))


def _already_set_up(root: Path, target: TargetOptions, prompt: Path | None) -> Setup:
    settings = load_settings(root)
    wanted = (
        _scoring(target, settings.evals)
        if target not in (TargetOptions(), TargetOptions("tests"))
        else {}
    )
    changes = wanted if wanted and _checked(wanted).models.target != settings.models.target else {}
    if settings.models.judge:  # a new judge would start every comparison afresh
        changes.get("models", {}).pop("judge", None)
    if prompt and (scaffold := _inside(root, prompt, "--prompt")) != settings.scaffold:
        changes = {"scaffold": scaffold} | changes
    if changes:
        raise GeodeError(
            f"{root / 'pyproject.toml'} already has geode settings, and init overwrites nothing. "
            f"Edit them to say:\n\n{render(changes)}"
        )
    files = _evals(TargetOptions("hosted" if settings.models.target else "record"), settings.evals)
    has_evals = any((root / settings.evals).rglob("test_*.py"))
    return Setup(root, settings, {} if has_evals or marked_places(root, settings.evals) else files)


def _scoring(target: TargetOptions, folder: str) -> dict[str, Any]:
    table = target.table(folder)
    if not table:
        return {"dims": _OWN_DIM}
    # With no judge, a reply that the checks cannot read would be unscored.
    roles = ["target", "judge"] if target.resolved_kind == "hosted" else ["target"]
    return {"models": dict.fromkeys(roles, table)}


def _checked(table: dict[str, Any]) -> Settings:
    try:
        settings = Settings.model_validate(table)
    except ValidationError as error:
        raise invalid("init", error) from None
    target = settings.models.target
    if isinstance(target, ModelSettings) and (problem := address_problem(target)):
        raise GeodeError(problem)
    return settings


def _evals(target: TargetOptions, folder: str, *, starter_seeds: bool = False) -> dict[str, bytes]:
    """The wide margins suit only the starter seeds, so any other pool gets the default ones."""
    recording = target.resolved_kind == "record"
    templates = {"test_scaffold.py": "test_record.py.txt" if recording else "test_run.py.txt"}
    if target.is_placeholder and not recording:
        templates["placeholder_agent.py"] = "placeholder_agent.py.txt"
    files = {f"{folder}/{name}": (TEMPLATES / it).read_bytes() for name, it in templates.items()}
    if starter_seeds:
        return files
    return {name: re.sub(rb"MARGINS = \{.*\}", b"MARGINS = {}", it) for name, it in files.items()}


def _seeds(root: Path, target: TargetOptions, pool: str) -> tuple[dict[str, str], dict[str, bytes]]:
    """The settings that name the pools, and their files. The user's own pool gains no seed."""
    if _holds_files(root / pool):
        return {"seeds": pool}, {}
    if target.resolved_kind == "record":
        return {"seeds": pool}, copies(TEMPLATES / "questions", pool)
    settings = {"seeds": pool, "held_out": f"{pool}-held-out"}
    files: dict[str, bytes] = {}
    for name, destination in zip(_POOLS, settings.values(), strict=True):
        if not _holds_files(root / destination):
            files |= copies(shipped(f"seeds/{name}"), destination)
    return settings, files


def _add_scaffolds(setup: Setup, *, adopt: bool, in_git: bool) -> None:
    """Give the first run two arms to audit, although no champion is committed yet.

    The starter scaffold meets a weaker draft. The user's own meets itself, as an A/A check.
    """
    root, settings = setup.root, setup.settings
    draft = f"{settings.evals}/champion"
    champion = copies(shipped("evals/champion"), draft)
    if adopt:
        load_scaffold(root / settings.scaffold)
        own = Snapshot.read(root / settings.scaffold)
        champion = {} if in_git else {f"{draft}/{name}": data for name, data in own.files.items()}
    else:
        setup.files |= copies(shipped("evals/scaffold"), settings.scaffold)
    if not _holds_files(root / draft):
        setup.files |= champion
    setup.first_run += ["--geode-champion", settings.scaffold if adopt else draft] * in_git
    setup.first_run += ["--geode-aa"] * adopt


def _holds_files(path: Path) -> bool:
    return path.is_file() or any(found.is_file() for found in path.rglob("[!.]*"))


def _inside(root: Path, path: Path, option: str) -> str:
    relative = Path(os.path.relpath(path, root))
    if not relative.parts or relative.parts[0] == "..":
        raise GeodeError(f"{option} must name something inside {root}, where the settings go.")
    return relative.as_posix()


def shipped(name: str) -> Path:
    """A path from the repository's root. A wheel holds its own copy; an editable install none."""
    packed = Path(__file__).with_name("starter_files")
    return (packed if packed.is_dir() else Path(__file__).parents[2]) / name


def copies(source: Path, destination: str) -> dict[str, bytes]:
    """Each file under the folder `source`, by its path under `destination`."""
    files = (path for path in sorted(source.rglob("*")) if path.is_file())
    return {f"{destination}/{f.relative_to(source).as_posix()}": f.read_bytes() for f in files}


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
    """The files outside the evals folder that may hold evals. They are read, never imported.

    A marker or the `audit` fixture may also reach a test through a module that it names, or from a
    conftest.py, whose whole folder then counts.
    """
    listing = "ls-files", "-co", "--exclude-standard", "--", "*.py"
    paths = map(Path, git.records(root, *listing) if git.top(root) else [])
    texts = {path: (root / path).read_bytes() for path in paths if (root / path).is_file()}
    found: set[Path] = set()
    new = {path for path, text in texts.items() if _shows_evals(text)}
    while new:
        found |= new
        modules = {path.parent.name if path.stem == "__init__" else path.stem for path in new}
        new = {
            path
            for name in map(os.fsencode, modules - {"conftest"})
            for path, text in texts.items()
            if name in text and re.search(_IMPORT % re.escape(name), text)
        } - found
    places = {
        path.parent if path.name == "conftest.py" else path
        for path in found
        if (path.name == "conftest.py" or _HOLDS_TESTS.search(texts[path]))
        and not path.is_relative_to(evals)
        and not any(has_settings(root / folder) for folder in path.parents[:-1])  # another project
    }
    return sorted(path.as_posix() for path in places if places.isdisjoint(path.parents))


def _shows_evals(text: bytes) -> bool:
    return (b"geode" in text or b"audit" in text) and bool(_SHOWS_EVALS.search(text))


def eval_places(root: Path, settings: Settings) -> list[str]:
    """The paths in which pytest finds all the evals, with as few other tests as may be."""
    folder, marked = f"{settings.evals}/", marked_places(root, settings.evals)
    has_evals = any((root / folder).rglob("*.py")) and not any(
        Path(folder).is_relative_to(place) for place in marked
    )
    return [*[folder] * (has_evals or not marked), *marked]


def parallel_arguments(settings: Settings) -> list[str]:
    """A user's own tests may not be safe on threads, so they get processes."""
    if not (target := settings.models.target):
        return ["-n", "4"]
    return ["-n", "auto"] if target.api == "local" else ["--geode-concurrency", "8"]


def ci_files(service: str, settings: Settings) -> dict[str, bytes]:
    models = [model for _, model in settings.models if isinstance(model, ModelSettings)]
    keys = [name for model in models for name in key_variables(model)[:1]]
    if not isinstance(settings.models.target, ModelSettings):
        keys.append("OPENAI_API_KEY")  # an example, since the agent's own keys are unknown
    secrets = "".join(_SECRET.replace("OPENAI_API_KEY", name) for name in dict.fromkeys(keys))
    text = shipped(f"examples/ci/{service}.yml").read_text(encoding="utf-8")
    text = text.replace(f"        env:\n{_SECRET}", secrets and f"        env:\n{secrets}")
    text = text.replace("evals/requirements", f"{settings.evals}/requirements")
    text = text.replace("-n 4", shlex.join(parallel_arguments(settings)))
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


def welcome(setup: Setup, written: list[str]) -> str:
    """Its last line is the command to run next."""
    wrapper = textwrap.TextWrapper(88, break_on_hyphens=False, break_long_words=False)
    inventory = "\n".join(_inventory(setup, written))
    advice = map(wrapper.fill, _advice(setup, written))
    inventory = inventory or "Marked tests need no settings, so nothing was written."
    return "\n\n".join([inventory, *advice, "Next, run:", f"    {_next_command(setup)}"])


def _inventory(setup: Setup, written: list[str]) -> Iterator[str]:
    if has_settings(setup.root):
        yield f"{'added' if setup.toml else 'kept '}  [tool.geode] in pyproject.toml"
    for verb, names in ("wrote", written), ("kept ", [n for n in setup.files if n not in written]):
        for group, count in Counter(_group(name, setup.settings.evals) for name in names).items():
            yield f"{verb}  {group}" + (f" ({count} files)" if count > 1 else "")


def _group(name: str, folder: str) -> str:
    """A file's folder within the evals folder, or else its own name."""
    path = PurePosixPath(name)
    return next((f"{p}/" for p in path.parents if p.parent == PurePosixPath(folder)), name)


def _advice(setup: Setup, written: list[str]) -> Iterator[str]:
    settings, files = setup.settings, {name: setup.files[name] for name in written}
    for name in (name for name, data in files.items() if b"PLACEHOLDER" in data):
        yield (
            f"The agent in {name} is a placeholder that calls no model. It shows you a whole run; "
            "its verdict says nothing of your agent. That file says how to put yours in its place."
        )
    if setup.toml:
        yield _first_run(setup)
    if setup.toml and settings.models.judge:
        yield (
            "The same model is also the judge, which is asked only about replies that the seeds' "
            "checks cannot read. To change it, edit [tool.geode.models.judge]."
        )
    if CI_PATHS["gitlab"] in files:
        yield f"Add this line to .gitlab-ci.yml: `include: {CI_PATHS['gitlab']}`"
    if b"file://" in files.get(pins := f"{settings.evals}/requirements.txt", b""):
        yield f"{pins} names a path on this machine. Give it an address that CI can reach."
    if CI_PATHS["github"] in files and not (setup.root / ".git").exists():
        yield (
            "GitHub reads workflows only at a repository's root. If this is not it, move "
            f"{CI_PATHS['github']} there, and put this folder in its paths and `working-directory`."
        )
    yield "`pytest-geode doctor` checks the keys, the models, the champion and the seeds."
    if isinstance(target := settings.models.target, ModelSettings):
        try:
            check_model(target)
        except GeodeError as error:
            yield f"Still to do: {error}"


def _first_run(setup: Setup) -> str:
    settings, given = setup.settings, setup.settings.model_fields_set
    if "scaffold" not in given:
        return (
            "Commit these files to the default branch first. The first run then compares your "
            "agent with itself, to show the noise and the cost. Without --geode-aa, a run compares "
            "your working tree with the commit where its branch left the default branch."
        )
    arms = f"a starter scaffold with a weaker one, {settings.evals}/champion"
    if "--geode-aa" in setup.first_run:
        arms = f"{settings.scaffold} with itself, to show the noise and the cost"
    then = (
        f"Once these files are committed to the default branch, plain `pytest {settings.evals}/` "
        "compares each change with the commit where its branch left that one."
    )
    if "champion" in given:
        then = (
            f"After that, edit {settings.scaffold}, and copy it to {settings.champion} when a "
            "change passes. To gate changes of model or code too, use git and remove `champion`."
        )
    return f"The first run compares {arms}. {then}"


def _next_command(setup: Setup) -> str:
    workers = parallel_arguments(setup.settings) if setup.settings.models.target else []
    words = [*setup.evals, *workers, *setup.first_run]
    # Unless this environment is active, a bare `pytest` is another one, without the plugin.
    is_active = shutil.which("pytest") == shutil.which("pytest", path=sysconfig.get_path("scripts"))
    program = (
        ["pytest"] if is_active and shutil.which("pytest") else [sys.executable, "-m", "pytest"]
    )
    return shlex.join([*program, *words, "--geode-html", "geode-report.html"])
