"""The files of a working tree and of a commit, each with an id that changes with its content."""

import os
import posixpath
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from pydantic import ConfigDict

from pytest_geode._project import git
from pytest_geode._project.config import STATE_FOLDER
from pytest_geode._project.records import Record
from pytest_geode.errors import GeodeError, some

OUTPUT_MARK = ".geode-output"
"""A file of this name marks a folder as a command's output, which is no part of the agent."""

Files = dict[str, str]
"""POSIX paths from the top of the tree, each with its git mode and blob id as "MODE ID"."""

LINK, EXECUTABLE, SUBMODULE = "120000", "100755", "160000"
OWN_FOLDERS = {".git", "__pycache__", ".pytest_cache", STATE_FOLDER}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_NOT_WALKED = {OUTPUT_MARK, *_ENVIRONMENT_MARKS}


class File(Record):
    """A file's content, or for a link its target."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    mode: str
    data: bytes


class WorkingTree:
    """The repository around the project at `root`; or, outside git, just that folder.

    `ignore` holds patterns, relative to `root`, for files that cannot affect a score.
    """

    def __init__(self, root: Path, ignore: Iterable[str] = ()) -> None:
        from pathspec import GitIgnoreSpec  # an arm's own process does without it

        self.root = root.resolve()
        self.since = time.time_ns() - 20_000_000
        """A file that was last written before this time is as `tracked` has it."""
        found = git.top(self.root)
        self.in_git, self.top = found is not None, found or self.root
        self._ignore = GitIgnoreSpec.from_lines(map(self._from_top, ignore))
        self._matches = cache(self._ignore.match_file)

    def name(self, path: Path) -> str:
        """A path's name from the top. It starts with ".." if the path is outside the tree."""
        return Path(os.path.relpath(path.parent.resolve() / path.name, self.top)).as_posix()

    def shown(self, name: str) -> str:
        """A name as users know it: from the project's folder."""
        return name if Path(name).is_absolute() else relative(self.top / name, self.root)

    def listed(self, names: Iterable[str]) -> str:
        return some([self.shown(name) for name in names])

    def is_ignored(self, name: str) -> bool:
        """Whether the user has declared that this file cannot affect a score."""
        return bool(self._ignore.patterns) and self._matches(name)

    @cached_property
    def tracked(self) -> Files:
        """The tracked files as they now are, those of submodules included."""
        return _tracked(self.top) if self.in_git else {}

    @cached_property
    def untracked(self) -> list[str]:
        """The new files that git does not ignore. Outside git, every file."""
        top = f"{self.top}/"
        entries = [top + entry for entry in (self._others() if self.in_git else [""])]
        ours = (e for e in entries if not Path(e, ".git").is_file())  # not other worktrees
        return [path[len(top) :] for entry in ours for path in walk_names(entry)]

    @cached_property
    def git_ignored(self) -> list[str]:
        """The files and whole folders that git ignores, less caches of this plugin and Python."""
        return self._others("--ignored") if self.in_git else []

    def modified(self, name: str) -> int:
        """When a file was last written, in nanoseconds. 0 if it does not exist."""
        with suppress(OSError):
            return (self.top / name).stat().st_mtime_ns
        return 0

    def at(self, commit: str) -> Files:
        return _committed(self.top, commit)

    def read(self, name: str, id: str) -> File:
        """A commit's file, as a checkout would write it."""
        mode, blob = id.split()
        if mode == SUBMODULE:
            raise GeodeError(
                f"the submodule {self.shown(name)} differs from the champion's, and is not checked "
                "out. Run `git submodule update --init --recursive`."
            )
        path = self.top / name
        owner = next(folder for folder in path.parents if (folder / ".git").exists())
        how = ["blob"] if mode == LINK else ["--filters", f"--path={relative(path, owner)}"]
        return File(mode=mode, data=git.output(owner, "cat-file", *how, blob))

    @cached_property
    def _repositories(self) -> list[str]:
        """The top and each submodule, as the start of their files' names."""
        folders = folders_of(self.tracked)
        return ["", *(f"{name}/" for name in folders if os.path.lexists(f"{self.top}/{name}/.git"))]

    def _others(self, *options: str) -> list[str]:
        listing = "--others", "--exclude-standard", *options, *("--directory",) * bool(options)
        names = {
            module + name.rstrip("/")
            for module in self._repositories
            for name in git.records(self.top / module, "ls-files", *listing)
        }
        places = names | folders_of(names)
        skipped = {name for name in places if _is_own(f"{self.top}/{name}")}
        if not options:
            skipped |= {name for name in places if is_environment(f"{self.top}/{name}")}
        # A folder that holds only ignored files is listed beside them.
        covering = names | skipped
        return sorted(name for name in names - skipped if covering.isdisjoint(folders_of([name])))

    def _from_top(self, pattern: str) -> str:
        negation, pattern = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        anywhere = "" if "/" in pattern.rstrip("/") else "**/"
        here = relative(self.root, self.top)
        return f"{negation}/{posixpath.normpath(f'{here}/{anywhere}{pattern}')}"


def relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def within(name: str, places: Iterable[str]) -> bool:
    """Whether a file is one of `places`, or inside one."""
    return f"{name}/".startswith(tuple([f"{place}/" for place in places]))


def is_environment(folder: Path | str) -> bool:
    """Whether it holds installed Python packages, which cannot be moved or copied."""
    return any(os.path.lexists(f"{folder}/{mark}") for mark in _ENVIRONMENT_MARKS)


def walk(path: Path) -> Iterator[Path]:
    return map(Path, walk_names(str(path)))


def walk_names(path: str) -> Iterator[str]:
    """A file or link itself, or all under a folder, less environments and this plugin's output."""
    if os.path.islink(path) or not os.path.isdir(path):  # noqa: PTH112, PTH114 - pathlib is slow
        yield path
        return
    folders = [path]
    while folders:
        with suppress(OSError), os.scandir(folder := folders.pop()) as listing:
            entries = list(listing)
            if folder == path or _NOT_WALKED.isdisjoint(entry.name for entry in entries):
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry.path
                    elif entry.name not in OWN_FOLDERS:
                        folders.append(entry.path)


def _is_own(path: str) -> bool:
    return path.rpartition("/")[2] in OWN_FOLDERS or os.path.lexists(f"{path}/{OUTPUT_MARK}")


def folders_of(names: Iterable[str]) -> set[str]:
    """The folders that hold these files, at any depth."""
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def _tracked(top: Path) -> Files:
    files: Files = {}
    unsure: dict[str, str] = {}
    for line in git.records(top, "ls-files", "--stage", "-v"):
        facts, _, name = line.partition("\t")
        flag, mode, blob, _ = facts.split()
        files[name] = f"{mode} {blob}"
        # Git does not look at files that are assumed unchanged, or outside a sparse checkout.
        if flag != "H" and os.path.lexists(top / name):
            unsure[name] = mode
    changes = git.records(top, "diff-files", "--raw", "--ignore-submodules")
    unsure |= {
        name: facts.split()[1] for facts, name in zip(changes[::2], changes[1::2], strict=True)
    }
    modules = [name for name, id in files.items() if id.startswith(SUBMODULE)]
    for name in unsure.keys() - modules:
        del files[name]
    files |= _hashed(top, unsure)
    for name in modules:
        if (top / name / ".git").exists():
            del files[name]
            files |= {f"{name}/{inner}": id for inner, id in _tracked(top / name).items()}
    return files


def _hashed(top: Path, modes: dict[str, str]) -> Files:
    """The ids that these files would get if they were committed. Deleted ones have none."""
    files: Files = {}
    links = [name for name in modes if (top / name).is_symlink()]
    for name in links:
        target = os.fsencode((top / name).readlink())
        blob = git.output(top, "hash-object", "--stdin", input=target).decode().strip()
        files[name] = f"{LINK} {blob}"
    plain = [name for name in modes if name not in files and (top / name).is_file()]
    for start in range(0, len(plain), 500):
        names = plain[start : start + 500]
        blobs = git.output(top, "hash-object", "--", *names).decode().split()
        files |= {name: f"{modes[name]} {blob}" for name, blob in zip(names, blobs, strict=True)}
    return files


def _committed(top: Path, commit: str) -> Files:
    files: Files = {}
    for line in git.records(top, "ls-tree", "-r", commit):
        facts, _, name = line.partition("\t")
        mode, _, blob = facts.split()
        if mode == SUBMODULE and (top / name / ".git").exists():
            try:
                inner = _committed(top / name, blob)
            except GeodeError:
                raise GeodeError(
                    f"the submodule {top / name} lacks the champion's commit {blob[:8]}. Run "
                    "`git fetch` in it."
                ) from None
            files |= {f"{name}/{each}": id for each, id in inner.items()}
        else:
            files[name] = f"{mode} {blob}"
    return files
