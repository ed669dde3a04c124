"""What a campaign leaves for its user: the champion's files, and a patch that applies them."""

import shutil
from pathlib import Path

from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._project.diffs import patch, rebase
from pytest_geode._project.snapshot import Snapshot

CHAMPION, PATCH = "champion", "champion.patch"


def write_results(book: CampaignFolder, gen0: Snapshot, scaffold: Path, root: Path) -> None:
    """`scaffold` is where `gen0` lies. Only the gate's champion is a result; a coin's is not."""
    if not (chain := book.campaign.arms.get("gate")):
        return
    # The shelf goes by digest, so its copy may have other line endings than the user's files.
    champion = rebase(gen0, book.shelf.get(chain.champion), gen0)
    shutil.rmtree(book.out / CHAMPION, ignore_errors=True)
    if champion.is_file:
        champion.write(book.out / CHAMPION)
    else:
        champion.model_copy(update={"name": CHAMPION}).write(book.out)
    if changes := patch(gen0, champion, scaffold.relative_to(_base(scaffold, root)).as_posix()):
        (book.out / PATCH).write_bytes(changes)


def _base(scaffold: Path, root: Path) -> Path:
    """Where `git apply` starts from. Inside a repository that is its top, wherever it is run."""
    top = next((folder for folder in scaffold.parents if (folder / ".git").exists()), None)
    return top or (root if scaffold.is_relative_to(root) else scaffold.parent)
