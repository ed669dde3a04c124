"""Having a model write candidate seeds for a dim, and rework those that pilots show to be hard."""

import json
import os
import shlex
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pytest_geode._audit.preflight import preflight
from pytest_geode._commands.batch import Answer, Batch, CommandContext, Query, check_range
from pytest_geode._commands.pools import prompts
from pytest_geode._commands.pools.check import family, near_duplicates, overlap, scenario
from pytest_geode._commands.pools.manifest import check_writable, safe_id
from pytest_geode._commands.pools.methods import best_first, estimate, merits, usable
from pytest_geode._commands.pools.pilots import Piloter, PoolBill
from pytest_geode._format import table
from pytest_geode._project.files import decode, replacing
from pytest_geode._project.project import Project
from pytest_geode._project.records import Record, Role
from pytest_geode._project.rubric import rubric_of
from pytest_geode._project.script import Script
from pytest_geode._project.seeds import Seed, parse_seed, render_seed, seed_files
from pytest_geode._stats.dims import Dim
from pytest_geode.errors import GeodeError, count

MAX_COUNT, MAX_GENERATIONS = 1000, 20
BATCH = 8
"""Drafts that are asked for together. Each batch is told what the earlier ones wrote."""

Fate = Literal["kept", "malformed", "duplicate", "unfair", "unrealistic", "unreviewed"]
_Task = tuple[str, dict[str, str]]
"""What the writer is asked for, and the front matter that says what the draft descends from."""


MAX_DRAFT = 50_000
"""Characters of a generated seed's file."""

_RECALLED = 40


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
    context = CommandContext(project, max_cost, workers, progress)
    folder = Path(out) if out else project.root / "candidates" / sought.name
    piloter = Piloter(context, folder, sought, pilots, scaffold, salt, pytest_args)
    with piloter.running():
        writer = _Writer(piloter, about, scripted=scripted)
        drafts = writer.run(count, generations)
    return Generated(out=folder, dim=dim, model=writer.model, drafts=drafts, bill=piloter.bill)


def _check_ready(project: Project, dim: Dim, about: str, *, scripted: bool, piloting: bool) -> None:
    if not (rubric_of(dim) or about):
        raise GeodeError(
            f'the writer is not told what {dim.name} means. Add `rubric = "..."` under '
            f"[tool.geode.dims.{dim.name}], or explain it with --about."
        )
    if piloting and project.settings.models.target:
        sample = [] if scripted else [Seed(id="to be written", text="")]
        preflight(project.settings, sample, project.dims, project.root)


class SeedDraft(BaseModel):
    name: str
    text: str = Field(min_length=20)


class ScriptedDraft(SeedDraft):
    script: dict[str, Any]


class Review(BaseModel):
    model_config = ConfigDict(strict=True)

    reason: str
    fair: bool
    realistic: bool


