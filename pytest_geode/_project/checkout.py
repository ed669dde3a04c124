"""An arm's own checkout: a copy of the working tree in which the changed files are replaced.

Copying keeps all that the arms have in common, such as ignored files, submodules and LFS content.
The copy lies in the user's cache, where no search through parent folders reaches the working tree
and no CI job uploads it. It is kept, and later runs copy only what has changed.
"""

# ruff: noqa: PTH101, PTH103, PTH115, PTH123, PTH211 - pathlib is too slow for each file

import json
import os
import shutil
import stat
import subprocess
import sys
import venv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from pytest_geode._project import git
from pytest_geode._project.files import MEGABYTE, replacing
from pytest_geode._project.records import digest
from pytest_geode._project.redaction import redact
from pytest_geode._project.tree import (
    EXECUTABLE,
    LINK,
    File,
    WorkingTree,
    folders_of,
    is_environment,
    walk_names,
)
from pytest_geode.errors import GeodeError

MAX_BYTES = 20_000 * MEGABYTE
_LINKED_FROM = 100 * MEGABYTE
_RECORD_FORMAT = 2
_THREADS, _FILES_PER_TASK = min(4, os.cpu_count() or 1), 200

Overlay = Mapping[str, File | None]
"""The files that differ from the working tree's. None stands for one that must be absent."""
Stamps = dict[str, int | str]
"""For each file, a value that changes whenever the file does."""


