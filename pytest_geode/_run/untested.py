"""Changes that the audits would not test, and that must therefore not pass."""

import json
import math
import re
import time
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_geode._format import clip
from pytest_geode._project.config import CommandSettings
from pytest_geode._project.files import file_digest
from pytest_geode._project.tree import WorkingTree, is_environment, within
from pytest_geode._run.inputs import Seen
from pytest_geode._run.servers import OTHER_ARMS
from pytest_geode._run.versions import Code, Version, Versions
from pytest_geode.errors import GeodeError, some

_PYTHON_DEPENDENCIES = (
    *("*requirements*.txt", "*requirements*.in", "requirements/*.txt", "constraints*.txt"),
    *("*.lock", "pylock*.toml", "Pipfile", "setup.py", "setup.cfg", "environment.y*ml"),
)
_OTHER_DEPENDENCIES = (
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "go.mod"),
    *("Cargo.toml", "Cargo.lock", "Gemfile", "Gemfile.lock"),
)
_MANIFESTS: dict[str, Callable[[str], Any]] = {
    "pyproject.toml": tomllib.loads,
    "package.json": json.loads,
}
_DEPENDENCY_KEY = re.compile("[dD]ependenc|^(sources|overrides|resolutions)$")
_PROGRAM_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".py", ".pyz", ".sh", ".jar", ".dll", ".wasm")
_FEW_FILES = 100
SETUP = (
    'Add the command that builds a checkout under [tool.geode], such as setup = ["uv", "sync"] or '
    '["npm", "run", "build"].'
)
IGNORE = "List a changed file under `ignore` there only if it can never affect a score."
_WHOSE = (
    "list the file as `agent` under [tool.geode], and each arm uses its own. If it is the test's,"
)


def uncollected(cause: str, *, in_checkout: bool) -> GeodeError:
    if not in_checkout:
        return GeodeError(f"pytest could not collect the evals in the working tree.\n{cause}")
    return GeodeError(
        "pytest could not run the evals in the champion's checkout. Both arms run today's "
        "tests, so these must work with the champion's code too. After a rename, or if a "
        "conftest.py builds the agent, list the test's file or that conftest.py as `agent` under "
        "[tool.geode], and each arm uses its own. Each is then judged by its own copy too, so "
        "change nothing else in it, and take it off the list once it is merged. A test of a new "
        "feature has nothing to be compared with: add its marker once it is merged. If a new file "
        f"belongs to the evals, list it as `shared`.\n{cause}"
    )


