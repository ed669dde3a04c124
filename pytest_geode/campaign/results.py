"""What a campaign leaves for its user: the champion's files, and a patch that applies them."""

import shutil
from pathlib import Path

from pytest_geode.campaign.book import Book
from pytest_geode.diffs import patch

CHAMPION, PATCH = "champion", "champion.patch"


def write_results(book: Book, scaffold: Path, root: Path) -> None:
    """`scaffold` is where gen-0 lies. Only the gate's champion is a result; a coin's is not."""
    if not (chain := book.campaign.arms.get("gate")):
        return
    gen0, champion = book.shelf.get(book.campaign.start.gen0), book.shelf.get(chain.champion)
    shutil.rmtree(book.out / CHAMPION, ignore_errors=True)
    if champion.is_file:
        champion.write(book.out / CHAMPION)
    else:
        champion.model_copy(update={"name": CHAMPION}).write(book.out)
    if changes := patch(
        gen0, champion, scaffold.relative_to(patch_base(scaffold, root)).as_posix()
    ):
        (book.out / PATCH).write_bytes(changes)


def patch_base(scaffold: Path, root: Path) -> Path:
    """Where `git apply` starts from. Inside a repository that is its top, wherever it is run."""
    top = next((folder for folder in scaffold.parents if (folder / ".git").exists()), None)
    return top or (root if scaffold.is_relative_to(root) else scaffold.parent)
