"""The versions of the agent that arms run: a scaffold, settings, and the files of a checkout."""

import os
import posixpath
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import unified_diff
from functools import cache, cached_property
from pathlib import Path
from tempfile import mkdtemp

from pytest_geode._format import clip
from pytest_geode._project import git, has_settings
from pytest_geode._project.config import (
    CallableSettings,
    CommandSettings,
    ModelSettings,
    Settings,
    load_settings,
)
from pytest_geode._project.files import MEGABYTE, file_digest
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, digest, encodable
from pytest_geode._project.redaction import redact
from pytest_geode._project.runs import BASELINE, GIT, Change
from pytest_geode._project.scaffold import parse_scaffold
from pytest_geode._project.snapshot import Snapshot, belongs
from pytest_geode._project.tree import EXECUTABLE, LINK, File, Files, WorkingTree, walk, within
from pytest_geode._run.definitions import Definitions, Name
from pytest_geode._run.eval_flow import Places, follow
from pytest_geode._run.eval_source import (
    changed_for_agent,
    changed_inputs,
    changed_phrases,
    changed_values,
    digest_without_gates,
    former_names,
)
from pytest_geode._run.job import Suite
from pytest_geode.errors import GeodeError

_MOST_DIFFS, _LONGEST_DIFF = 200, 200_000
_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|conftest)\.py$|_test\.py$")


class Code(Record):
    """A checkout. With no `overlay` it is the working tree itself.

    `key` hashes its tracked files. `shared` lists the eval and seed files that changed since
    `commit`. The checkout uses today's copies of them.
    """

    key: str
    commit: str = ""
    overlay: dict[str, File | None] | None = None
    shared: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    """The commit's values of variables that a changed file sets, and that the run inherited."""

    @property
    def id(self) -> str:
        return self.key + ("" if self.overlay is None else "+")


@dataclass(frozen=True)
class Version:
    """`settings` holds its own target. `model` is the one that --geode-model named."""

    label: str
    code: Code
    settings: Settings
    snapshot: Snapshot | None
    model: str | None = None
    committed: Settings | None = None
    """A commit's own settings."""

    @property
    def scaffold(self) -> str:
        return self.snapshot.digest if self.snapshot else ""

    @property
    def target(self) -> dict[str, object]:
        target = self.settings.models.target
        return (target.identity() if target else {}) | ({"model": self.model} if self.model else {})


