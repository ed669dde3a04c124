"""One comparison of two arms: it says which audits it wants, and is told their scores."""

import math
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice

from pytest_geode._stats import reasons
from pytest_geode._stats.claims import results
from pytest_geode._stats.dims import Audited, Dims, Scores
from pytest_geode._stats.evidence import GUARD_SHARE, Evidence, Finding
from pytest_geode._stats.history import (
    CANDIDATE_SHARE,
    CHAMPION_SHARE,
    LATER_SHARE,
    ChampionHistory,
    Departure,
)
from pytest_geode._stats.planning import fixed_audits
from pytest_geode._stats.schedule import NamedOrder, SeedOrder
from pytest_geode._stats.seed_breaks import (
    BREAK,
    MOST_REPLICATES,
    MUST_PASS_AUDITS,
    SeedCheck,
    SeedFinding,
)
from pytest_geode._stats.settings import GateSettings
from pytest_geode._stats.verdict import AuditKey, Look, Outcome, Verdict
from pytest_geode.errors import GeodeError

CHAMPION = "champion"
Keys = Sequence[AuditKey]
"""The audits that one look needs. The steps of a comparison are generators that yield these."""

_REJECTS = "regressed", "no gain"


class Comparison:
    """The logic behind `Gate.run`, `Gate.compare` and the plugin.

    Pairs enter the test in the order drawn, so the verdict is a function of the scores and of
    `order`, however they are told. A larger budget asks for the same audits and then goes on. With
    `k`, every seed gets exactly that many replicates. `baseline` stands in for the champion's arm.
    `scored` names dims that are known to be scored, so acceptance waits for them.
    `declared` names dims that only a few seeds may score, so every seed runs if they are not met.
    `replicates` is a K for each seed, for audits that exist already.
    With `as_check`, the gate was written for other evals than these arms run. Only the dims that
    both score then count, and a budget too small to accept is not refused.
    """

    def __init__(
        self,
        gate: GateSettings,
        seeds: Iterable[str],
        *,
        dims: Dims,
        eval: str = "",
        champion: str = CHAMPION,
        candidate: str = "candidate",
        order: str | SeedOrder = "",
        history: Audited = (),
        k: int | None = None,
        baseline: Audited = (),
        must_pass: Iterable[str] = (),
        scored: Iterable[str] = (),
        declared: Collection[str] = (),
        replicates: Mapping[str, int] | None = None,
        as_check: bool = False,
    ) -> None:
        k = max(replicates.values()) if replicates else k
        self._existing, self._as_check = replicates, as_check
        self.seeds, self.dims, self.k = distinct(seeds, "seed"), dims, k
        self.eval, self._champion, self.candidate = eval, champion, candidate
        self.verdict: Verdict | None = None
        self.used: list[AuditKey] = []
        """The audits of the completed looks, without a baseline's."""
        self._order = NamedOrder(self.seeds, order) if isinstance(order, str) else order
        self._must_pass = self._among_seeds(must_pass)
        self._declared = dims.guards_among(declared)
        self._seed_dims: dict[str, set[str]] = {}
        scored, size = list(scored), len(self.seeds)
        horizon = sum(replicates.values()) if replicates else k and k * size
        self.budget = 2 * horizon if horizon and replicates else gate.budget(size, dims, k, scored)
        self.evidence = Evidence(gate, dims, size, scored, horizon, awaits_named=not as_check)
        self._told: dict[AuditKey, Scores | None] = {}
        self._baseline = self._load_baseline(baseline)
        if self._baseline and (k or gate.max_audits is None):
            self.budget //= 2
        self._must_pass_audits = 0 if k else MUST_PASS_AUDITS * len(self._must_pass)
        if gate.max_audits is None:
            self.budget += 2 * self._must_pass_audits
        if not (replicates or as_check):
            self._refuse_if_hopeless(gate.least_pairs(dims, scored))
        self._history = self._load_history(history)
        self._read: set[AuditKey] = set()
        self._replicates: Counter[str] = Counter()
        self._position = 0
        self._arms = (candidate,) if self._baseline else (self._champion, candidate)
        self._to_check: list[str] | None = None
        self._checked = 0
        self._trail: list[Look] = []
        self._standing: Verdict | None = None
        self._steps = self._run()
        self._needed: Keys = ()
        self._advance()

    @property
    def gate(self) -> GateSettings:
        """The gate, with its target once that is known."""
        return self.evidence.gate

    @property
    def margin_note(self) -> str:
        return self.gate.margin_note(claim.dim for claim in self.evidence.claims.values())

    def wanted(self) -> list[AuditKey]:
        """The audits that the next look needs and has not been told. Empty once decided."""
        return [key for key in self._needed if key not in self._told]

    def ahead(self) -> Iterator[AuditKey]:
        """The untold audits most likely to be wanted after those, within the budget."""
        if self.verdict is None:
            later = self._later_pairs() if self._to_check is None else self._later_checks()
            fresh = (key for key in later if key not in self._read and key not in self._needed)
            room = self.budget - len(self.used) - len(self._needed)
            yield from (key for key in islice(fresh, max(room, 0)) if key not in self._told)

    def tell(self, key: AuditKey, scores: Scores | None) -> None:
        """Give an audit's scores, or None if it is unscored. The first word on a key stands."""
        if key.eval == self.eval and key.arm in self._arms:
            self.tell_checked(key, None if scores is None else self.dims.check(scores))

    def tell_checked(self, key: AuditKey, scores: Scores | None) -> None:
        """`tell`, for scores that `Dims.check` returned."""
        self._told.setdefault(key, scores)
        self._advance()

    def standing(self, reason: str) -> Verdict:
        """An inconclusive verdict from the looks so far."""
        if self._standing is None:
            self._standing = self._verdict("inconclusive", "", self._more())
        return replace(self._standing, reason=reason)

    def likely_audits(self) -> int:
        """About how many more audits the verdict will take."""
        if self.verdict is not None:
            return 0
        room = self.budget - len(self.used)
        return room if self.k else max(min(self._more(), room), 1)

    def _run(self) -> Iterator[Keys]:
        if self._history and (yield from self._screen(self._history)):
            self._conclude(
                "rejected", reasons.by_history(self.evidence, self._history), self._history.audits
            )
            return
        finding = yield from self._sample()
        if finding == "held":
            yield from self._check_seeds()
        elif finding == "open":
            self._conclude_open()
        else:
            outcome: Outcome = "rejected" if finding in _REJECTS else "inconclusive"
            self._conclude(outcome, reasons.explain(finding, self.evidence))

    def _advance(self) -> None:
        """Take every look that the audits told so far allow."""
        while self.verdict is None and all(key in self._told for key in self._needed):
            for key in self._needed:
                self._read.add(key)
                if key.arm in self._arms:
                    self.used.append(key)
            self._standing = None
            self._needed = [key for key in next(self._steps, ()) if key not in self._read]
            paid = sum(key.arm in self._arms for key in self._needed)
            if len(self.used) + paid > self.budget:
                self._conclude_open()

    def _screen(self, history: ChampionHistory) -> Generator[Keys, None, bool]:
        """Test each arm against the history. True if that leaves no room for a gain."""
        evidence, name = self.evidence, history.dim.name
        tests = {
            self._champion: Departure(history, +1, evidence.target_miss * CHAMPION_SHARE),
            self.candidate: Departure(history, -1, evidence.target_miss * CANDIDATE_SHARE),
        }
        while tests and not any(test.useless for test in tests.values()):
            keys = [key for key in self._pair(self._position) if key.arm in tests]
            if keys[0].seed in history.means:
                yield keys
                for key in keys:
                    tests[key.arm].add(key.seed, (self._told[key] or {}).get(name))
                tests = {arm: test for arm, test in tests.items() if not test.level}
            self._position += 1
        screened, self._position = self._position, 0
        if tests:
            evidence.target_miss *= LATER_SHARE
            if any(test.departed for test in tests.values()):
                evidence.least_pairs = screened
            return False
        for key in self.used:  # for the report
            if (
                key.arm == self._champion
                and (other := key._replace(arm=self.candidate)) in self._read
            ):
                self._take([key, other], only_open=False)
        evidence.claims[name].failed = True
        return True

    def _sample(self) -> Generator[Keys, None, Finding]:
        """Draw pairs until the claims are settled."""
        evidence, size = self.evidence, len(self.seeds)
        skipped = False
        while not self.k or self._position < self.k * size:
            keys = self._pair(self._position)
            if self._existing and keys[0].replicate > self._existing[keys[0].seed]:
                self._position += 1
                continue
            if self._can_skip(keys[0].seed):
                self._position += 1
                skipped = True
                continue
            if self._baseline and keys[0] not in self._told:
                if not all(claim.needs_no_champion for claim in evidence.open):
                    break
                keys = keys[1:]
            yield keys
            # Once seeds are skipped, the pairs no longer stand for the pool on the other dims.
            self._take(keys, only_open=skipped)
            if obstacle := evidence.obstacle():
                return obstacle
            finding = "open" if self.k else evidence.finding()
            if finding != "open" and not (finding == "held" and self._awaited()):
                return finding
        finding = evidence.finding()
        return "unmeasured" if finding == "open" and evidence.unmeasured() is not None else finding

    def _awaited(self) -> list[str]:
        """The declared guards that no audit has scored, and that a seed not yet drawn may score."""
        if self._position >= len(self.seeds):
            return []
        return [name for name in self._declared if name not in self.evidence.claims]

    def _take(self, keys: Keys, *, only_open: bool) -> None:
        seed, audits = keys[0].seed, [self._told[key] for key in keys]
        if self._as_check and (old := audits[0]) and (new := audits[-1]):
            audits = [{name: each[name] for name in old.keys() & new} for each in (old, new)]
        if len(keys) == 1:
            self.evidence.add_unmatched(audits[0])
        else:
            self.evidence.add(seed, audits[0], audits[1], only_open=only_open)
        if audits[0] and audits[-1]:
            self._seed_dims.setdefault(seed, set()).update(audits[0], audits[-1])
        self._replicates[seed] += 1
        self._position += 1
        if len(self.used) >= 1.04 * (self._trail[-1].audits if self._trail else 0):
            self._trail.append(Look(len(self.used), self.evidence.progress()))

    def _can_skip(self, seed: str) -> bool:
        """Whether the seed is known to score none of the dims that are still open."""
        known, waiting = self._seed_dims.get(seed), self.evidence.open
        if self.k or known is None or not waiting or self._position < len(self.seeds):
            return False
        return not any(claim.dim.name in known or not claim.old for claim in waiting)

    def _check_seeds(self) -> Iterator[Keys]:
        """With the means settled, look at each seed that can veto. These audits enter no mean."""
        self._to_check = self._watched_seeds()
        self._checks = self._seed_checks(len(self._to_check))
        found = []
        for index, seed in enumerate(self._to_check):
            self._checked = index
            if finding := (yield from self._check_seed(seed)):
                found.append(finding)
                if not self.k:
                    break
        broken = [finding for finding in found if finding.state == "broken"]
        if broken:
            self._conclude("rejected", reasons.about_seeds(broken), broken=broken)
        elif found:
            self._conclude("inconclusive", reasons.about_seeds(found))
        else:
            self._conclude("accepted", reasons.explain("held", self.evidence))

    def _check_seed(self, seed: str) -> Generator[Keys, None, SeedFinding | None]:
        check = self._checks[seed in self._must_pass]
        least = MUST_PASS_AUDITS if seed in self._must_pass and not self.k else 1
        replicates = max(self._replicates[seed], least)
        while True:
            new = self._keys(seed, self.candidate, replicates)
            old = self._keys(seed, self._champion, self._baseline.get(seed, replicates))
            yield new
            if check.is_clean([self._told[key] for key in new]):
                return None
            yield old
            finding = check.finding(seed, *([self._told[key] for key in arm] for arm in (old, new)))
            if finding is None or finding.state != "suspect":
                return finding
            if self.k or replicates >= MOST_REPLICATES:
                # There are no more audits, so only a whole break holds up acceptance.
                gap = abs(finding.candidate - finding.champion)
                whole = not finding.dim or gap >= BREAK * self.dims[finding.dim].point
                return finding if whole else None
            replicates += max(1, replicates // 3)

    def _critical_dims(self) -> set[str]:
        guards = (claim.dim for claim in self.evidence.claims.values() if claim.role == "guard")
        return {dim.name for dim in guards if dim.tier == "critical" and dim.bounded}

    def _watched_seeds(self) -> list[str]:
        critical, known = self._critical_dims(), self._seed_dims
        others = (s for s in self.seeds if critical and critical & known.get(s, critical))
        return list(dict.fromkeys([*self._must_pass, *others]))

    def _seed_checks(self, watched: int) -> dict[bool, SeedCheck]:
        """By whether the seed must pass. Such a seed is watched on every deciding dim."""
        level = self.evidence.other_miss * (1 - GUARD_SHARE) / max(watched, 1)
        claims = [c for c in self.evidence.claims.values() if c.role != "recorded"]
        every = [(c.dim, c.width.units) for c in claims if c.dim.bounded]
        critical = [each for each in every if each[0].name in self._critical_dims()]
        return {
            True: SeedCheck(every, level, must_pass=True),
            False: SeedCheck(critical, level, must_pass=False),
        }

    def _pair(self, position: int) -> list[AuditKey]:
        seed, replicate = self._order.at(position), position // len(self.seeds) + 1
        return [
            AuditKey(self.eval, seed, self._champion, replicate),
            AuditKey(self.eval, seed, self.candidate, replicate),
        ]

    def _keys(self, seed: str, arm: str, replicates: int) -> list[AuditKey]:
        return [AuditKey(self.eval, seed, arm, number + 1) for number in range(replicates)]

    def _later_pairs(self) -> Iterator[AuditKey]:
        for position in islice(count(self._position), self.budget * len(self.seeds)):
            keys = self._pair(position)
            if self.k and keys[0].replicate > self.k:
                return
            if not self._can_skip(keys[0].seed):
                yield from keys[-len(self._arms) :]

    def _later_checks(self) -> Iterator[AuditKey]:
        seeds = self._to_check or []
        for index in range(self._checked + 1, len(seeds)):
            for keys in self._check_seed(seeds[index]):
                if untold := [key for key in keys if key not in self._told]:
                    yield from untold
                    break

    def _more(self) -> int:
        """About how many more audits would settle it, whatever the budget."""
        if self._to_check is not None:
            must_pass = max(self._must_pass_audits - MUST_PASS_AUDITS * self._checked, 0)
            return max(len(self._to_check) - self._checked, must_pass) + 2
        pairs = self.evidence.likely_pairs()
        unseen = len(self.seeds) - len(self._replicates)
        if self.used and not self.evidence.open and self._awaited():
            pairs = unseen
        critical = unseen - pairs if self._critical_dims() else 0
        drawn = (self._position + pairs) * len(self._must_pass) / len(self.seeds)
        checks = max(critical, self._must_pass_audits - drawn, 0)
        return math.ceil(max(pairs, 1) * len(self._arms) + checks)

    def _conclude_open(self) -> None:
        more = self._more()
        text = reasons.explain("open", self.evidence)
        if self._to_check is not None:
            text = reasons.seeds_unchecked(self._to_check[self._checked :])
        elif not self.evidence.open and self._awaited():
            text = (
                f"No audit has scored {reasons.listed(self._awaited())}, and some seeds never ran."
            )
        if self._baseline and self._pair(self._position)[0] not in self._told:
            k = math.ceil((self._position + more) / len(self.seeds))
            remedy = f"measure the baseline with a K of {k} or more"
        elif self._existing:
            remedy = "add runs of both"
        elif self.k:
            remedy = f"raise K to {math.ceil(self.k * (1 + more / max(len(self.used), 1)))}"
        else:
            remedy = f"raise max_audits to {self.budget + 2 * more} and run again"
        text += f" About {more} more audits would settle it: {remedy}."
        self.verdict, self._needed = self._verdict("inconclusive", text, more), ()

    def _conclude(
        self,
        outcome: Outcome,
        reason: str,
        history_audits: int = 0,
        broken: Iterable[SeedFinding] = (),
    ) -> None:
        self.verdict = replace(
            self._verdict(outcome, reason, None),
            history_audits=history_audits,
            broken_seeds=tuple(finding.seed for finding in broken),
        )

    def _verdict(self, outcome: Outcome, reason: str, more: int | None) -> Verdict:
        gate, claims = self.gate, self.evidence.measured()
        counts = Counter(
            (key.arm == self._champion, self._told[key] is not None) for key in self._read
        )
        rounds = Counter(key.seed for key in self._read if key.arm != self._champion)
        main = reasons.main_claim(claims)
        harms = sorted(main.seed_harms().items(), key=lambda item: -abs(item[1])) if main else []
        end = {"accepted": 1.0, "rejected": -1.0}.get(outcome, self.evidence.progress())
        trail = [look for look in self._trail if look.audits < len(self.used)]
        target = self.evidence.claims.get(gate.target or "")
        return Verdict(
            outcome=outcome,
            reason=f"{reason} {self.margin_note}".strip(),
            kind=gate.kind,
            target=gate.target,
            effect=target.width.of(target.means[0] if target.old else 0) if target else None,
            confidence=1 - 2 * gate.alpha,
            dims=results(claims, gate.alpha),
            not_measured=self.evidence.not_measured(),
            trail=(*trail, Look(len(self.used), end)) if self.used else (),
            rounds=max(self._replicates.values(), default=0),
            champion_audits=counts[True, True] + counts[True, False],
            champion_scored=counts[True, True],
            candidate_audits=counts[False, True] + counts[False, False],
            candidate_scored=counts[False, True],
            budget=self.budget,
            fixed_k_audits=self._fixed_k_audits(),
            more_audits=more,
            candidate=self.candidate,
            seeds_dim=main.dim.name if main else None,
            worse_seeds=tuple(seed for seed, harm in harms if harm > 1 - 1e-9),
            better_seeds=tuple(seed for seed, harm in harms if harm < 1e-9 - 1),
            seeds_not_run=len(self.seeds) - len(rounds),
        )

    def _fixed_k_audits(self) -> int | None:
        """The size of a fixed-K t test of the hardest claim, in whole passes."""
        claims = [c for c in self.evidence.measured() if c.role != "recorded" and len(c.old) > 1]
        if not claims:
            return None
        sd = max(claim.lead()[1] * math.sqrt(len(claim.old) / 2) for claim in claims)
        least = 2 * self.gate.least_pairs(self.dims, [claim.dim.name for claim in claims])
        audits = max(fixed_audits(sd, 1, self.gate.alpha, self.gate.power), least)
        return 2 * len(self.seeds) * math.ceil(audits / (2 * len(self.seeds)))

    def _among_seeds(self, must_pass: Iterable[str]) -> dict[str, None]:
        if isinstance(must_pass, str):
            raise GeodeError(f"must_pass must be a list of ids, such as [{must_pass!r}].")
        chosen = dict.fromkeys(sorted(must_pass))
        if unknown := sorted(chosen.keys() - self.seeds):
            raise GeodeError(f"must_pass names {reasons.listed(unknown)}, not among the seeds.")
        return chosen

    def _load_baseline(self, baseline: Audited) -> dict[str, int]:
        """Take the baseline's audits as the champion's replicates, and count them by seed."""
        counts, pool, have = Counter[str](), set(self.seeds), set()
        if not (baseline := list(baseline)):
            return counts
        if self.gate.kind != "no-regression":
            raise GeodeError(
                "an improvement gate cannot run against a baseline, since drift could then pass "
                "for a gain. Give it a champion to audit, or use a no-regression gate."
            )
        for seed, scores in baseline:
            if seed in pool:
                counts[seed] += 1
                key = AuditKey(self.eval, seed, self._champion, counts[seed])
                self._told[key] = None if scores is None else self.dims.check(scores)
                have |= {seed} if scores else set()
        if lacking := sorted(pool - have):
            raise GeodeError(
                f"the baseline has no scored audit of {reasons.listed(lacking)}. Measure it again "
                "with these seeds, or select only the seeds that it has."
            )
        return counts

    def _load_history(self, audits: Audited) -> ChampionHistory | None:
        if self.k or self.gate.target is None:
            return None
        dim = self.dims[self.gate.target]
        return ChampionHistory.of(
            audits, self.seeds, dim, self.gate.effect_on(dim).units, self.dims
        )

    def _refuse_if_hopeless(self, pairs: int) -> None:
        arms = 1 if self._baseline else 2
        if self.budget >= pairs * arms:
            return
        pairs = math.ceil(1.1 * pairs) + 1  # the first bets are cautious
        least = pairs * arms + max(len(self.seeds) - pairs, 0) + self._must_pass_audits
        given, remedy = f"max_audits={self.budget}", f"max_audits={least}"
        if self.k:
            given, remedy = f"K={self.k}", f"K={math.ceil(pairs / len(self.seeds))}"
        raise GeodeError(
            f"{given} could never accept: at this margin and alpha even a flawless candidate takes "
            f"about {pairs * arms:,} audits. Give at least {remedy}. {self.margin_note}".strip()
        )


def distinct(names: Iterable[str], noun: str) -> list[str]:
    """The names, sorted so that their given order cannot matter."""
    if isinstance(names, str):
        raise GeodeError(f"{noun}s must be a list of ids, such as [{names!r}], not one string.")
    counts = Counter(iter(names))
    if twice := [repr(name) for name, times in counts.items() if times > 1]:
        raise GeodeError(f"duplicate {noun} ids: {reasons.listed(twice)}. Give each its own id.")
    return sorted(counts)
