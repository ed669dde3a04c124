"""A baseline: one scaffold's replicates in a small file, to stand in for a champion later."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AwareDatetime, Field, FiniteFloat, Strict, ValidationError, model_validator

from pytest_geode._project.files import MEGABYTE, read_text, replacing
from pytest_geode._project.records import AuditResult, Record, StoredRecord, parse_record
from pytest_geode._project.seeds import same_seed
from pytest_geode._stats.dims import Dims, Scores
from pytest_geode._stats.pool_means import PoolMean, pool_means
from pytest_geode.errors import GeodeError, invalid, some

VERSION = 1
MAX_BYTES = 50 * MEGABYTE
LEAST_REPLICATES = 2
ONE_REPLICATE = (
    "a baseline needs at least 2 scored replicates of every seed, because one run may be a lucky "
    "one and shows nothing of its own noise"
)


class SeedReplicates(Record):
    """A seed's scores by dim, one per replicate, with None where a replicate has none.

    `unscored` gives the reason for each replicate, counted from 1, that has no score at all.
    """

    digest: str
    scores: dict[str, list[Annotated[FiniteFloat, Strict()] | None]]
    unscored: dict[int, str] = {}

    @classmethod
    def of(cls, digest: str, results: Sequence[AuditResult]) -> Self:
        scored = [result.scores or {} for result in results]
        names = sorted({name for scores in scored for name in scores})
        return cls(
            digest=digest,
            scores={name: [scores.get(name) for scores in scored] for name in names},
            # The kind alone: a message can quote a reply or a path, and this file is committed.
            unscored={k: r.failure.kind for k, r in enumerate(results, 1) if r.failure},
        )

    def replicate(self, index: int) -> Scores | None:
        found = ((name, column[index]) for name, column in self.scores.items())
        return {name: score for name, score in found if score is not None} or None


class Baseline(StoredRecord):
    """`means` and `fitness` are for people to read. A gate uses the replicates alone."""

    version: int = VERSION
    created: AwareDatetime
    scaffold: str
    replicates: int
    fitness: float
    means: dict[str, float]
    target: dict[str, Any]
    scoring_config: dict[str, str]
    seeds: dict[str, SeedReplicates] = Field(min_length=1)

    @model_validator(mode="after")
    def _enough_replicates(self) -> Self:
        for name, seed in self.seeds.items():
            if any(len(column) != self.replicates for column in seed.scores.values()):
                raise ValueError(f"seed {name} does not list {self.replicates} scores for each dim")
            count = self.replicates if seed.scores else 0
            scored = sum(seed.replicate(index) is not None for index in range(count))
            if scored < LEAST_REPLICATES:
                raise ValueError(f"{ONE_REPLICATE}; seed {name} has {scored}")
        return self

    @property
    def audits(self) -> list[tuple[str, Scores | None]]:
        """Every audit, unscored ones too, one replicate of the pool after another."""
        return [
            (name, seed.replicate(index))
            for index in range(self.replicates)
            for name, seed in self.seeds.items()
        ]

    @property
    def runs(self) -> list[int]:
        """The replicate, counted from 1, of each of `audits`."""
        return [index + 1 for index in range(self.replicates) for _ in self.seeds]

    def for_eval(self, eval: str) -> Self:
        """One eval's part. A baseline of several names each seed as `EVAL[SEED]`."""
        prefix = f"{eval}["
        own = {n[len(prefix) : -1]: each for n, each in self.seeds.items() if n.startswith(prefix)}
        return self.model_copy(update={"seeds": own}) if own else self

    def check(
        self, seeds: Mapping[str, str], target: Mapping[str, Any], scoring_config: Mapping[str, str]
    ) -> None:
        """Refuse to stand in for a champion that would be measured differently.

        `seeds` maps the selected ids to their digests, and may be a subset of this file's.
        """
        found = [
            *self._seed_differences(seeds),
            *_target_differences(self.target, _publishable(target)),
            *differences(self.scoring_config, scoring_config),
        ]
        if found:
            lines = "".join(f"\n  {line}" for line in found)
            raise GeodeError(
                f"the baseline of {self.created:%Y-%m-%d} was measured differently from this run "
                f"(baseline first):{lines}\nRestore what changed, or measure a new one with "
                "`pytest-geode baseline`."
            )

    def _seed_differences(self, seeds: Mapping[str, str]) -> list[str]:
        new = [name for name in seeds if name not in self.seeds]
        edited = [
            n for n, s in self.seeds.items() if not same_seed(seeds.get(n, s.digest), s.digest)
        ]
        groups = {"seeds that it lacks": new, "seeds edited since": edited}
        return [f"{label}: {some(names)}" for label, names in groups.items() if names]


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A line for each named part that is not the same on both sides."""
    return [
        f"{prefix}{part}: {old.get(part, 'not set')} against {new.get(part, 'not set')}"
        for part in sorted({*old, *new})
        if old.get(part) != new.get(part)
    ]


def _target_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A user's own agent may change freely, since that change is what the gate is to judge."""
    if all(target.get("api") in (None, "callable", "command", "plugin") for target in (old, new)):
        return []
    return differences(old, new, "target ")


