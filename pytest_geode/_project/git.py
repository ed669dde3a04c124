"""Asking git about commits and files, without touching the working tree or its index."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pytest_geode.errors import GeodeError

_USUAL_BRANCHES = ("main", "master", "trunk")
_CI_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "CI_COMMIT_REF_NAME")
# Git sets these for its hooks. They would point every command at one repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def top(folder: Path) -> Path | None:
    """The top of the repository that holds `folder`. None if there is none, or it ignores it."""
    found = shutil.which("git") and _answer(folder, "rev-parse", "--show-toplevel")
    if not found or not _git(folder, "check-ignore", "-q", str(folder.resolve())).returncode:
        return None
    return Path(found).resolve()


def current_branch(root: Path) -> str:
    """CI services check out a bare commit, and name its branch in a variable."""
    named = (os.environ.get(variable, "") for variable in _CI_BRANCH_VARIABLES)
    return _answer(root, "branch", "--show-current") or next(filter(None, named), "")


def default_branch(root: Path) -> str | None:
    """The branch that changes are merged into, if git can tell."""
    if not shutil.which("git"):
        return None
    if remote := _answer(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("origin/")
    usual = (_answer(root, "config", "init.defaultBranch"), *_USUAL_BRANCHES)
    return next((name for name in usual if name and _copies(root, name)), None)


def champion_commit(root: Path, ref: str) -> tuple[str, str]:
    """The commit that `git:REF` means, and the ref. With no `ref`, that of the default branch.

    For the default branch it is the commit where HEAD left it. Any other ref means its tip.
    """
    _check_repository(root, ref)
    default = default_branch(root)
    if not (ref := ref or default or ""):
        raise GeodeError(
            "the champion is the default branch, but this clone has none of origin/HEAD, "
            f"{', '.join(_USUAL_BRANCHES)}. Fetch it (on GitHub Actions, give actions/checkout "
            "`fetch-depth: 0`), or name the champion with --geode-champion git:REF."
        )
    copies = _copies(root, ref)
    if ref == default:
        # On the default branch itself, commits that are not pushed yet are the change.
        remote = [copy for copy in copies if copy.startswith("refs/remotes/")]
        copies = (current_branch(root) == ref and remote) or copies
        if base := _answer(root, "merge-base", "HEAD", *copies):
            return base, ref
    # A local copy that is behind its remote is stale. A shallow clone has no merge base.
    newest = copies and _answer(root, "merge-base", "--independent", *copies)
    verify = "rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}"
    if commit := newest or _answer(root, *verify):
        return commit.split()[0], ref
    raise _unknown_ref(root, ref)


def output(folder: Path, *args: str, input: bytes = b"") -> bytes:
    done = _git(folder, *args, input=input)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise GeodeError(f"`git {args[0]}` failed in {folder}: {cause}")
    return done.stdout


def records(folder: Path, command: str, *args: str) -> list[str]:
    """What a git command lists under -z."""
    return os.fsdecode(output(folder, command, "-z", *args)).split("\0")[:-1]


def mentioning(top: Path, word: str, pattern: str) -> list[str]:
    """The tracked files that match `pattern` and hold `word`."""
    found = _git(top, "grep", "--threads=1", "-zlF", word, "--", pattern)  # more only contend
    return os.fsdecode(found.stdout).split("\0")[:-1]


def occurring(top: Path, texts: Iterable[str], but: Iterable[str]) -> set[str]:
    """Those of `texts` that a tracked file holds, other than the files named."""
    paths = (f":(exclude,literal){name}" for name in but)
    found = _git(top, "grep", "-IohFf-", "--", *paths, input="\n".join(texts).encode()).stdout
    return set(found.decode(errors="replace").split("\n"))


def _copies(root: Path, branch: str) -> list[str]:
    """The local branch of that name, and each remote's."""
    patterns = f"refs/heads/{branch}", f"refs/remotes/*/{branch}"
    found = _answer(root, "for-each-ref", "--format=%(refname)", *patterns).split()
    return [name for name in found if name.endswith(f"/{branch}") and branch != "HEAD"]


def _check_repository(root: Path, ref: str) -> None:
    champion = f"git:{ref}" if ref else "the default branch"
    if (asked := _git(root, "rev-list", "--all", "-1")).returncode:
        raise GeodeError(
            f"the champion is {champion}, but git cannot read {root}: "
            f"{asked.stderr.decode(errors='replace').strip()}\n"
            "Commit the project to a repository, or name a path with --geode-champion."
        )
    if not asked.stdout:
        raise GeodeError(
            f"the champion is {champion}, but this repository has no commit yet. Commit the "
            "project, or name a path with --geode-champion."
        )


def _unknown_ref(root: Path, ref: str) -> GeodeError:
    branch = ref.removeprefix("origin/")
    fetch = f"`git fetch origin {branch}:refs/remotes/origin/{branch}`"
    if _answer(root, "rev-parse", "--is-shallow-repository") == "true":
        return GeodeError(
            f"the champion's git ref {ref!r} is not in this shallow clone. Run {fetch} for a "
            "branch or `git fetch --unshallow` for an older commit; on GitHub Actions, give "
            "actions/checkout `fetch-depth: 0`."
        )
    return GeodeError(
        f"unknown git ref {ref!r} for the champion. Check `champion` under [tool.geode] against "
        f"`git branch -a`, or fetch it with {fetch}."
    )


def _answer(folder: Path, *args: str) -> str:
    """What a command prints, or nothing if it fails."""
    done = _git(folder, *args)
    return "" if done.returncode else os.fsdecode(done.stdout).strip()


def _git(folder: Path, *args: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    variables = {k: v for k, v in os.environ.items() if k not in _LOCATION_VARIABLES}
    try:
        return subprocess.run(
            ["git", *args],
            cwd=folder,
            env=variables | {"GIT_OPTIONAL_LOCKS": "0"},
            input=input,
            capture_output=True,
        )
    except FileNotFoundError:
        raise GeodeError("git is not installed. Install it, or give the champion a path.") from None
