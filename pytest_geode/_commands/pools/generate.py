"""Having a model write candidate seeds for a dim, and rework those that pilots show to be hard."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from pytest_geode._audit.preflight import preflight
from pytest_geode._commands.pools.check import load_pool
from pytest_geode._commands.pools.context import PoolBill, PoolContext, PoolSpending, check_range
from pytest_geode._commands.pools.drafts import Commission, Review
from pytest_geode._commands.pools.manifest import check_writable
from pytest_geode._commands.pools.methods import best_first, estimate, merits, usable
from pytest_geode._commands.pools.pilots import Piloter
from pytest_geode._commands.pools.prompts import audit_limits
from pytest_geode._commands.pools.questions import Asker, NoAnswer, Question
from pytest_geode._commands.pools.similarity import near_duplicates, overlap
from pytest_geode._project.files import replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, Role
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.seeds import Seed, render_seed, seed_files
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError

MAX_COUNT, MAX_GENERATIONS = 1000, 20
BATCH = 8
"""Drafts that are asked for together. Each batch is told what the earlier ones wrote."""

Fate = Literal["kept", "malformed", "duplicate", "unfair", "unrealistic", "unreviewed"]
_Asking = Callable[[Sequence[Seed]], Question[Seed]]


class Drafted(Record):
    """What became of one draft. A malformed one has no id."""

    generation: int
    id: str | None
    fate: Fate
    reason: str = ""


class Generated(Record):
    out: Path
    dim: str
    model: str
    drafts: list[Drafted]
    bill: PoolBill

    @property
    def kept(self) -> list[str]:
        return [draft.id for draft in self.drafts if draft.id and draft.fate == "kept"]


def generate_seeds(
    dim: str,
    out: str | os.PathLike[str] | None = None,
    *,
    count: int = 24,
    scripted: bool = False,
    about: str = "",
    generations: int = 1,
    pilots: int = 2,
    scaffold: str | None = None,
    salt: str = "",
    max_cost: float | None = None,
    workers: int = 1,
    pytest_args: Sequence[str] = (),
    progress: Callable[[str], None] = lambda line: None,
    project: Project | None = None,
) -> Generated:
    """Ask for `count` drafts in each generation, and add the sound ones to `out`.

    `out` is by default candidates/DIM. `about` describes the agent to the writer. Each generation
    after the first pilots the seeds so far, `pilots` times on average, and reworks the best.
    `max_cost`, in US dollars, covers model calls and pilots together.
    """
    check_range("--count", count, 1, MAX_COUNT)
    check_range("--generations", generations, 1, MAX_GENERATIONS)
    project = project or Project.find()
    sought = project.dims.require(dim)
    _check_ready(project, sought, about, scripted=scripted, piloting=generations > 1)
    spending = PoolSpending(project.settings, max_cost)
    context = PoolContext(project, spending, pilots, scaffold, salt, workers, pytest_args, progress)
    models = project.settings.models
    role: Role = "auditor" if models.auditor and not models.mutator else "mutator"
    writer = Asker(context, role, "seeds are to be written")
    limits = audit_limits(project.settings)
    commission = Commission(sought, project.dims, scripted, about, writer.model.model, salt, limits)
    folder = Path(out) if out else project.root / "candidates" / sought.name
    with context.locked(sought):
        drafts = _Generation(context, writer, commission, folder).run(count, generations)
    return Generated(out=folder, dim=dim, model=commission.model, drafts=drafts, bill=spending.bill)


def _check_ready(project: Project, dim: Dim, about: str, *, scripted: bool, piloting: bool) -> None:
    if not (rubric_of(dim) or about):
        raise GeodeError(
            f'the writer is not told what {dim.name} means. Add `rubric = "..."` under '
            f"[tool.geode.dims.{dim.name}], or explain it with --about."
        )
    if piloting and project.settings.models.target:
        sample = [] if scripted else [Seed(id="to be written", text="")]
        preflight(project.settings, sample, project.dims, project.root)


class _Generation:
    """Run again, it asks the same questions, so the stored answers serve at no cost."""

    def __init__(
        self, context: PoolContext, writer: Asker, commission: Commission, out: Path
    ) -> None:
        check_writable(out)
        self._context, self._writer, self._commission, self._out = context, writer, commission, out
        present = load_pool(out, context.project) if out.is_dir() and seed_files(out) else []
        self._on_file = {seed.id.casefold(): seed for seed in present}
        self._kept: dict[str, Seed] = {}
        self._piloter = Piloter(context, out, commission.dim)

    def run(self, count: int, generations: int) -> list[Drafted]:
        drafts = self._write([partial(self._commission.draft, n) for n in range(count)], 1)
        for generation in range(2, generations + 1):
            if self._kept:
                drafts += self._write(self._reworks(count, generation), generation)
        return drafts

    def _reworks(self, count: int, generation: int) -> list[_Asking]:
        """Two for each of the best seeds so far."""
        size = (count + 1) // 2
        made = self._piloter.race(list(self._kept.values()), "power", size)
        found = estimate({name: row for name, row in made.items() if usable(row)})
        best = best_first(merits("power", found, size), found)[:size]
        # If no seed made the target fail, their transcripts still show the writer why.
        best = [name for name in best if any(made[name])] or best
        parents = [
            (self._kept[name], self._piloter.telling(name, len(made[name]))) for name in best
        ]
        return [
            partial(self._commission.rework, n, generation, *parents[n % len(parents)])
            for n in range(count)
        ]

    def _write(self, askings: Sequence[_Asking], generation: int) -> list[Drafted]:
        drafts: list[Drafted] = []
        for start in range(0, len(askings), BATCH):
            known = list(self._on_file.values())
            questions = [asking(known) for asking in askings[start : start + BATCH]]
            drafts += self._sift(self._writer.answers(questions), generation)
            kept = sum(draft.fate == "kept" for draft in drafts)
            self._context.progress(
                f"generation {generation}: {len(drafts)}/{len(askings)} drafts, {kept} kept"
            )
        return drafts

    def _sift(self, answers: Sequence[Seed | NoAnswer], generation: int) -> list[Drafted]:
        drafted = partial(Drafted, generation=generation)
        drafts = [
            drafted(id=None, fate="malformed", reason=answer.reason)
            for answer in answers
            if isinstance(answer, NoAnswer)
        ]
        seeds = [answer for answer in answers if isinstance(answer, Seed)]
        repeats, distinct = self._repeats(seeds), {}
        for seed in seeds:
            if seed.id in repeats or seed.id in self._kept or seed.id in distinct:
                like = repeats.get(seed.id, seed.id)
                drafts.append(drafted(id=seed.id, fate="duplicate", reason=f"too like {like}"))
            else:
                distinct[seed.id] = seed
        reviews = self._writer.answers(list(map(self._commission.review, distinct.values())))
        for seed, review in zip(distinct.values(), reviews, strict=True):
            if (fate := _fate(review)) == "kept":
                self._keep(seed)
            reason = "" if fate == "kept" else review.reason
            drafts.append(drafted(id=seed.id, fate=fate, reason=reason))
        return drafts

    def _repeats(self, seeds: Sequence[Seed]) -> dict[str, str]:
        """A draft that an earlier run wrote to the folder is no repeat of itself."""
        new = list({seed.id: seed for seed in seeds if seed.id not in self._on_file}.values())
        copies = [*near_duplicates(new), *overlap(list(self._on_file.values()), new)]
        return {each.second: each.first for each in copies}

    def _keep(self, seed: Seed) -> None:
        """A file of that id is left as it is, since the user may have edited it."""
        if seed.id not in self._on_file:
            with replacing(self._out / f"{seed.id}.md") as file:
                file.write(render_seed(seed))
        self._kept[seed.id] = self._on_file.setdefault(seed.id, seed)


def _fate(review: Review | NoAnswer) -> Fate:
    if isinstance(review, NoAnswer):
        return "unreviewed"
    if not review.fair:
        return "unfair"
    return "kept" if review.realistic else "unrealistic"
