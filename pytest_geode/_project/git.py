"""Reading a git ref without touching the working tree or its index."""

import os
import posixpath
import shutil
import subprocess
from pathlib import Path

from pytest_geode.errors import GeodeError


def resolve(root: Path, ref: str) -> str:
    """The commit that `ref` names. A CI checkout often has only `origin/REF`, which serves."""
    shallow = _git(root, "rev-parse", "--is-shallow-repository")
    if shallow.returncode:
        raise GeodeError(
            f"the champion is git:{ref}, but git cannot read {root}: {shallow.stderr.strip()}\n"
            "Commit the scaffold to a repository, or name a path with --geode-champion."
        )
    for name in (ref, f"origin/{ref}"):
        found = _git(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")
        if not found.returncode:
            return found.stdout.strip()
    if not _git(root, "rev-list", "--all", "-1").stdout:
        raise GeodeError(
            f"the champion is git:{ref}, but this repository has no commit yet. Commit the "
            "scaffold, or name a path with --geode-champion."
        )
    branch = ref.removeprefix("origin/")
    fetch = f"`git fetch origin {branch}:refs/remotes/origin/{branch}`"
    if shallow.stdout.strip() == "true":
        raise GeodeError(
            f"the champion's git ref {ref!r} is not in this shallow clone. Run {fetch} for a "
            "branch or `git fetch --unshallow` for an older commit; on GitHub Actions, give "
            "actions/checkout `fetch-depth: 0`."
        )
    raise GeodeError(
        f"unknown git ref {ref!r} for the champion. Check `champion` under [tool.geode] against "
        f"`git branch -a`, or fetch it with {fetch}."
    )


def default_branch(root: Path) -> str | None:
    """The branch that changes are most likely merged into. None outside git."""
    if not shutil.which("git") or _git(root, "rev-parse", "--show-toplevel").returncode:
        return None
    remote = _git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").stdout.strip()
    usual = _output(root, "branch", "--format=%(refname:short)", "--list", "main", "master").split()
    current = _output(root, "branch", "--show-current").strip()
    return remote.removeprefix("origin/") or next(iter(usual), current or "main")


def export(root: Path, commit: str, folder: Path) -> Path:
    """Write a commit's files under `folder`, and return the counterpart of `root` among them."""
    top, tree = _top(root), folder / "tree"
    tree.mkdir(parents=True)
    # Unlike `git archive`, a checkout leaves out nothing that is marked export-ignore.
    index = {"GIT_INDEX_FILE": str(folder / "index")}
    _output(top, "read-tree", "--no-sparse-checkout", commit, **index)
    _output(top, "checkout-index", "--all", f"--prefix={tree}/", **index)
    return tree / root.resolve().relative_to(top)


def files(root: Path, *, untracked: bool = False) -> list[str]:
    """The repository's tracked files, or its untracked and unignored ones, relative to `root`."""
    which = ("--others", "--exclude-standard") if untracked else ("--recurse-submodules",)
    try:
        top = _top(root)
    except GeodeError:
        return []
    return _from(root, top, _output(top, "ls-files", "-z", *which))


def changed(root: Path, commit: str) -> list[str]:
    """The repository's tracked paths that may differ from a commit, relative to `root`."""
    top = _top(root)
    return _from(root, top, _output(top, "diff", "--name-only", "-z", "--no-renames", commit, "--"))


def _top(root: Path) -> Path:
    return Path(_output(root, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()


def _from(root: Path, top: Path, names: str) -> list[str]:
    here = root.resolve().relative_to(top).as_posix()
    return [posixpath.relpath(f"/{name}", f"/{here}") for name in names.split("\0")[:-1]]


def _output(root: Path, *args: str, **env: str) -> str:
    done = _git(root, *args, **env)
    if done.returncode:
        raise GeodeError(f"`git {args[0]}` failed in {root}: {done.stderr.strip()}")
    return done.stdout


def _git(root: Path, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["git", *args],
            cwd=root,
            env=os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | env,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise GeodeError("git is not installed. Install it, or give the champion a path.") from None
