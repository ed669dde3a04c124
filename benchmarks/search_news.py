"""`Gate.search` against GEPA on the real embedded model, sorting news items by topic.

Both get the same working cases, budget and source of edits, which adds, replaces or removes a line
of the prompt at random. Their results are then measured on cases that neither saw. Needs the
[local] extra, `pip install gepa`, and AG News items in $GEODE_SHARED/data/news.csv.
"""

import argparse
import csv
import os
import random
from functools import cache
from pathlib import Path
from statistics import fmean

from benchmarks.search import PROPOSAL_COST, by_gepa
from pytest_geode import Gate, Message
from pytest_geode._models import Request, connect
from pytest_geode._models.local import serve
from pytest_geode._project.config import ModelSettings

MODEL = ModelSettings(
    api="local", model="HuggingFaceTB/SmolLM2-360M-Instruct", temperature=0, max_tokens=6
)
WORDS = 20
TOPICS = {"World": "world", "Sports": "sport", "Business": "business", "Sci/Tech": "tech"}
START = ("Name the topic of the news item.",)
LINES = (
    "The topics are World, Sports, Business and Tech.",
    "Reply with one word: World, Sports, Business or Tech.",
    "Is it about world affairs, sports, business or technology?",
    "Politics and war are World.",
    "Games, teams and players are Sports.",
    "Companies, prices and markets are Business.",
    "Software, the internet and science are Tech.",
    "Do not repeat the item.",
    "Think carefully.",
    "Be polite.",
    "Explain your answer in full.",
    "You are a helpful assistant.",
)


class Trial:
    def __init__(self, passes, luck):
        self.passes, self.rng, self.spent = passes, random.Random(luck), 0

    def audit(self, case, prompt):
        self.spent += 1
        return {"passed": self.passes(case, prompt)}

    def propose(self, prompt):
        self.spent += PROPOSAL_COST
        lines, move = list(prompt), self.rng.choice(["add", "add", "replace", "remove"])
        if move != "add" and len(lines) > 1:
            del lines[self.rng.randrange(len(lines))]
        if move != "remove" or tuple(lines) == prompt:
            new = self.rng.choice([line for line in LINES if line not in prompt] or LINES)
            lines.insert(self.rng.randint(0, len(lines)), new)
        return tuple(lines)


def ours(trial, cases, budget):
    found = Gate.improvement("passed").search(
        trial.audit, cases, trial.propose, start=START, budget=budget, proposal_cost=PROPOSAL_COST
    )
    return found.champion


def theirs(trial, cases, budget):
    return by_gepa(trial.audit, trial.propose, START, cases, budget, trial.rng.randrange(10**6))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=400)
    parser.add_argument("--unseen", type=int, default=150, help="cases that measure the results")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    shared = Path(os.environ.get("GEODE_SHARED", Path(__file__).parents[2] / "shared"))
    with (shared / "data/news.csv").open(newline="", encoding="utf-8") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    ids = random.Random(0).sample(sorted(rows), len(rows))
    unseen, working = ids[: args.unseen], ids[args.unseen :]
    with serve(MODEL, 1, print) as [url]:
        model = connect(MODEL.model_copy(update={"base_url": url}))

        @cache
        def passes(case, prompt):
            """The reply must name the right topic, and no other."""
            item = " ".join(rows[case]["input"].split()[:WORDS])
            text = "\n".join([*prompt, "", f"Item: {item}", "Topic:"])
            reply = model.complete(Request([Message(role="user", content=text)])).message.content
            named = [topic for topic, word in TOPICS.items() if word in reply.lower()]
            return named == [rows[case]["expected"]]

        def report(name, prompt, spent):
            accuracy = fmean(passes(case, prompt) for case in unseen)
            print(f"{name:6}{accuracy:6.1%} on unseen cases, {spent} spent: {prompt}", flush=True)

        report("start", START, 0)
        for luck in range(args.repeats):
            for name, search in (("ours", ours), ("GEPA", theirs)):
                trial = Trial(passes, luck)
                prompt = search(trial, working, args.budget)
                report(name, prompt, trial.spent)


if __name__ == "__main__":
    main()