class Versions:
    """Reads the versions that paths and git refs stand for. Files are named from the tree's top."""

    def __init__(self, project: Project, tree: WorkingTree, suite: Suite, scratch: Path) -> None:
        self._root, self._settings = project.root, project.settings
        self._tree, self._suite, self._scratch = tree, suite, scratch
        self.scaffold = self._name(project.settings.scaffold)
        self._covered: dict[str, set[str]] = {}
        self._at = cache(self._from_git)

    def read(self, source: str | None, *, in_place: bool = False) -> Version:
        """A path or `git:REF`; by default, the working tree.

        With `in_place`, another scaffold gets a checkout in which it lies where the configured one
        does, for an agent that reads its own files.
        """
        if source and source.startswith(GIT):
            return self._at(source.removeprefix(GIT))
        path = self._root / (source or self._settings.scaffold)
        if not (source or path.exists() or "scaffold" in self._settings.model_fields_set):
            return Version("the working tree", self.working, self._settings, None)
        label = self._tree.shown(self._tree.name(path)) if path.is_relative_to(self._root) else path
        snapshot = _checked(path, Path(label), self._settings)
        elsewhere = in_place and self._tree.name(path) != self.scaffold
        code = self._with_scaffold(snapshot) if elsewhere else self.working
        return Version(str(label), code, self._settings, snapshot)

    def with_model(self, version: Version, model: str) -> Version:
        settings, target = version.settings, version.settings.models.target
        if isinstance(target, ModelSettings):
            settings = settings.with_target(target.model_copy(update={"model": model}))
        return replace(version, label=f"{version.label} on {model}", settings=settings, model=model)

    @cached_property
    def working(self) -> Code:
        """The working tree's code. Scaffolds are hashed apart, so an edit keeps the other's audits.

        With a `setup` it is a copy too, since what was built in the working tree may be stale.
        """
        places = self.scaffold, self._name(self._settings.champion or self._settings.scaffold)
        with ThreadPoolExecutor() as threads:
            threads.submit(lambda: self._with_gates)  # git searches while the files are listed
            tracked = self._tree.tracked
            files = {n: id for n, id in tracked.items() if not _in_snapshot(n, places)}
        return self._code(files, overlay={} if self._settings.setup else None)

    def covers(self, code: Code, name: str) -> bool:
        """Whether that file's content is part of `code.key`."""
        absent = code.commit and name in (code.overlay or ())
        return bool(absent) or name in self._covered[code.key]

    def is_shared(self, name: str) -> bool:
        """Whether a file belongs to the evals or the seeds, which are the same in every arm."""
        if within(name, self.pools):
            return True
        if name in self.test_files:
            return name not in self._agent
        return within(name, self._evals) and not self.is_agents(name)

    def is_agents(self, name: str) -> bool:
        """Whether the settings name a file as the agent's."""
        return within(name, self._agent)

    def with_former_evals(
        self, champion: Code, code: Code | None = None, removed: Collection[str] = ()
    ) -> Code:
        """The champion's checkout, or that of `code`, with the champion's own evals and seeds."""
        then, code = self._tree.at(champion.commit), code or champion
        names = *champion.shared, *removed
        own = {n: self._tree.read(n, then[n]) if n in then else None for n in names}
        key = digest(code.key, champion.commit, "former evals")
        self._covered[key] = self._covered[code.key] | own.keys()
        overlay = (code.overlay or {}) | own
        return code.model_copy(update={"key": key, "overlay": overlay, "shared": ()})

    def root_with(self, code: Code, path: str) -> Path:
        """A stand-in for the project's folder, which holds `path` as a commit has it."""
        _, root = self._tree_with(path, self._tree.at(code.commit), code.commit)
        return root

    def new_phrases(self, code: Code, tests: Collection[str]) -> dict[str, str]:
        """The text that changed in shared files and is in no other, mapped to its file.

        There is none if the tests of these ids are new, since nothing of theirs can have got worse.
        """
        if not (names := [name for name in code.shared if not within(name, self.pools)]):
            return {}
        files = {n for n in self.test_files if any(f"/{n}".endswith(f"/{_file(t)}") for t in tests)}
        files |= {name for name in names if name not in self._tree.tracked}  # they may have moved
        if not former_names(set(map(_function, tests)), *self._before_and_after(files, code)):
            return {}
        texts = zip(names, *self._before_and_after(names, code), strict=True)
        found = {each: name for name, old, new in texts for each in changed_phrases(old, new)}
        elsewhere = git.occurring(self._tree.top, found, but=names) if found else ()
        return {phrase: name for phrase, name in found.items() if phrase not in elsewhere}

    def changed_values(self, code: Code) -> list[str]:
        """How the evals' values that may be the agent's differ from a commit's.

        Outside the `evals` folder, any constant that is not in an assertion may be a prompt.
        Everywhere, what a test hands to the agent counts.
        """
        names = {name for name in self.test_files if not within(name, self._evals)}
        tests = {case.test for each in self._suite.evals for case in each.cases.values()}
        found = []
        if not names.isdisjoint(code.shared):
            found += changed_values({*map(_function, tests)}, *self._before_and_after(names, code))
        modules = {name for name in code.shared if name.endswith(".py")}
        if unlisted := {name for name in modules if not within(name, self.listed_as_shared)}:
            old, new = self._old_and_new_evals(code)
            files = unlisted.union(self._removed_tests(code))
            places = [self.places(test) for test in sorted(tests)]
            found += changed_inputs(old, new, self.is_shared, places, files)
        return found

    def shared_with_agent(self, code: Code) -> list[Name]:
        """What changed in the files listed as `shared`, although the agent uses it too."""
        if not any(n.endswith(".py") and within(n, self.listed_as_shared) for n in code.shared):
            return []
        old, new = self._old_and_new_evals(code)
        flows = (follow(new, self.is_shared, self.places(test)) for test in self._suite.places)
        return sorted({n for f in flows for n in changed_for_agent(old, new, self.is_shared, f)})

    def definitions(self, code: Code) -> Definitions:
        files = {*self._tree.tracked, *self._tree.untracked, *(code.overlay or ())}
        return Definitions(files, lambda file: self.content(file, code))

    def _old_and_new_evals(self, code: Code) -> tuple[Definitions, Definitions]:
        """A commit's code with its own evals, and with today's."""
        overlay = (code.overlay or {}) | dict.fromkeys(self._removed_tests(code))
        today = code.model_copy(update={"overlay": overlay})
        return self.definitions(self.with_former_evals(code)), self.definitions(today)

    def _removed_tests(self, code: Code) -> list[str]:
        names = filter(_TEST_FILE.search, code.overlay or ())
        return [name for name in names if self.content(name, self.working) is None]

    def places(self, test: str) -> Places:
        places = self._suite.places[test].items()
        return {name: (self._tree.name(Path(file)), line) for name, (file, line) in places}

    def _before_and_after(self, names: Collection[str], code: Code) -> list[list[bytes]]:
        codes = self.with_former_evals(code), code
        return [[self.content(name, each) or b"" for name in names] for each in codes]

    def change(self, champion: Version, candidate: Version) -> Change:
        old, new = champion.code, candidate.code
        names = self.differing(old, new)
        diffs = {
            self._shown(name): self._diff(name, old, new) if number < _MOST_DIFFS else ""
            for number, name in enumerate(names)
        }
        shared = old.shared if old.commit else tuple(self.changed_since_default_branch or ())
        return Change(
            commit=old.commit,
            branch=git.current_branch(self._root) if self._tree.in_git else "",
            files=diffs,
            shared=tuple(self._shown(name) for name in shared),
        )

    def differing(self, old: Code, new: Code) -> list[str]:
        """The files that are not the same in two checkouts, less those declared not to matter."""
        one, other = old.overlay or {}, new.overlay or {}
        names = (n for n in {*one, *other} if one.get(n, "same") != other.get(n, "same"))
        return sorted(name for name in names if not self._tree.is_ignored(name))

    def content(self, name: str, code: Code) -> bytes | None:
        """What a checkout holds under that name, if anything, up to a size that can be shown."""
        if name in (overlay := code.overlay or {}):
            return file.data if (file := overlay[name]) else None
        with suppress(OSError):
            path = self._tree.top / name
            if path.is_symlink():
                return os.fsencode(path.readlink())
            return path.read_bytes() if path.stat().st_size < 20 * MEGABYTE else b"\0"
        return None

    @cached_property
    def changed_since_default_branch(self) -> list[str] | None:
        """The tracked files, outside the scaffolds, that this branch changes. None if unknown."""
        with suppress(GeodeError):
            if self._tree.in_git:
                then = self._tree.at(git.champion_commit(self._root, "")[0])
                places = self.scaffold, self._name(self._settings.champion)
                names = (n for n in self._changed(then) if n in then or n in self._tree.tracked)
                return [n for n in names if not (within(n, places) or self._tree.is_ignored(n))]
        return None

    @cached_property
    def test_files(self) -> set[str]:
        """The files that hold evals or gates, and the conftest.py files that apply to them."""
        files = [Path(file) for file in self._suite.files]
        above = {folder / "conftest.py" for file in files for folder in file.parents}
        return {self._tree.name(path) for path in (*files, *above)}

    @cached_property
    def pools(self) -> list[str]:
        """The seeds and the baseline, each of which has hashes of its own."""
        settings = self._settings
        baseline = settings.champion if settings.champion.startswith(BASELINE) else None
        paths = settings.seeds, settings.held_out, baseline, *self._suite.pools
        places = [self._name(path) for path in paths if path]
        used = any(c.from_pool for e in self._suite.evals for c in e.cases.values())
        return places if used or "seeds" in settings.model_fields_set else places[1:]

    @cached_property
    def listed_as_shared(self) -> list[str]:
        return [self._tree.name(path) for path in self._listed("shared")]

    @cached_property
    def _evals(self) -> list[str]:
        """What the settings name as the evals'."""
        folder = self._root / self._settings.evals
        folders = [] if self._root.is_relative_to(folder.resolve()) else [folder]
        return [*map(self._tree.name, folders), *self.listed_as_shared]

    @cached_property
    def _agent(self) -> list[str]:
        """What the settings name as the agent's. It is never shared, even among the evals."""
        target, paths = self._settings.models.target, list[Path]()
        if isinstance(target, CommandSettings):
            paths += [self._root / word for word in target.command if len(word) < 255]
        elif isinstance(target, CallableSettings):
            module = target.callable.partition(":")[0].replace(".", "/")
            paths += [self._root / f"{module}.py", self._root / module]
        return [self.scaffold, *map(self._tree.name, [*paths, *self._declared])]

    @cached_property
    def _declared(self) -> list[Path]:
        return self._listed("agent")

    def _listed(self, setting: str) -> list[Path]:
        found = []
        for pattern in getattr(self._settings, setting) or ():
            is_glob = any(sign in pattern for sign in "*?[")
            paths = list(self._root.glob(pattern)) if is_glob else [self._root / pattern]
            if not any(path.exists() for path in paths):
                raise GeodeError(
                    f"`{setting}` under [tool.geode] lists {pattern!r}, which matches nothing in "
                    f"{self._root}. Give files, folders or globs, relative to that folder."
                )
            found += paths
        return found

    def _code(self, files: Files, **fields: object) -> Code:
        """Hash tracked files, with the evals and whatever `agent` lists as they are on disk."""
        tree = self._tree
        overlay = Code.model_validate({"key": "", **fields})
        ids = {
            n: id for n, id in files.items() if not (tree.is_ignored(n) or within(n, self.pools))
        }
        declared = (tree.name(file) for path in self._declared for file in walk(path))
        for name in {*declared} - ids.keys() - (overlay.overlay or {}).keys():
            ids[name] = file_digest(tree.top / name) if (tree.top / name).is_file() else ""
        for name in {*self._with_gates, *self.test_files, self._name("pyproject.toml")}:
            if data := self.content(name, overlay):
                ids[name] = digest_without_gates(name, data)
        absent = [name for name, file in (overlay.overlay or {}).items() if file is None]
        untracked = [name for name in absent if name not in tree.tracked]
        key = digest(
            ids | overlay.variables | dict.fromkeys(untracked, "absent"), self._settings.setup
        )
        self._covered[key] = set(ids)
        return overlay.model_copy(update={"key": key})

    @cached_property
    def _with_gates(self) -> list[str]:
        return git.mentioning(self._tree.top, "geode", "*.py") if self._tree.in_git else []

    def _changed(self, then: Files) -> list[str]:
        now = self._tree.tracked | dict.fromkeys(self._tree.untracked, "new")
        return sorted({name for name, _ in then.items() ^ now.items()})

    def _from_git(self, ref: str) -> Version:
        tree = self._tree
        commit, ref = git.champion_commit(self._root, ref)
        label = f"{GIT}{ref} ({commit[:8]})"
        if not tree.in_git:
            raise GeodeError(
                f"the champion is {label}, but git ignores {self._root}. Commit the project, or "
                "name a path with --geode-champion."
            )
        with ThreadPoolExecutor() as threads:
            threads.submit(lambda: (tree.untracked, tree.git_ignored))  # while the commit is read
            files = tree.at(commit)
        changed = self._changed(files)
        shared = [
            name for name in changed if self.is_shared(name) and not self._is_moved_data(name)
        ]
        overlay = {
            name: tree.read(name, files[name]) if name in files else None
            for name in set(changed).difference(shared)
        }
        own = {name: files[name] for name in files.keys() - shared}
        own |= {name: tree.tracked[name] for name in shared if name in tree.tracked}
        shown = tuple(name for name in shared if not tree.is_ignored(name))
        code = self._code(
            own, commit=commit, overlay=overlay, shared=shown, variables=self._own_values(overlay)
        )
        return self._as_committed(files, label, code)

    def _is_moved_data(self, name: str) -> bool:
        """A file that is gone from the evals, and that the champion's code may still read."""
        is_gone = not os.path.lexists(self._tree.top / name)
        return is_gone and not (name.endswith(".py") or within(name, self.pools))

    def _own_values(self, overlay: dict[str, File | None]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, file in overlay.items():
            if file and (then := _assignments(file.data)).keys() & os.environ:
                now = _assignments(self.content(name, self.working) or b"")
                exported = (n for n in then.keys() & now if now[n] == os.environ.get(n))
                found |= {n: then[n] for n in exported if then[n] != now[n]}
        return found

    def _as_committed(self, files: Files, label: str, code: Code) -> Version:
        """A commit's scaffold, and today's settings with that commit's target."""
        top, root = self._tree_with("pyproject.toml", files, label)
        settings = self._settings
        then = load_settings(root, f"{label} pyproject.toml") if has_settings(root) else settings
        if then.models.target and settings.models.target:
            settings = settings.with_target(then.models.target)
        self._export(name := self._name(then.scaffold), files, top, label)
        snapshot = None
        if (top / name).exists():
            snapshot = _checked(top / name, Path(f"{label}:{then.scaffold}"), settings)
        elif self.read(None).snapshot:
            raise GeodeError(
                f"the scaffold {then.scaffold} does not exist at {label}. Commit it there first, "
                "or name the champion's files with --geode-champion PATH."
            )
        return Version(label, code, settings, snapshot, committed=then)

    def _tree_with(self, path: str, files: Files, label: str) -> tuple[Path, Path]:
        """The top and the project's folder of a new tree that holds only a commit's `path`."""
        top = Path(mkdtemp(dir=self._scratch))
        self._export(self._name(path), files, top, label)
        return top, top / self._root.resolve().relative_to(self._tree.top)

    def _export(self, place: str, files: Files, top: Path, label: str) -> None:
        """Write a commit's files at `place` under `top`, and those that they link to."""
        for name in [n for n in files if n.startswith(place) or place.startswith(n)]:
            path = top / name
            if not (within(name, [place]) or within(place, [name])) or os.path.lexists(path):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            file = self._tree.read(name, files[name])
            if file.mode != LINK:
                path.write_bytes(file.data)
                path.chmod(0o755 if file.mode == EXECUTABLE else 0o644)
                continue
            path.symlink_to(link := os.fsdecode(file.data))
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
            if target.startswith(("/", "../")):
                raise GeodeError(
                    f"{self._shown(name)} links to a file outside {label}, so its content at that "
                    "commit is unknown. Make the link relative, or commit the file itself."
                )
            self._export(target, files, top, label)

    def _with_scaffold(self, snapshot: Snapshot) -> Code:
        present = (self._tree.name(file) for file in walk(self._tree.top / self.scaffold))
        overlay: dict[str, File | None] = {
            name: None for name in present if _in_snapshot(name, [self.scaffold])
        }
        for name, data in snapshot.files.items():
            mode = EXECUTABLE if name in snapshot.executable else "100644"
            place = self.scaffold if snapshot.is_file else f"{self.scaffold}/{name}"
            overlay[place] = File(mode=mode, data=data)
        key = digest(self.working.key, snapshot.digest)
        self._covered[key] = self._covered[self.working.key] | overlay.keys()
        return Code(key=key, overlay=overlay)

    def _diff(self, name: str, old: Code, new: Code) -> str:
        before, after = (self.content(name, code) for code in (old, new))
        if b"\0" in (before or b"") + (after or b""):
            return f"Binary file {self._shown(name)} differs\n"
        sides = [(data or b"").decode(errors="replace").splitlines() for data in (before, after)]
        shown = self._shown(name)
        lines = unified_diff(sides[0], sides[1], f"a/{shown}", f"b/{shown}", lineterm="")
        return clip(redact("".join(f"{line}\n" for line in lines), self._settings), _LONGEST_DIFF)

    def _name(self, path: str) -> str:
        return self._tree.name(Path(os.path.normpath(self._root / path.removeprefix(BASELINE))))

    def _shown(self, name: str) -> str:
        return encodable(self._tree.shown(name))


def _file(test_id: str) -> str:
    return test_id.partition("::")[0]


def _function(test_id: str) -> str:
    return test_id.rpartition("::")[2]


def _assignments(data: bytes) -> dict[str, str]:
    """Lines such as MODEL=small or `MODEL: small`, as in a .env file or a CI job."""
    line = r"""(?m)^[ \t]*(?:export )?([A-Z]\w*)(?:=|: )(["']?)([^\0\r\n$]*)\2\r?$"""
    text = data[:MEGABYTE].decode(errors="replace")
    return {name: value for name, _, value in re.findall(line, text)}


def _in_snapshot(name: str, places: tuple[str, ...] | list[str]) -> bool:
    if not name.startswith(tuple(places)):  # most files, and quick to tell
        return False
    inner = (name[len(place) + 1 :] for place in places if within(name, [place]))
    return any(all(map(belongs, rest.split("/"))) for rest in inner)


def _checked(path: Path, shown_as: Path, settings: Settings) -> Snapshot:
    snapshot = Snapshot.read(path)
    scaffold = parse_scaffold(snapshot, shown_as)
    reaches_model = scaffold.sections or scaffold.tools or scaffold.examples
    if isinstance(settings.models.target, ModelSettings) and not reaches_model:
        raise GeodeError(
            f"nothing in the scaffold {shown_as} would reach the model. Put each prompt section "
            "in a .md file at its top level."
        )
    return snapshot
