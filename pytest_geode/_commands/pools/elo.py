"""Ratings on the Elo scale, from judgements of pairs."""

from collections.abc import Iterable, Sequence

START, K = 1000.0, 32.0


def pairings(seeds: Sequence[str], opponents: int) -> list[tuple[str, str]]:
    """Each seed meets its nearest neighbours on a ring: at most `opponents`, an even number."""
    count = len(seeds)
    return [
        (seeds[index], seeds[(index + step) % count])
        for step in range(1, min(opponents, count) // 2 + 1)
        for index in range(count // 2 if 2 * step == count else count)
    ]


def ratings(seeds: Iterable[str], results: Iterable[tuple[str, str, float]]) -> dict[str, float]:
    """Play `results` in order. Each is two seeds and the first's share of the win, from 0 to 1."""
    rating = dict.fromkeys(seeds, START)
    for first, second, share in results:
        expected = 1 / (1 + 10 ** ((rating[second] - rating[first]) / 400))
        rating[first] += K * (share - expected)
        rating[second] -= K * (share - expected)
    return rating