class CodeChecks:
    """Checks that the champion's checkout really runs the champion's code, and only that."""

    def __init__(self, tree: WorkingTree, versions: Versions, *, has_setup: bool) -> None:
        self._tree, self._versions, self._has_setup = tree, versions, has_setup
        self._codes: dict[str, Code] = {}
        self._checked: set[tuple[str, Seen]] = set()
        self._for_programs: list[str] = []
        """Changed dependencies of other languages, which matter once the agent starts a program."""

    def before_audits(self, version: Version, *, runs_code: bool) -> None:
        """Refuse a change that the champion's checkout could not undo.

        Packages matter only if the evals run the project's own code.
        """
        code, target = version.code, version.settings.models.target
        if not code.commit:
            return
        self._codes[code.id] = code
        changed = [*self._changed(code), *code.shared] if runs_code and not self._has_setup else []
        names = [name for name in changed if self._changes_dependencies(name, code)]
        self._for_programs += [name for name in names if _matches(name, _OTHER_DEPENDENCIES)]
        self._refuse_dependencies([name for name in names if name not in self._for_programs])
        if runs_code and (lost := self._versions.changed_values(code)):
            files = self._tree.listed([name for name in code.shared if name.endswith(".py")])
            raise GeodeError(
                f"a value in {files} has changed ({clip(lost[0], 80)}), and both arms run "
                "today's tests. If it is the agent's, such as a prompt or a model, it would pass "
                f"untested: {_WHOSE} list the file or its folder as `shared` there."
            )
        for file, name in self._versions.shared_with_agent(code):
            raise GeodeError(
                f"`{name}` in {self._tree.shown(file)} has changed, and the agent uses it. That "
                "file is listed as `shared`, so the change would pass untested. Give the agent a "
                "copy of its own, in another file."
            )
        if isinstance(target, CommandSettings):
            self.seen(code, [Seen("started", " ".join(target.command))])

    def seen(self, code: Code, lines: Iterable[Seen]) -> None:
        for each in lines:
            if (code.id, each) not in self._checked:
                self._checked.add((code.id, each))
                for other in self._codes.values():
                    self._check(each, other, own=other.id == code.id)

    def _check(self, seen: Seen, champion: Code, *, own: bool) -> None:
        versions, name, shown = self._versions, seen.name, self._tree.shown
        if seen.kind == "started":
            self._refuse_dependencies(self._for_programs)
        is_undeclared = name in champion.shared and not within(
            name, (*versions.pools, *versions.listed_as_shared)
        )
        if seen.kind == "sent" and is_undeclared:
            raise GeodeError(
                f"text that changed in {shown(name)} is in the model's requests for more "
                "than one seed, and both arms run today's evals. If it is the agent's prompt or "
                f"model, it would pass untested: {_WHOSE} list the file as `shared` there."
            )
        if seen.kind == OTHER_ARMS:
            raise GeodeError(
                f"one arm called the server at {name}, which the other arm had started, so both "
                "would be served by the same code. Have the fixture pick a free port."
            )
        if own and seen.kind == "escaped" and name in self._changed(champion):
            raise GeodeError(
                f"the champion read the candidate's {shown(name)}, through a path that "
                "leads into the working tree, so that change would pass untested. Have the agent "
                "find the file from its own `__file__` or from the working directory."
            )
        if seen.kind in ("read", "ran") and name.startswith("/"):
            self._refuse_other_copy(name, champion)
        by_agent = seen.kind in ("read", "ran") and seen.by and not versions.is_shared(seen.by)
        if by_agent and is_undeclared:
            raise GeodeError(
                f"{shown(name)} has changed, and {shown(seen.by)} reads it. It "
                "lies among the evals, which both arms share, so that change would pass untested. "
                "List it as `agent` under [tool.geode], or move it out."
            )
        product = self._product(seen) if own else None
        if product and not all(within(n, [versions.scaffold]) for n in self._changed(champion)):
            raise GeodeError(
                f"the agent runs from {product}, which was built from the candidate's code, so "
                f"the champion would run it too, whatever changed in "
                f"{self._tree.listed(self._changed(champion))}. {SETUP} {IGNORE}"
            )

    def _refuse_other_copy(self, path: str, champion: Code) -> None:
        for name in (name for name in self._changed(champion) if path.endswith(f"/{name}")):
            if (copy := Path(path.removesuffix(name))).joinpath(".git").exists():
                raise GeodeError(
                    f"the agent took {self._tree.shown(name)} from another checkout, {copy}, so "
                    "the change here would pass untested. Install the package from this working "
                    "tree with `pip install -e`, in an environment of its own."
                )

    def _refuse_dependencies(self, names: Sequence[str]) -> None:
        if names:
            raise GeodeError(
                f"the dependencies in {self._tree.listed(sorted(set(names)))} differ from the "
                f"champion's, but both arms would run on the packages installed now. {SETUP} "
                f"{IGNORE}"
            )

    def _product(self, seen: Seen) -> str | None:
        if seen.kind == "installed":
            return f"the installed copy of {seen.name} (`pip install -e` would make none)"
        if self._has_setup or seen.kind not in ("ran", "started", "accessed"):
            return None
        tree = self._tree
        words = seen.name.split() if seen.kind == "started" else [str(tree.top / seen.name)]
        names = [seen.name] if seen.kind == "ran" else self._programs(words)
        built = (name for name in names if within(name, tree.git_ignored))
        return next((tree.shown(name) for name in built if not tree.is_ignored(name)), None)

    def _programs(self, words: Sequence[str]) -> list[str]:
        """The project's files that a command line runs, rather than an installed tool."""
        paths = [self._tree.root / word for word in words if len(word) < 255]
        return [
            self._tree.name(path)
            for path in paths
            if path.is_file() and (path.suffix in _PROGRAM_SUFFIXES or path.stat().st_mode & 0o100)
            if not any(each.name == "node_modules" or is_environment(each) for each in path.parents)
        ]

    def _changes_dependencies(self, name: str, code: Code) -> bool:
        base = PurePosixPath(name).name
        if not (
            base in _MANIFESTS or _matches(name, (*_PYTHON_DEPENDENCIES, *_OTHER_DEPENDENCIES))
        ):
            return False
        texts = [self._versions.content(name, each) for each in (code, self._versions.working)]
        old, new = (_dependencies(base, text) if base in _MANIFESTS else text for text in texts)
        return (old != new or base not in _MANIFESTS) and not _only_adopts_plugin(old, new)

    def _changed(self, code: Code) -> list[str]:
        return self._versions.differing(code, self._versions.working)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(f"/{name}", f"*/{pattern}") for pattern in patterns)