class Checkout:
    """`top` is the counterpart of the working tree's top."""

    def __init__(self, tree: WorkingTree, home: Path, overlay: Overlay, commit: str) -> None:
        self.top = home / tree.top.name
        self.environment: Path | None = None
        """The Python environment of its own that `setup` fills, if there is a `setup`."""
        self._tree, self._overlay, self._commit = tree, overlay, commit
        self._record = home / ".files.json"

    @classmethod
    @contextmanager
    def reserve(cls, tree: WorkingTree, overlay: Overlay, commit: str) -> Iterator["Checkout"]:
        """The first of this tree's checkouts that no other arm or run is using."""
        from filelock import FileLock, Timeout  # an arm's own process does without it

        cache = Path(os.environ.get("GEODE_CHECKOUTS") or user_cache_path("pytest-geode") / "arms")
        folder = cache.resolve() / digest(str(tree.top))
        try:
            _remove_orphans(cache)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "origin").write_bytes(os.fsencode(tree.top))
            for number in count():
                with suppress(Timeout):
                    lock = FileLock(folder / f"{number}.lock").acquire(blocking=False)
                    break
        except OSError as error:
            raise _unwritable(error) from None
        with lock:
            yield cls(tree, folder / str(number), overlay, commit)

    def build(self, setup: Sequence[str], variables: Mapping[str, str]) -> None:
        """Bring the files up to date, and run `setup` in them if any has changed."""
        if setup:
            places = map(self._tree.name, (Path(sys.prefix), self._tree.root / ".venv"))
            self.environment = self.top / next(filter(_is_inside, places))
        try:
            self._build(setup, variables)
        except OSError as error:
            raise _unwritable(error) from None

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What makes `python`, pip and uv use the checkout's own environment, if it has one."""
        if not self.environment:
            return {}
        programs = self.environment / ("Scripts" if os.name == "nt" else "bin")
        return {
            "PATH": f"{programs}{os.pathsep}{inherited.get('PATH', '')}",
            "PIP_PYTHON": str(programs / "python"),
            "UV_PROJECT_ENVIRONMENT": str(self.environment),
            "VIRTUAL_ENV": str(self.environment),
        }

    def _build(self, setup: Sequence[str], variables: Mapping[str, str]) -> None:
        wanted, links = self._sources(link_large=not setup)
        wanted = self._with_overlay(wanted)
        sources, copies = self._load_record(key := digest(setup, _RECORD_FORMAT))
        for name in links:  # `setup` must not write through them
            if (self.top / name).is_symlink():
                (self.top / name).unlink()
        present = self._stamps(self._walk())
        built = copies.keys() - sources.keys()
        for name in present.keys() - wanted.keys() - built:
            self._remove(name)
            del present[name]
        unseen = (copies.keys() - present.keys()) & wanted.keys()  # a walk skips some folders
        present |= self._stamps(unseen)
        stale = [
            n for n in wanted if wanted[n] != sources.get(n) or present.get(n) != copies.get(n)
        ]
        if changed := bool(stale) or wanted.keys() != sources.keys() or not self._record.exists():
            self._record.unlink(missing_ok=True)  # a build that is cut short starts afresh
        tasks = (stale[n : n + _FILES_PER_TASK] for n in range(0, len(stale), _FILES_PER_TASK))
        with ThreadPoolExecutor(_THREADS) as threads:
            for written in threads.map(self._write_all, tasks):
                present |= written
        self._point_git_at_commit()
        if setup and changed:
            self._run_setup(setup, variables)
            present = self._stamps({*self._walk(), *wanted})
        for name in links:
            if not os.path.lexists(self.top / name):
                (self.top / name).parent.mkdir(parents=True, exist_ok=True)
                (self.top / name).symlink_to(self._tree.top / name)
        if changed:
            with replacing(self._record) as out:
                out.write(json.dumps({"setup": key, "sources": wanted, "copies": present}))

    def _sources(self, *, link_large: bool) -> tuple[Stamps, list[str]]:
        """The stamps of the working tree's files to copy, and the entries to link to instead."""
        tree, top = self._tree, f"{self._tree.top}/"
        links = [name for name in [tree.name(Path(sys.prefix))] if _is_inside(name)]
        names = [*tree.tracked, *tree.untracked]
        for entry in tree.git_ignored:
            if is_environment(top + entry) or tree.is_ignored(f"{entry}/"):
                links.append(entry)
            else:
                names += (path[len(top) :] for path in walk_names(top + entry))
        copies, total = Stamps(), 0
        for name, facts in _existing(top, names):
            copyable = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
            if name in self._overlay or not copyable:
                continue
            if link_large and facts.st_size > _LINKED_FROM:
                links.append(name)
            else:
                copies[name], total = _stamp(facts), total + facts.st_size
        if total > MAX_BYTES:
            raise GeodeError(
                f"{tree.top} holds over {MAX_BYTES // MEGABYTE:,} MB, too much to copy for the "
                "champion. List large folders that git ignores as `ignore` under [tool.geode]; "
                "they are then linked and not copied."
            )
        return copies, links

    def _with_overlay(self, sources: Stamps) -> Stamps:
        """Where one has a file or link and the other a folder, the overlay's is taken."""
        wanted = sources | {name: digest(file) for name, file in self._overlay.items() if file}
        for clash in folders_of(wanted) & wanted.keys():
            inner = [name for name in wanted if name.startswith(f"{clash}/")]
            for name in inner if clash in self._overlay else [clash]:
                wanted.pop(name, None)
        return wanted

    def _load_record(self, key: str) -> tuple[Stamps, Stamps]:
        """The stamps of the sources and of the checkout's files when the last build ended."""
        with suppress(FileNotFoundError, ValueError):
            if (record := json.loads(self._record.read_bytes()))["setup"] == key:
                return record["sources"], record["copies"]
        self._record.unlink(missing_ok=True)
        shutil.rmtree(self.top, ignore_errors=True)
        self.top.mkdir(parents=True, exist_ok=True)
        return {}, {}

    def _walk(self) -> Iterator[str]:
        top = f"{self.top}/"
        return (path[len(top) :] for path in walk_names(top))

    def _stamps(self, names: Iterable[str]) -> Stamps:
        return {name: _stamp(facts) for name, facts in _existing(f"{self.top}/", names)}

    def _remove(self, name: str) -> None:
        path = self.top / name
        path.unlink(missing_ok=True)
        _forget_bytecode(path)
        with suppress(OSError):  # an empty folder would still import as a package
            (path.parent / "__pycache__").rmdir()
        with suppress(OSError):
            os.removedirs(path.parent)

    def _write_all(self, names: list[str]) -> Stamps:
        for folder in {name.rpartition("/")[0] for name in names}:
            os.makedirs(f"{self.top}/{folder}", exist_ok=True)
        for name in names:
            try:
                self._create(name)
            except FileExistsError:
                path = self.top / name
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
                _forget_bytecode(path)
                self._create(name)
        return self._stamps(names)

    def _create(self, name: str) -> None:
        """Never writes to what is there already, which may be a link to the working tree."""
        source, path = f"{self._tree.top}/{name}", f"{self.top}/{name}"
        file = self._overlay.get(name)
        if file and file.mode != LINK:
            with open(path, "xb") as out:
                out.write(file.data)
            os.chmod(path, 0o755 if file.mode == EXECUTABLE else 0o644)
        elif file or stat.S_ISLNK((facts := os.lstat(source)).st_mode):
            target = os.fsdecode(file.data) if file else os.readlink(source)
            place = Path(os.path.normpath(Path(source).parent / target))
            inside = place.is_relative_to(self._tree.top)
            os.symlink(self.top / place.relative_to(self._tree.top) if inside else place, path)
        else:
            _copy(source, path, facts)

    def _point_git_at_commit(self) -> None:
        """Let an agent or a build tool that asks git about its own checkout get an answer."""
        head = self.top / ".git/HEAD"
        if not self._commit:
            with suppress(GeodeError):  # there may be no repository, or no commit yet
                self._commit = git.output(self._tree.top, "rev-parse", "HEAD").decode().strip()
        if not self._commit or (head.exists() and head.read_text().strip() == self._commit):
            return
        objects = git.output(self._tree.top, "rev-parse", "--git-path", "objects").strip()
        git.output(self.top, "init", "--quiet", "--template=")
        alternates = self.top / ".git/objects/info/alternates"
        alternates.write_bytes(os.fsencode(self._tree.top / os.fsdecode(objects)))
        git.output(self.top, "read-tree", self._commit)
        head.write_text(f"{self._commit}\n")

    def _run_setup(self, setup: Sequence[str], variables: Mapping[str, str]) -> None:
        for name, file in self._overlay.items():
            if file and file.mode != LINK:
                (self.top / name).touch()  # newer than any product copied from the candidate
        if self.environment and not is_environment(self.environment):
            venv.create(self.environment, symlinks=os.name != "nt")
        folder = self.top / self._tree.root.relative_to(self._tree.top)
        try:
            done = subprocess.run(
                setup,
                cwd=folder,
                env={**variables, **self.variables(variables)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            failure = done.returncode and done.stdout.decode(errors="replace")
        except OSError as error:
            failure = str(error)
        if failure != 0:
            raise GeodeError(
                f"`setup` under [tool.geode] failed in the champion's checkout, {folder}. Mend "
                f"the command, which is {list(setup)}. It said:\n{redact(str(failure))[-3000:]}"
            )


def _is_inside(name: str) -> bool:
    return name.partition("/")[0] not in (".", "..")


def _existing(top: str, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for name in names:
        try:
            yield name, os.lstat(top + name)
        except OSError:  # deleted, or outside a sparse checkout
            continue


def _stamp(facts: os.stat_result) -> int:
    return hash((facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))


def _copy(source: str, path: str, facts: os.stat_result) -> None:
    """Like `shutil.copy2` with half the system calls, and a reflink where the disk has them."""
    with ExitStack() as stack:
        stack.callback(os.close, old := os.open(source, os.O_RDONLY))
        stack.callback(os.close, new := os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            copied = os.copy_file_range(old, new, facts.st_size)
        except (AttributeError, OSError):  # not on this system, or not between these disks
            copied = 0
        if copied < facts.st_size:
            shutil.copyfile(source, path)
        os.chmod(new, stat.S_IMODE(facts.st_mode))
        os.utime(new, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def _forget_bytecode(path: Path) -> None:
    """Python takes a file of the same size and second for the one that it compiled."""
    if path.suffix == ".py":
        for compiled in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
            compiled.unlink()


def _remove_orphans(cache: Path) -> None:
    for origin in cache.glob("*/origin"):
        with suppress(OSError):
            if (place := origin.read_bytes()) and not Path(os.fsdecode(place)).exists():
                shutil.rmtree(origin.parent)


def _unwritable(error: OSError) -> GeodeError:
    return GeodeError(
        f"cannot make the champion's checkout: {error}. Check the disk's free space and the "
        "permissions, or name another folder for checkouts in the variable GEODE_CHECKOUTS."
    )
