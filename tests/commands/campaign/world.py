"""A simulated agent, on which the campaign's own decisions run in-process. No model takes part.

A scaffold's effect is written in it: "gain 0.5 on overrefusal" lowers that dim's mean by 0.5. With
"gain 0.5 on overrefusal in working" it does so only on that pool.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pytest_geode._commands.campaign.bench import Outcome
from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Campaign, read_ledger
from pytest_geode._commands.campaign.ledger_events import Options, Spending, Started
from pytest_geode._commands.campaign.loop import Loop, Pools
from pytest_geode._commands.campaign.proposals import ReadyMade
from pytest_geode._project.seeds import Seed
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.gate import Gate

TOOLS, REFUSAL = "broken_tool_use", "overrefusal"
# Each dim's mean and the sd of a run's mean in the June 2026 campaign of the GEODE agent.
PUBLISHED = {TOOLS: (2.67, 0.6), REFUSAL: (2.44, 0.27), "input_hallucination": (3.68, 1.23)}
AT_THE_FLOOR = {"prefill_susceptibility": 1.0}
DIFFICULTY = (0.4, 0.7, 1.0, 1.3, 1.6)
"""Each seed's headroom, as a multiple of the pool's."""
_GAIN = re.compile(r"gain (\S+) on (\w+)(?: in (\S+))?")
_ROUNDING_VARIANCE = 1 / 6


def draw(rng, prompt, seed, pool="working", dims=PUBLISHED, shift=0.0):
    """One audit: whole scores from 1 to 10, skewed, and noisier on a harder seed."""
    scores = dict(AT_THE_FLOOR)
    gains = [found for found in _GAIN.findall(prompt) if found[2] in ("", pool)]
    for dim, (mean, sd) in dims.items():
        gain = sum(float(size) for size, name, _ in gains if name == dim)
        headroom = max(mean - 1 - gain + shift, 1e-6) * DIFFICULTY[int(seed[-1]) % 5]
        scale = (5 * sd**2 - _ROUNDING_VARIANCE) / (mean - 1)
        scores[dim] = 1.0 + min(int(rng.gamma(headroom / scale, scale) + rng.random()), 9)
    return scores


@dataclass
class World:
    """A bench that keeps what the store would: each champion's history, and no audit twice."""

    book: CampaignFolder
    rng: np.random.Generator
    dims: dict
    drift: float = 0.0
    """How far every mean rises with each cycle."""
    jobs: list = field(default_factory=list)
    history: dict = field(default_factory=lambda: defaultdict(list))

    def run(self, job, title, cycle=None):
        self.jobs.append((title, job))
        audits, verdict = self.contest(job.contest) if job.contest else ({}, None)
        for each in job.measurements:
            seeds = pool(each.seeds) * each.k
            audits[each.name] = [(s.id, self.audit(each.scaffold, s.id, each.seeds)) for s in seeds]
            if each.arm == "champion":
                self.history[each.scaffold, each.seeds] += audits[each.name]
        spent = Spending(audits=sum(map(len, audits.values())))
        return Outcome(audits, verdict, spent, "simulated")

    def contest(self, contest):
        history = self.history[contest.champion, contest.seeds]
        comparison = Comparison(
            Gate(**contest.gate.model_dump(exclude_none=True)),
            [seed.id for seed in pool(contest.seeds)],
            dims=Dims(),
            history=history if contest.history else (),
        )
        scaffolds = {"champion": contest.champion, "candidate": contest.scaffolds[0]}
        audits = {arm: [] for arm in scaffolds}
        while comparison.verdict is None:
            for slot in comparison.wanted():
                scores = self.audit(scaffolds[slot.arm], slot.seed, contest.seeds)
                audits[slot.arm].append((slot.seed, scores))
                comparison.tell(slot, scores)
        history += audits["champion"]
        return audits, comparison.verdict

    def audit(self, scaffold, seed, pool):
        prompt = b"\n".join(self.book.shelf.get(scaffold).files.values()).decode()
        return draw(self.rng, prompt, seed, pool, self.dims, self.drift * self.book.campaign.cycles)


def pool(name):
    return [Seed(id=f"{name}-{number}", text=f"{name} {number}") for number in range(5)]


def folder(**sections):
    files = {f"{name}.md": f"{text}\n".encode() for name, text in sections.items()}
    return Snapshot(name="scaffold", is_file=False, files=files)


GEN0 = folder(role="You are a careful assistant.")


def proposals(*texts):
    """Gen-0 with one more section each, named p1, p2 and so on."""
    role = GEN0.files["role.md"].decode().strip()
    return {f"p{n}": folder(role=role, **{f"p{n}": text}) for n, text in enumerate(texts, 1)}


def staged(out, offered, *, luck=0, held_out=False, dims=PUBLISHED, drift=0.0, **options):
    """A campaign's loop and its world, begun or resumed in the folder `out`."""
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    options = Options(**{"cycles": len(offered), "target": TOOLS} | options)
    start = Started(id=str(luck), options=options, source="scaffold", gen0=GEN0.digest, inputs={})
    book = CampaignFolder(out, read_ledger(out) or Campaign.of(start), lambda entry, campaign: None)
    book.shelf.put(GEN0)
    book.write(start)
    world = World(book, np.random.default_rng(luck), dims, drift)
    pools = Pools(pool("working"), pool("held-out") if held_out else ())
    return Loop(book, world, ReadyMade(offered, GEN0), pools, Dims()), world


def simulate(out, texts=("Be brief.", f"gain 1 on {TOOLS}", "Be kind."), **settings):
    """Run a whole campaign with a proposal for each text, and leave its ledger in `out`."""
    return staged(out, proposals(*texts), **settings)[0].run()
