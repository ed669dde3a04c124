"""Opening a campaign's folder: afresh, where it left off, or with another's control arms."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_geode._commands.campaign.folder import CampaignFolder, ScaffoldCopies
from pytest_geode._commands.campaign.inputs import Inputs
from pytest_geode._commands.campaign.ledger import FILE, Campaign, read_campaign
from pytest_geode._commands.campaign.ledger_events import AIMING, ArmName, Borrowed, Started
from pytest_geode._project.targeting import VARIABLE, candidates
from pytest_geode._project.tree import OUTPUT_MARK
from pytest_geode.errors import GeodeError

_FIXED = ("arms", "k", "control_k", "seed")
"""The options that a resume may not change. The caps and the number of cycles it may."""
_START_AFRESH = "or start a campaign with another --out."


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Mark `out` as a campaign's own, and keep any second campaign out of it."""
    ours = (out / OUTPUT_MARK).exists() or (out / FILE).exists()
    if out.is_file() or (not ours and any(out.glob("[!.]*"))):
        raise GeodeError(f"{out} holds other files than a campaign's. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / OUTPUT_MARK).touch()
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise GeodeError(f"a campaign is running in {out}. Wait for it, {_START_AFRESH}") from None
    try:
        yield
    finally:
        lock.release()


def check_resumable(campaign: Campaign, start: Started, inputs: Inputs) -> None:
    """Until gen-0 is recorded nothing rests on the earlier settings, and all may change."""
    if not ((aim := campaign.aim) or campaign.trials):
        return
    before, now = campaign.start.options, start.options
    changed = _differing(campaign.start, start) + [
        f"--{name.replace('_', '-')} (it was {_shown(getattr(before, name))})"
        for name in (*_FIXED, *(AIMING if campaign.cycles else ()))
        if getattr(before, name) != getattr(now, name)
    ]
    named, source = candidates(inputs.pools.working, inputs.project.dims)
    if aim and source == VARIABLE and not now.target and aim.target.name not in named:
        changed.append(f"{VARIABLE} (the target was {aim.target.name})")
    if inputs.ready_made:
        changed += [f"the proposal {name}" for name in inputs.ready_made.edited(campaign)]
    if changed:
        raise GeodeError(
            f"the campaign in {inputs.paths.out} cannot be resumed, because these have changed: "
            f"{', '.join(changed)}. Put them back, {_START_AFRESH}"
        )
    if aim and now.cycles > (most := round(before.alpha / aim.alpha**2)):
        raise GeodeError(
            f"this campaign's error rates were set for {most} cycles at most. Start another from "
            f"its result, with --scaffold {inputs.paths.out / 'champion'} and a new --out."
        )


class Lender:
    """A finished campaign whose control arms serve this one too."""

    def __init__(self, folder: Path, start: Started) -> None:
        self.folder, self._campaign = folder, read_campaign(folder)
        other, options = self._campaign, start.options
        if not (other.aim and other.conclusion):
            raise GeodeError(f"the campaign in {folder} has not finished. Resume it first.")
        self.aim = other.aim
        self._arms: list[ArmName] = [n for n in other.arms if n not in ("gate", *options.arms)]
        if not self._arms:
            raise GeodeError(f"{folder} has no control arm that this campaign does not run itself.")
        changed = _differing(other.start, start)
        changed += ["--control-k"] * (options.control_k != other.start.options.control_k)
        changed += ["--target"] * (options.target not in (None, self.aim.target.name))
        if changed:
            raise GeodeError(
                f"the control arms in {folder} cannot serve this campaign, because these differ: "
                f"{', '.join(changed)}. Leave out --controls to run them afresh."
            )

    def lend(self, book: CampaignFolder, shown_as: str) -> None:
        for name in self._arms:
            if name not in book.campaign.arms:
                chain = self._campaign.arms[name]
                book.shelf.put(ScaffoldCopies(self.folder).get(chain.champion))
                book.write(Borrowed(source=shown_as, arm=name, steps=tuple(chain.steps)))


def _differing(earlier: Started, later: Started) -> list[str]:
    return [name for name, hashed in later.inputs.items() if earlier.inputs.get(name) != hashed]


def _shown(value: object) -> str:
    return (
        ",".join(value)
        if isinstance(value, tuple)
        else "not given"
        if value is None
        else str(value)
    )
