"""What may change when a campaign is resumed, or lends its control arms to another."""

from pathlib import Path

from pytest_geode._commands.campaign.folder import START_AFRESH, CampaignFolder, ScaffoldCopies
from pytest_geode._commands.campaign.inputs import Inputs
from pytest_geode._commands.campaign.ledger import Campaign, read_campaign
from pytest_geode._commands.campaign.ledger_events import AIMING, Borrowed, Started
from pytest_geode._commands.campaign.proposers import ReadyMade
from pytest_geode._project.seeds import TARGET_VARIABLE, default_targets
from pytest_geode.errors import GeodeError

_FIXED = ("arms", "k", "control_k", "seed", "budget", "proposal_cost")
"""The options that a resume may not change. The caps and the number of cycles it may."""


def check_resumable(campaign: Campaign, start: Started, inputs: Inputs) -> None:
    """Until gen-0 is recorded nothing rests on the earlier settings, and all may change."""
    if not ((aim := campaign.aim) or campaign.trials):
        return
    before, now = campaign.start.options, start.options
    changed = _differing(campaign.start, start) + [
        f"--{name.replace('_', '-')} (it was {_shown(getattr(before, name))})"
        for name in (*_FIXED, *(AIMING if campaign.cycles or campaign.entered else ()))
        if getattr(before, name) != getattr(now, name)
    ]
    named, source = default_targets(inputs.working, inputs.project.dims)
    if aim and source == TARGET_VARIABLE and not now.target and aim.target.name not in named:
        changed.append(f"{TARGET_VARIABLE} (the target was {aim.target.name})")
    if isinstance(folder := inputs.proposer, ReadyMade):
        audited = (trial.proposal for trial in campaign.trials if not trial.proposal.dropped)
        changed += [
            f"the proposal {p.name}" for p in audited if folder.digest(p.name) != p.original
        ]
    if changed:
        raise GeodeError(
            f"the campaign in {inputs.paths.out} cannot be resumed, because these have changed: "
            f"{', '.join(changed)}. Put them back, {START_AFRESH}"
        )
    if aim and not now.budget and now.cycles > (most := round(before.alpha / aim.alpha**2)):
        raise GeodeError(
            f"this campaign's error rates were set for {most} cycles at most. Start another from "
            f"its result, with --scaffold {inputs.paths.out / 'champion'} and a new --out."
        )


def read_controls(path: Path, start: Started) -> Campaign:
    """The finished campaign at `path`, once its control arms are known to fit this one."""
    other, options = read_campaign(path), start.options
    if not (other.aim and other.conclusion):
        raise GeodeError(f"the campaign in {path} has not finished. Resume it first.")
    if other.arms.keys() <= {"gate", *options.arms}:
        raise GeodeError(f"{path} has no control arm that this campaign does not run itself.")
    changed = _differing(other.start, start)
    changed += ["--control-k"] * (options.control_k != other.start.options.control_k)
    changed += ["--target"] * (options.target not in (None, other.aim.target.name))
    changed += ["--budget"] * bool(options.budget or other.start.options.budget)
    if changed:
        raise GeodeError(
            f"the control arms in {path} cannot serve this campaign, because these differ: "
            f"{', '.join(changed)}. Leave out --controls to run them afresh."
        )
    return other


def borrow_controls(other: Campaign, path: Path, shown_as: str, folder: CampaignFolder) -> None:
    for name, arm in other.arms.items():
        if name != "gate" and name not in folder.campaign.arms:
            folder.scaffolds.put(ScaffoldCopies(path).get(arm.champion))
            folder.write(Borrowed(source=shown_as, arm=name, steps=tuple(arm.steps)))


def _differing(earlier: Started, later: Started) -> list[str]:
    return [name for name, hashed in later.inputs.items() if earlier.inputs.get(name) != hashed]


def _shown(value: object) -> str:
    if value is None:
        return "not given"
    return ",".join(value) if isinstance(value, tuple) else str(value)
