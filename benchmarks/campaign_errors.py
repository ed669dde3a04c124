"""How often a 10-cycle campaign promotes noise, and how often it keeps a real gain.

The campaign's own loop runs in-process on a simulated agent with the noise of the June 2026 GEODE
campaign. `--command N` also runs N campaigns of each kind through `pytest-geode campaign`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import SCRIPT
from pytest_geode._format import table
from tests.commands.campaign.world import (
    GEN0,
    PUBLISHED,
    REFUSAL,
    TOOLS,
    draw,
    pool,
    proposals,
    simulate,
)
from tests.sample_project import LEAN

PYTEST_ARGS = (*LEAN, "-o", f"pythonpath={Path(__file__).parents[1]}")
CYCLES = 10
MOST_FALSE, LEAST_KEPT = 0.05, 0.75
WORLDS = {
    "no useful proposal": (TOOLS, 0.0),
    f"one gain of 0.5 on {TOOLS}": (TOOLS, 0.5),
    f"one gain of 0.3 on {REFUSAL}": (REFUSAL, 0.3),
}
EVALS = """\
import numpy as np
from tests.commands.campaign.world import draw

def test_audit(audit):
    rng = np.random.default_rng([audit.sampling_seed, audit.arm == "champion"])
    audit.record(draw(rng, audit.scaffold.prompt, audit.seed.id))
"""


def texts(dim, gain, luck):
    """Ten proposals and the name of the useful one, which takes each place in turn."""
    place = luck % CYCLES if gain else None
    offered = [f"gain {gain} on {dim}" if n == place else f"Wording {n}." for n in range(CYCLES)]
    return offered, f"p{place + 1}" if gain else None


def by_loop(folder, dim, offered, luck):
    campaign = simulate(folder, offered, luck=luck, target=dim, seed=luck)
    return campaign.arms["gate"].promoted, campaign.spent.audits


def by_command(folder, dim, offered, luck):
    write_project(folder, offered, EVALS)
    flags = ["--target", dim, "--seed", str(luck), "--", *PYTEST_ARGS]
    facts = command(folder, *flags)
    return facts["arms"]["gate"]["promoted"], facts["audits"]


def by_one_sigma(folder, dim, offered, luck):
    """One run per candidate, promoted if it beats the champion's score by gen-0's sd."""
    rng = np.random.default_rng(luck)

    def run(prompt):
        return statistics.fmean(draw(rng, prompt, seed.id)[dim] for seed in pool("working"))

    gen0 = [run("") for _ in range(5)]
    prompt, best, promoted = "", statistics.fmean(gen0), []
    for name, text in zip(proposals(*offered), offered, strict=True):
        if (score := run(f"{prompt}\n{text}")) < best - statistics.stdev(gen0):
            prompt, best, promoted = f"{prompt}\n{text}", score, [*promoted, name]
    return promoted, 5 * (5 + CYCLES)


def write_project(folder, offered, evals):
    GEN0.write(folder / "evals")
    for name, proposal in proposals(*offered).items():
        proposal.model_copy(update={"name": name}).write(folder / "proposals")
    (folder / "seeds").mkdir()
    for seed in pool("working"):
        (folder / "seeds" / f"{seed.id}.md").write_text(seed.text)
    (folder / "pyproject.toml").write_text('[tool.geode]\nseeds = "seeds"\n')
    (folder / "evals" / "test_scaffold.py").write_text(evals)


def command(folder, *flags):
    words = ["campaign", "--proposals", "proposals", "--out", "out", "--json", *flags]
    done = subprocess.run(
        [sys.executable, SCRIPT, *words],
        cwd=folder,
        capture_output=True,
    )
    if done.returncode:
        sys.exit(done.stderr.decode() + done.stdout.decode())
    return json.loads(done.stdout)


def rates(play, dim, gain, count):
    """The shares with a false promotion and with the gain kept, and the mean number of audits."""
    rows = []
    for luck in range(count):
        offered, useful = texts(dim, gain, luck)
        with tempfile.TemporaryDirectory() as folder:
            promoted, audits = play(Path(folder), dim, offered, luck)
        rows.append((any(name != useful for name in promoted), useful in promoted, audits))
    return np.mean(rows, axis=0)


def realised(dim):
    rng = np.random.default_rng(0)
    runs = [np.mean([draw(rng, "", s.id)[dim] for s in pool("working")]) for _ in range(4000)]
    return f"{dim}: mean {np.mean(runs):.2f}, sd of a run's mean {np.std(runs):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="60 campaigns of each kind, not 400")
    parser.add_argument("--command", type=int, default=0, metavar="N")
    args = parser.parse_args()
    count = 60 if args.quick else 400
    print(*map(realised, PUBLISHED), "", sep="\n")
    plays = [("campaign", by_loop, count), ("one run, one sigma", by_one_sigma, count)]
    plays += [("campaign, by command", by_command, args.command)] * bool(args.command)
    rows, missed = [], False
    for world, (dim, gain) in WORLDS.items():
        for name, play, campaigns in plays:
            false, kept, audits = rates(play, dim, gain, campaigns)
            shown = f"{false:.1%}", f"{kept:.1%}" if gain else "", f"{audits:.0f}"
            rows.append((world, name, campaigns, *shown))
            # A quick run is too small to hold to the bars themselves: allow two standard errors.
            slack = 2 / campaigns**0.5 * args.quick
            if play is by_loop:
                missed |= false > MOST_FALSE + 0.22 * slack
                missed |= bool(gain) and kept < LEAST_KEPT - 0.43 * slack
    headers = "world", "gate", "campaigns", "false promotion", "gain kept", "audits"
    print(table(headers, rows, "ll"))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