def _publishable(target: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as JSON, less the parts of a URL where a key can hide."""
    public: dict[str, Any] = json.loads(json.dumps(dict(target)))
    if public.get("base_url"):
        url = urlsplit(public["base_url"])
        public["base_url"] = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()
    return public


def make_baseline(
    seeds: Mapping[str, tuple[str, Sequence[AuditResult]]],
    *,
    scaffold: str,
    target: Mapping[str, Any],
    scoring_config: Mapping[str, str],
    dims: Dims,
    created: float,
) -> Baseline:
    """`seeds` maps each id to its digest and its K results. `created` is in Unix seconds."""
    numbered = [(name, k, r) for name, (_, rs) in seeds.items() for k, r in enumerate(rs, 1)]
    means = pool_means([(name, r.scores) for name, _, r in numbered], [k for _, k, _ in numbered])
    try:
        return Baseline(
            created=datetime.fromtimestamp(int(created), UTC),
            scaffold=scaffold,
            replicates=max((k for _, k, _ in numbered), default=0),
            fitness=round(plain_fitness(means, dims), 4),
            means={name: round(means[name].mean, 4) for name in sorted(means)},
            target=_publishable(target),
            scoring_config=dict(sorted(scoring_config.items())),
            seeds={name: SeedReplicates.of(*seeds[name]) for name in sorted(seeds)},
        )
    except ValidationError as error:
        raise invalid("no baseline was written", error) from None


def save_baseline(baseline: Baseline, path: Path) -> None:
    """Write it whole or not at all, with each dim's replicates on one line."""
    text = baseline.model_dump_json(indent=2)
    text = re.sub(r'\[\n[^\[\]{}"]*\]', lambda scores: _one_line(scores[0]), text)
    with replacing(path) as out:
        out.write(text + "\n")


def _one_line(scores: str) -> str:
    return re.sub(r"\.0(?=[,\]])", "", json.dumps(json.loads(scores)))


def load_baseline(path: Path) -> Baseline:
    remedy = "Restore it, or measure one with `pytest-geode baseline`."
    return parse_record(read_text(path, MAX_BYTES), path, Baseline, "a baseline", remedy)


def plain_fitness(means: Mapping[str, PoolMean], dims: Dims) -> float:
    """Σ weight × (1 − mean/10) + 0.10 / (1 + mean standard error), over the measured guarded dims.

    Each dim is first put on the 1–10 scale with 1 as its best score. No verdict rests on this.
    """
    quality, errors = 0.0, []
    for name, pool in means.items():
        if (dim := dims.get(name)) and dim.guarded:
            weight = 0.10 if dim.tier == "critical" else 0.04
            quality += weight * (9 - dim.headroom(pool.mean) / dim.point) / 10
            errors += [] if pool.sd is None else [pool.sd / pool.replicates**0.5 / dim.point]
    return quality + (0.10 / (1 + sum(errors) / len(errors)) if errors else 0.0)
