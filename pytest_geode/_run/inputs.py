"""What one version of the code is seen to use: untracked files, variables and servers.

A stored audit answers only while all of that is as it was. What the code reads is known only once
it runs, so the store keeps numbered sets of inputs for it. A run takes up the set that still
matches, or starts a new one, and adds to it before each audit is stored.
"""

import os
import re
import site
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from pytest_geode._project.files import MEGABYTE, file_digest
from pytest_geode._project.records import digest
from pytest_geode._project.redaction import is_key
from pytest_geode._project.store import Store
from pytest_geode._project.tree import OWN_FOLDERS, WorkingTree, walk, within
from pytest_geode.errors import GeodeError

_OUTPUT, _SEEN = "output", "seen"
OWN_CASES = "own cases"
"""The champion ran a test on other cases than the candidate's."""
LOST_CASES = "lost cases"
"""The champion's code gives a test some case that the candidate's does not."""
SILENT = "silent"
"""An audit got scores without calling a model."""
CACHED = "cached"
"""A process calls a model for a seed only once."""
ASKED = "asked"
"""A phrase, by its hash, was in an audit's first request to a model. The seed follows."""
CALLER = "caller"
"""A function, as `module:name`, was running during an audit's first request to a model."""
CLIENT = "client"
"""A provider's SDK was imported."""
ENV_FILES = "*.env*"
_LARGEST_HASHED = 100 * MEGABYTE
# These describe the terminal, the login or the CI job, and differ every time. They count only if
# the project's own code asks for one by name.
_INCIDENTAL = re.compile(
    r"(PYTEST|GEODE|COV|COVERAGE|CI|GITHUB|GITLAB|RUNNER|ACTIONS|BUILDKITE|CIRCLE|SSH|XDG|TERM|TMUX"
    r"|ITERM|VSCODE|DBUS|KITTY|GPG|SYSTEMD|CONDA|VIRTUAL_ENV|UV|PIP)(_.*)?|_|SHLVL|OLDPWD|PWD|PATH"
    r"|COLUMNS|LINES|HOSTNAME|TMPDIR|TMP|DISPLAY|WINDOWID|STY|PS1|LS_COLORS|MAKE(FLAGS|LEVEL|_TERM.*)|MFLAGS"
    r"|INVOCATION_ID|JOURNAL_STREAM|BUILD_(ID|NUMBER|URL|TAG)|Image(OS|Version)"
)


class Seen(NamedTuple):
    """A line of an arm's log; see `startup/sitecustomize.py`."""

    kind: str
    name: str
    by: str = ""
    stack: str = ""


