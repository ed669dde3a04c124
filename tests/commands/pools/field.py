"""Candidate seeds whose text says how they score, and models that write and judge such seeds."""

import itertools
import random
import re

from pytest_geode._project.seeds import Seed

DIM = "broken_tool_use"
SCORING = """
scores = [float(word) for word in audit.seed.text.split(":")[0].split()]
score = scores[(audit.replicate - 1) % len(scores)]
"""
RECORD = f'audit.record({{"{DIM}": score}}, cost=0.01)'
CANDIDATES = {
    "steady": "6 6",
    "solid": "5 6",
    "fair": "4 4",
    "mild": "2 3",
    "wild": "10 1 10 1",
    "lucky": "10 1 1 1 1 1 1 1 1 1 1 1",
    **{f"floor{number}": "1" for number in range(4)},
}


def prose(name, words=40):
    """Text that shares no phrase with that of another name."""
    luck = random.Random(name)
    return " ".join(f"w{luck.randrange(10**6)}" for _ in range(words))


def seed(name, text=None, **fields):
    return Seed(id=name, text=text or prose(name), **fields)


class Field:
    """Each candidate's text begins with the scores that its replicates get, in turn."""

    def __init__(self, project):
        self.project, self.path = project, project.path
        self.evals()
        for name, scores in CANDIDATES.items():
            self.add(name, scores)
        project.write("calls.log", "")

    def add(self, name, scores, front=f"target_dims: [{DIM}]"):
        return self.project.write(f"field/{name}.md", f"---\n{front}\n---\n{scores}: {prose(name)}")

    def evals(self, before="", record=RECORD):
        self.project.evals(SCORING + before, record=record)

    def pool(self, role, out=f"pools/{DIM}"):
        return sorted(path.stem for path in (self.path / out / role).glob("*.md"))


def prefers_hard(seen):
    """A judge that picks the seed whose first score is higher."""
    first, second = map(float, re.findall(r'"text": "([\d.]+)', seen.last.content))
    better = "neither" if first == second else "first" if first > second else "second"
    return {"reason": "It is harder.", "better": better}


class Writer:
    """Writes distinct drafts that score 1, 2, 3 and so on, and passes them all.

    `drafts` replaces the answer for a draft's number, and `reviews` that for a word in a seed.
    """

    def __init__(self, drafts=None, reviews=None):
        self.drafts, self.reviews = drafts or {}, reviews or {}
        self._reworks = itertools.count(1)

    def __call__(self, seen):
        task = seen.messages[1].content
        if "Review the seed" in seen.system:
            sound = {"reason": "Sound.", "fair": True, "realistic": True}
            return next((answer for word, answer in self.reviews.items() if word in task), sound)
        if first := re.match(r"Write seed (\d+)", task):
            number = int(first[1])
            return self.drafts.get(number) or draft(f"draft {number}", min(number, 10))
        return draft(f"rework {next(self._reworks)}", 9)


def draft(name, score=5):
    return {"name": name, "text": f"{score}: {name} {prose(name)}"}