def _only_adopts_plugin(old: object, new: object) -> bool:
    """The change that first brings in this plugin adds packages, and alters none."""
    before, after = (set(re.findall(r"[\w.-]+", _as_text(each))) for each in (old, new))
    return "pytest-geode" in after - before and before <= after


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def _dependencies(manifest: str, data: bytes | None) -> object:
    with suppress(ValueError, AttributeError):
        table = _MANIFESTS[manifest]((data or b"").decode("utf-8-sig"))
        tools = table.get("tool", {})
        sections = table, table.get("project", {}), tools.get("poetry", {}), tools.get("uv", {})
        return [
            {key: each for key, each in section.items() if _DEPENDENCY_KEY.search(key)}
            for section in sections
        ]
    return data


class EditWatch:
    """Notices when code that the working tree's agent runs is edited in mid-run."""

    def __init__(self, tree: WorkingTree, versions: Versions) -> None:
        self._tree, self._versions = tree, versions
        self._times: dict[str, int] = {}
        self._untracked: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._next_check = 0.0
        self.skipped_since = math.inf
        """The Unix time since which audits have ended with no check. Infinite if none has."""

    def add(self, lines: Iterable[Seen]) -> None:
        tree, code = self._tree, self._versions.working
        for kind, name, *_ in lines:
            if kind == "wrote":
                self._written.add(name)
            elif kind == "started" and len(self._times) < len(tree.tracked):
                self._watch(each for each in tree.tracked if self._versions.covers(code, each))
            elif name in tree.tracked and kind in ("read", "ran"):
                self._watch([name])
            elif name not in self._times and kind == "ran":
                self._times[name], self._untracked[name] = tree.modified(name), self._hash(name)

    def _watch(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name not in self._times):
            self._times[name] = self._tree.modified(name)
            if self._times[name] >= self._tree.since:  # it may have been edited since it was hashed
                self._times[name], self._next_check = 0, 0.0

    def check(self, *, is_last: bool = False) -> None:
        """Raise if a watched file was edited.

        With many files, calls before the last are skipped, to take 2% of the time at most.
        """
        began = time.monotonic()
        if began < self._next_check and len(self._times) > _FEW_FILES and not is_last:
            self.skipped_since = min(self.skipped_since, time.time())
            return
        watched = self._times.keys() - self._written
        if touched := [name for name in watched if self._tree.modified(name) != self._times[name]]:
            then = self._tree.tracked | self._untracked
            now = WorkingTree(self._tree.root).tracked | {n: self._hash(n) for n in self._untracked}
            if names := sorted(self._tree.shown(n) for n in touched if now.get(n) != then[n]):
                raise GeodeError(
                    f"{some(names)} changed in mid-run. Put that back to continue, or start afresh."
                )
            self._times |= {name: self._tree.modified(name) for name in touched}
        self._next_check, self.skipped_since = began + 50 * (time.monotonic() - began), math.inf

    def _hash(self, name: str) -> str | None:
        return file_digest(self._tree.top / name) if self._tree.modified(name) else None