class SeenInputs:
    """The files and variables that one version of the code has read.

    `code` is its hash, and `covers(name)` is true if that already includes a file. `key` is the
    hash of the code and its inputs. `changed` names what keeps the latest stored audits from use.
    """

    def __init__(
        self,
        store: Store,
        tree: WorkingTree,
        variables: Mapping[str, str],
        code: str,
        covers: Callable[[str], bool],
    ) -> None:
        self._store, self._tree, self._variables = store, tree, variables
        self._code, self._covers = code, covers
        self._handled: set[Seen] = set()
        self._stamps: dict[str, object] = {}
        self._added: set[str] = set()
        sets = store.inputs(code)
        changes = ((number, self._changes(sets[number])) for number in reversed(sets))
        self.changed: list[str] = []
        self._number = len(sets)
        for number, names in changes:
            if not names:
                self._number, self.changed = number, []
                break
            self.changed = self.changed or names
        self._known = sets.get(self._number, {})
        self.key = digest(code, self._number)
        self._add(["packages:"])

    def add(self, seen: Iterable[Seen]) -> None:
        """Record what the code has read. Call it before storing an audit that read it."""
        new = [each for each in seen if each not in self._handled]
        self._handled.update(new)
        written = (f"file:{e.name}" for e in new if e.kind == "wrote" and not self._covers(e.name))
        self._mark_outputs(written)
        self._add(name for each in new for name in self._names(each))

    def has(self, name: str) -> bool:
        """Whether any audit under this key was seen to use that, such as `file:agent.py`."""
        return name in self._known

    def named(self, kind: str) -> list[str]:
        """All of one kind that audits under this key were seen to use, and did not write."""
        names = (name.removeprefix(f"{kind}:") for name in self._known if name.startswith(kind))
        return sorted(n for n in names if _OUTPUT not in self._known.get(f"file:{n}", ()))

    def close(self) -> None:
        """Mark the files that changed during the run as outputs, which invalidate no audit."""
        changed = [name for name, stamp in self._stamps.items() if self._stamp(name) != stamp]
        if self.has("started:"):
            changed += [n for n in self._others(WorkingTree(self._tree.root)) if not self.has(n)]
        self._mark_outputs(changed)
        # Any other input that changed was seen in two states, so the set must match no more.
        files = (n for n in self._added if n.startswith("file:") and n not in self._stamps)
        self._store.add_inputs(self._code, self._number, {n: self._digest(n) for n in files})

    def _names(self, seen: Seen) -> list[str]:
        match seen.kind:
            case "read" | "ran" | "escaped" | "accessed":
                return [f"file:{seen.name}", *self._if_ignored(seen.name)]
            case "connected":
                return [*self._stamped([f"file:{seen.name}"]), *self._if_ignored(seen.name)]
            case "listed":
                return [f"folder:{seen.name}"]
            case "variable" | "own variable":
                counts = seen.kind == "own variable" or not _INCIDENTAL.fullmatch(seen.name)
                return [f"variable:{seen.name}"] * counts
            case "variables":
                return ["variables:", *self._all_variables()]
            case "started":  # a program's reads cannot be seen, so it may have read anything
                others = self._stamped(self._others(self._tree))
                return ["started:", "variables:", *self._all_variables(), *others]
            case "server":
                return ["server:"]
            case "wrote" | "installed" | "sent" | "dotenv":
                return []
        return [f"{seen.kind}:{seen.name}"]

    def _if_ignored(self, name: str) -> list[str]:
        """Flag a file that git ignores as perhaps built from the code. A .env file is not."""
        tree = self._tree
        maybe_built = not (
            name in tree.tracked or fnmatch(name, ENV_FILES) or tree.is_ignored(name)
        )
        return [f"ignored:{name}"] if maybe_built and within(name, tree.git_ignored) else []

    def _add(self, names: Iterable[str]) -> None:
        if digests := {name: self._digest(name) for name in names if name not in self._known}:
            self._store.add_inputs(self._code, self._number, digests)
            self._added.update(digests)
            self._known |= {name: {value} for name, value in digests.items()}

    def _mark_outputs(self, names: Iterable[str]) -> None:
        if outputs := {name: _OUTPUT for name in names if _OUTPUT not in self._known.get(name, ())}:
            self._store.add_inputs(self._code, self._number, outputs)
            self._known |= {name: {_OUTPUT} for name in outputs}

    def _changes(self, known: Mapping[str, set[str]]) -> list[str]:
        names = [n for n, was in known.items() if _OUTPUT not in was and was != {self._digest(n)}]
        present = self._all_variables() if "variables:" in known else []
        present += self._others(self._tree) if "started:" in known else []
        names += [name for name in present if name not in known]
        return [self._shown(name) for name in names]

    def _shown(self, name: str) -> str:
        kind, _, rest = name.partition(":")
        if kind in ("file", "folder"):
            return self._tree.shown(rest)
        return f"the variable {rest}" if rest else "the installed packages"

    def _digest(self, name: str) -> str:
        kind, _, rest = name.partition(":")
        if kind == "variable":
            # A new key changes no score, and must not cost the audits that the old one paid for.
            value = self._variables.get(rest)
            return digest(None if value and is_key(rest, value) else value)
        if kind == "packages":
            return digest(installed_packages(), self._variables.get("PYTHONPATH"))
        if kind not in ("file", "folder") or self._covers(rest) or self._tree.is_ignored(rest):
            return _SEEN
        path = self._tree.top / rest
        if kind == "file":
            return digest([(os.path.relpath(f, path), _content(f)) for f in sorted(walk(path))])
        with suppress(OSError):
            return digest(sorted(each.name for each in path.iterdir() if self._is_listed(each)))
        return ""

    def _is_listed(self, path: Path) -> bool:
        own = path.name in OWN_FOLDERS
        return not (own or self._tree.is_ignored(self._tree.name(path)))

    def _all_variables(self) -> list[str]:
        names = (name for name, value in self._variables.items() if not is_key(name, value))
        return [f"variable:{name}" for name in names if not _INCIDENTAL.fullmatch(name)]

    def _others(self, tree: WorkingTree) -> list[str]:
        """The files that are there for a program to read, and that the code's hash leaves out."""
        caches = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")
        return [
            f"file:{name}"
            for name in (*tree.untracked, *tree.git_ignored)
            if not (self._covers(name) or self._tree.is_ignored(name))
            and not any(os.path.lexists(tree.top / name / mark) for mark in caches)
        ]

    def _stamped(self, names: list[str]) -> list[str]:
        self._stamps |= {name: self._stamp(name) for name in names if name not in self._stamps}
        return names

    def _stamp(self, name: str) -> object:
        return [(file, _modified(file)) for file in walk(self._tree.top / name.partition(":")[2])]


def installed_packages() -> list[str]:
    """The name and version of each."""
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return sorted(each.name for folder in folders for each in Path(folder).glob("*.dist-info"))


def _content(path: Path) -> object:
    with suppress(OSError, GeodeError):
        if path.is_file():
            return _modified(path) if path.stat().st_size > _LARGEST_HASHED else file_digest(path)
    return None


def _modified(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        facts = path.stat()
        return facts.st_size, facts.st_mtime_ns
    return None
