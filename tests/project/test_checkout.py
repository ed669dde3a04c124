"""Finding the champion's commit, and making its checkout."""

import errno
import os
import subprocess

import pytest

from pytest_geode import GeodeError
from pytest_geode._project import git
from pytest_geode._project.checkout import Checkout
from pytest_geode._project.tree import WorkingTree

GIT = "git -c user.name=t -c user.email=t@example.com -c protocol.file.allow=always"
COMMIT = f"{GIT} add -A && {GIT} commit -q --allow-empty -m c"


def sh(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


@pytest.fixture
def origin(tmp_path):
    (tmp_path / "origin").mkdir()
    sh(tmp_path / "origin", f"git init -qb trunk && echo one > a.txt && {COMMIT}")
    return tmp_path / "origin"


@pytest.fixture
def clone(origin):
    sh(origin.parent, "git clone -q origin clone")
    return origin.parent / "clone"


def test_the_champion_is_where_the_branch_left_the_default_branch(origin, clone):
    left_at = sh(origin, f"{COMMIT} && git rev-parse HEAD")
    sh(clone, f"git fetch -q && git checkout -qb change origin/trunk && echo 2 > b && {COMMIT}")
    tip = sh(origin, f"echo 3 > c && {COMMIT} && git rev-parse HEAD")
    sh(clone, "git fetch -q")
    assert (
        git.champion_commit(clone, "") == git.champion_commit(clone, "trunk") == (left_at, "trunk")
    )
    assert git.champion_commit(clone, "origin/trunk")[0] == tip


def test_commits_on_the_default_branch_that_are_not_pushed_are_the_change(clone):
    pushed = sh(clone, "git rev-parse HEAD")
    sh(clone, f"echo 2 > b && {COMMIT}")
    assert git.champion_commit(clone, "")[0] == pushed


def test_a_shallow_clone_is_told_what_to_fetch_and_then_takes_its_tip(origin):
    tip = sh(origin, "git rev-parse HEAD")
    sh(origin, f"git checkout -qb change && echo 2 > b && {COMMIT}")
    sh(origin.parent, f"git clone -q --depth=1 {origin.as_uri()} shallow")
    shallow = origin.parent / "shallow"
    sh(shallow, "git remote set-head origin -d")
    for ref in ("", "trunk"):
        with pytest.raises(GeodeError, match="fetch-depth: 0"):
            git.champion_commit(shallow, ref)
    sh(shallow, "git fetch -q --depth=1 origin trunk:refs/remotes/origin/trunk")
    assert git.champion_commit(shallow, "")[0] == tip


def champion_files(root, setup=(), ignore=()):
    """Build the checkout of HEAD, and return its top."""
    tree = WorkingTree(root, ignore)
    commit = sh(root, "git rev-parse HEAD")
    then, now = tree.at(commit), tree.tracked | dict.fromkeys(tree.untracked)
    overlay = {
        name: tree.read(name, then[name]) if name in then else None
        for name in {*then, *now}
        if then.get(name, "") != now.get(name, "")
    }
    with Checkout.reserve(tree, overlay, commit) as checkout:
        checkout.build(setup, {"PATH": "/usr/bin:/bin"})
        return checkout.top


@pytest.mark.parametrize("where", ["clone", "worktree"])
def test_a_checkout_has_the_commits_files_and_the_ignored_ones(origin, clone, where):
    sh(clone, f"{GIT} submodule -q add ../origin sub && ln -s a.txt link && echo h > hidden.txt")
    sh(clone, f"printf 'data/\\n.env\\nvenv/' > .gitignore && echo x > gone.txt && {COMMIT}")
    if where == "worktree":
        sh(clone, f"git worktree add -q ../tree && cd ../tree && {GIT} submodule -q update --init")
        clone = clone.parent / "tree"
    sh(
        clone,
        "echo two | tee a.txt sub/a.txt hidden.txt new.txt && rm gone.txt && ln -sf new.txt link",
    )
    sh(clone, "mkdir data venv && echo index > data/i && touch .env venv/pyvenv.cfg")
    sh(clone, "git update-index --assume-unchanged hidden.txt")
    top = champion_files(clone)
    texts = [(top / name).read_text().strip() for name in ("a.txt", "sub/a.txt", "link", "data/i")]
    assert texts == ["one", "one", "one", "index"]
    assert (top / "hidden.txt").read_text() == "h\n"
    assert [(top / n).exists() for n in ("gone.txt", ".env", "new.txt")] == [True, True, False]
    assert [(top / n).is_symlink() for n in ("venv", "data")] == [True, False]
    assert sh(top, "git rev-parse HEAD") == sh(clone, "git rev-parse HEAD")


def test_a_later_run_copies_only_what_changed_and_undoes_what_the_agent_did(clone):
    sh(clone, f"echo b > b.txt && {COMMIT}")
    top = champion_files(clone)
    copied = (top / "b.txt").stat().st_ctime_ns
    sh(top, "echo spoilt > a.txt && touch litter")
    assert champion_files(clone) == top
    assert ((top / "a.txt").read_text(), (top / "litter").exists()) == ("one\n", False)
    assert (top / "b.txt").stat().st_ctime_ns == copied


def test_setup_runs_again_only_when_a_file_has_changed(clone, tmp_path):
    sh(
        clone,
        f"printf 'out\\nbig/' > .gitignore && {COMMIT} && mkdir big && echo new | tee out a.txt",
    )
    setup = ["sh", "-c", f"cp a.txt out; mkdir -p big; touch big/x; echo >> {tmp_path}/runs"]
    for _ in range(2):
        assert (champion_files(clone, setup, ["big/"]) / "out").read_text() == "one\n"
    sh(clone, "echo newer > out")
    assert (champion_files(clone, setup, ["big/"]) / "out").read_text() == "one\n"
    assert (tmp_path / "runs").read_text() == "\n\n"
    assert ((clone / "out").read_text(), list((clone / "big").iterdir())) == ("newer\n", [])
    with pytest.raises(GeodeError, match=r"(?s)`setup`.*failed.*no compiler"):
        champion_files(clone, ["sh", "-c", "echo no compiler; false"])


def test_what_the_agent_did_is_undone_without_writing_through_its_links(clone):
    sh(clone, "mkdir d e out && echo x | tee d/x e/x out/x b.txt && touch out/.geode-output")
    sh(clone, f"{COMMIT} && echo two > b.txt")
    top = champion_files(clone)
    sh(top, f"rm -r d && ln -s {clone}/d d && ln -sf {clone}/b.txt b.txt && echo spoilt > out/x")
    sh(top, "mv e moved && ln -s moved e && rm a.txt && mkdir a.txt")
    champion_files(clone)
    assert sh(top, "cat a.txt b.txt d/x e/x out/x").split() == ["one", "x", "x", "x", "x"]
    assert sh(top, "find . -type l -o -name moved") == ""
    assert sh(clone, "cat b.txt d/x").split() == ["two", "x"]


def test_a_folder_that_became_an_ignored_link_is_not_written_through(clone, tmp_path):
    sh(clone, f"mkdir data ../outside && echo old > data/x && echo new > ../outside/x && {COMMIT}")
    sh(clone, f"git rm -qr data && ln -s {tmp_path}/outside data && echo data > .gitignore")
    for _ in range(2):
        assert (champion_files(clone) / "data/x").read_text() == "old\n"
        assert (tmp_path / "outside/x").read_text() == "new\n"


def test_an_ignored_folder_gives_way_to_the_commits_file(clone):
    sh(clone, "git rm -q a.txt && mkdir a.txt && touch a.txt/x && echo a.txt > .gitignore")
    for _ in range(2):
        assert (champion_files(clone) / "a.txt").read_text() == "one\n"


@pytest.mark.parametrize("disks", ["one", "two"])
def test_each_file_is_a_copy_of_its_own_that_no_build_reads(clone, monkeypatch, disks):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if disks == "two":
        monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    names = [f"f{number}" for number in range(500)]
    sh(clone, f"for f in {' '.join(names)}; do echo $f > $f; done; chmod 555 f0 && {COMMIT}")
    top = champion_files(clone)
    read_at = [(top / name).stat().st_atime_ns for name in names]
    champion_files(clone)
    assert [(top / name).stat().st_atime_ns for name in names] == read_at
    for name in names:
        old, new = (clone / name).stat(), (top / name).lstat()
        assert (new.st_mode, new.st_mtime_ns, new.st_nlink) == (old.st_mode, old.st_mtime_ns, 1)
        assert (top / name).read_text() == f"{name}\n"


def test_a_build_that_was_cut_short_is_made_again(clone, tmp_path):
    setup = ["sh", "-c", f"echo half > out; test ! -e {tmp_path}/cut || kill -9 $$; ls *.txt > out"]
    sh(clone, "echo '*.txt' > .git/info/exclude && touch b.txt")
    champion_files(clone, setup)
    sh(clone, "rm b.txt && touch ../cut")
    with pytest.raises(GeodeError, match="`setup`"):
        champion_files(clone, setup)
    (tmp_path / "cut").unlink()
    assert (champion_files(clone, setup) / "out").read_text() == "a.txt\n"
