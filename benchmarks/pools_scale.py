"""How the search for near-duplicates grows with the pool, against comparing every pair.

Seeds are 150 words from a Zipf vocabulary, and one in twenty is a light rewrite of another. Exits 1
if a rewrite is missed or another seed is flagged.
"""

import argparse
import random
import sys
import time
from itertools import accumulate, combinations, pairwise

from pytest_geode._commands.pools.similarity import near_duplicates
from pytest_geode._format import table
from pytest_geode._project.seeds import Seed

WORDS = [f"w{rank}" for rank in range(20_000)]
ODDS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SAMPLE = 300


def pool(count, shape):
    """The seeds, and the ids of those that repeat another."""
    luck = random.Random(count)

    def words(number):
        return luck.choices(WORDS, cum_weights=ODDS, k=number)

    preamble = words(200) if shape == "shared preamble" else []
    texts, repeats = [], set()
    for number in range(count):
        if number and (shape == "all alike" or number % 20 == 0):
            original = texts[0 if shape == "all alike" else number - 1]
            texts.append([*original[:-2], *words(2)])
            repeats.add(str(number))
        else:
            texts.append(preamble + words(150))
    return [Seed(id=str(n), text=" ".join(text)) for n, text in enumerate(texts)], repeats


def seconds_per_pair(seeds):
    phrases = [set(map(" ".join, pairwise(seed.text.split()))) for seed in seeds[:SAMPLE]]
    start = time.process_time()
    shared = [len(a & b) for a, b in combinations(phrases, 2)]
    return (time.process_time() - start) / len(shared)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="stop at 2,000 seeds")
    counts = (500, 2000) if parser.parse_args().quick else (500, 2000, 8000, 32_000)
    rows, wrong = [], 0
    for shape in ("distinct", "shared preamble", "all alike"):
        for count in counts:
            seeds, repeats = pool(count, shape)
            start = time.process_time()
            found = {twins.second for twins in near_duplicates(seeds)}
            seconds = time.process_time() - start
            pairs = seconds_per_pair(seeds) * count * (count - 1) / 2
            wrong += len(found ^ repeats)
            rows.append(
                (shape, count, f"{seconds:.2f}", f"{pairs / seconds:.0f}×", len(found ^ repeats))
            )
    print(table(["pool", "seeds", "CPU s", "faster than all pairs (projected)", "wrong"], rows))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