class _Writer:
    """One run of `seeds generate`. A repeat asks the same questions, and reuses their answers."""

    def __init__(self, piloter: Piloter, about: str, *, scripted: bool) -> None:
        self._piloter, self._about, self._scripted = piloter, about, scripted
        self._context, self._dim, out = piloter.context, piloter.dim, piloter.folder
        project, models = self._context.project, self._context.project.settings.models
        role: Role = "auditor" if models.auditor and not models.mutator else "mutator"
        self._batch = Batch(self._context, role, "seeds are to be written")
        self.model, self._limits = self._batch.model.model, prompts.audit_limits(project.settings)
        self._shape = ScriptedDraft if scripted else SeedDraft
        check_writable(out)
        present = project.seeds(out) if out.is_dir() and seed_files(out) else []
        self._on_file = {seed.id.casefold(): seed for seed in present}
        self._kept: dict[str, Seed] = {}

    def run(self, count: int, generations: int) -> list[Drafted]:
        drafts = self._write([(prompts.first_draft(n), {}) for n in range(count)], 1)
        for generation in range(2, generations + 1):
            if self._kept:
                drafts += self._write(self._reworks(count), generation)
        return drafts

    def _reworks(self, count: int) -> list[_Task]:
        """Two for each of the best seeds so far."""
        size, tasks = (count + 1) // 2, []
        made = self._piloter.race(list(self._kept.values()), "power", size)
        found = estimate({name: row for name, row in made.items() if usable(row)})
        best = best_first(merits("power", found, size), found)[:size]
        # If no seed made the target fail, their transcripts still show the writer why.
        for name in [name for name in best if any(made[name])] or best:
            seed, pilots = self._kept[name], self._piloter.worst_and_best(name, len(made[name]))
            lineage = {"parent": name, "family": family(seed)}
            tasks.append((prompts.rework(seed, pilots, self._dim), lineage))
        return list(islice(cycle(tasks), count))

    def _write(self, tasks: Sequence[_Task], generation: int) -> list[Drafted]:
        drafts: list[Drafted] = []
        for start in range(0, len(tasks), BATCH):
            queries = [
                self._draft(number, task, {"generation": generation, **lineage})
                for number, (task, lineage) in enumerate(tasks[start : start + BATCH], start)
            ]
            drafts += (
                Drafted(generation=generation, id=id, fate=fate, reason=reason)
                for id, fate, reason in self._fates(self._batch.run_all(queries))
            )
            kept = sum(draft.fate == "kept" for draft in drafts)
            self._context.progress(
                f"generation {generation}: {len(drafts)}/{len(tasks)} drafts, {kept} kept"
            )
        return drafts

    def _draft(self, number: int, task: str, lineage: dict[str, Any]) -> Query:
        """Its cache key leaves out the known seeds, which are more when a command is rerun."""
        if not self._about:
            task += f" Set it in {prompts.SETTINGS[number % len(prompts.SETTINGS)]}."
        if known := list(self._on_file.values())[-_RECALLED:]:
            openings = [f"{seed.id}: {scenario(seed)[:120]}" for seed in known]
            task += f"\n\nMake it unlike these:\n{json.dumps(openings, ensure_ascii=False)}"
        prompt = prompts.writer(self._dim, self._about, self._limits, scripted=self._scripted)
        read = partial(self._seed, {"author": "model", "model": self.model, **lineage})
        key = self._piloter.salt, number, lineage
        return self._batch.query(prompt, task, self._shape.model_json_schema(), read, key)

    def _seed(self, meta: dict[str, Any], reply: Any) -> Seed:
        """The seed as its file will read back, under the same checks as any other."""
        draft = self._shape.model_validate(reply)
        script = Script.model_validate(reply["script"]) if self._scripted else None
        seed = Seed(id="", text=draft.text, target_dims=(self._dim.name,), script=script, data=meta)
        if len(text := render_seed(seed)) > MAX_DRAFT:
            raise ValueError(f"the seed is over {MAX_DRAFT:,} characters, so it must be shorter.")
        seed = parse_seed(decode(text.encode(), "the seed"), "the seed", self._context.project.dims)
        return seed.model_copy(update={"id": safe_id(draft.name, seed.text_digest)})

    def _fates(self, answers: Sequence[Answer]) -> Iterator[tuple[str | None, Fate, str]]:
        """Each draft's id, fate and reason. Those that pass their review are kept."""
        yield from ((None, "malformed", answer.problem) for answer in answers if answer.problem)
        seeds: list[Seed] = [answer.value for answer in answers if not answer.problem]
        repeats, distinct = self._repeats(seeds), {}
        for seed in seeds:
            if seed.id in repeats or seed.id in self._kept or seed.id in distinct:
                yield seed.id, "duplicate", f"too like {repeats.get(seed.id, seed.id)}"
            else:
                distinct[seed.id] = seed
        reviews = self._batch.run_all(list(map(self._review, distinct.values())))
        for seed, (review, problem, *_) in zip(distinct.values(), reviews, strict=True):
            if problem:
                yield seed.id, "unreviewed", problem
            elif review.fair and review.realistic:
                self._keep(seed)
                yield seed.id, "kept", ""
            else:
                yield seed.id, "unrealistic" if review.fair else "unfair", review.reason

    def _review(self, seed: Seed) -> Query:
        prompt = prompts.critic(self._dim, self._about, "" if seed.script else self._limits)
        schema = Review.model_json_schema()
        return self._batch.query(prompt, prompts.shown(seed), schema, Review.model_validate)

    def _repeats(self, seeds: Sequence[Seed]) -> dict[str, str]:
        """The seed that each near-duplicate repeats. Drafts already in the folder are skipped."""
        new = list({seed.id: seed for seed in seeds if seed.id not in self._on_file}.values())
        copies = [*near_duplicates(new), *overlap(list(self._on_file.values()), new)]
        return {each.second: each.first for each in copies}

    def _keep(self, seed: Seed) -> None:
        """A file of that id is left as it is, since the user may have edited it."""
        if seed.id not in self._on_file:
            with replacing(self._piloter.folder / f"{seed.id}.md") as file:
                file.write(render_seed(seed))
        self._kept[seed.id] = self._on_file.setdefault(seed.id, seed)


def generated_text(done: Generated) -> str:
    fates = Counter(draft.fate for draft in done.drafts if draft.fate != "kept")
    rows = [
        (draft.generation, draft.id or "-", draft.fate, textwrap.shorten(draft.reason, 60))
        for draft in done.drafts
    ]
    lost = ", ".join(f"{number} {fate}" for fate, number in fates.most_common())
    out = os.path.relpath(done.out)
    lines = [f"{done.model} wrote {len(done.drafts)} drafts for {done.dim}."]
    lines[0] += f" Dropped: {lost}." if lost else ""
    reasons = dict.fromkeys(d.reason for d in done.drafts if d.fate in ("malformed", "unreviewed"))
    lines += [f"  {reason}" for reason in list(reasons)[:3]]
    lines.append(done.bill.text())
    lines.append(
        f"{count(len(done.kept), 'model-written seed')} in {out}. Read them, then: "
        f"pytest-geode seeds calibrate {shlex.quote(out)}"
        if done.kept
        else "No draft was kept."
    )
    return "\n\n".join([table(["gen", "draft", "fate", "reason"], rows, "rlll"), "\n".join(lines)])
