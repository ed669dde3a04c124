"""Whether the audits met a change, judged by what the arms were seen to read and to call."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_geode._project.config import CallableSettings, ModelSettings
from pytest_geode._project.files import normalized
from pytest_geode._project.records import digest
from pytest_geode._project.scaffold import Scaffold, parse_scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._project.tree import within
from pytest_geode._run.inputs import CACHED, CALLER, CLIENT, SILENT, SeenInputs
from pytest_geode._run.judging import Judging
from pytest_geode._run.servers import OUTSIDE
from pytest_geode._run.untested import IGNORE, SETUP
from pytest_geode._run.versions import Version
from pytest_geode._run.workspace import Workspace
from pytest_geode._stats.verdict import Verdict
from pytest_geode.errors import GeodeError, some


class Reach:
    """Checks that audits exercised the difference between two versions, and judged them alike."""

    def __init__(
        self, workspace: Workspace, tests: Collection[str], old: Version, new: Version
    ) -> None:
        self._old, self._new, self._tree = old, new, workspace.tree
        self._versions = workspace.versions
        self._inputs = workspace.inputs(old.code), workspace.inputs(new.code)
        self._place, self._content = workspace.versions.scaffold, workspace.versions.content
        self._changed = workspace.versions.differing(old.code, new.code)
        self.judging = Judging(workspace, tests, old.code, new.code)
        before, after = (each.snapshot.files if each.snapshot else {} for each in (old, new))
        self._scaffold_files = sorted(
            name
            for name in ({*before, *after} if old.scaffold != new.scaffold else ())
            if name not in before.keys() & after
            or normalized(before[name]) != normalized(after[name])
        )
        start = f"{self._place}/"
        inside = (name.removeprefix(start) for name in self._changed if name.startswith(start))
        self._beside_scaffold = [n for n in inside if n not in before and n not in after]

    def check_requests(self, seeds: Sequence[Seed]) -> None:
        """For a model target, refuse a changed scaffold file that is in no request."""
        if not isinstance(self._new.settings.models.target, ModelSettings):
            return
        sent = set(self._sources)
        offered = {tool.name for seed in seeds if seed.script for tool in seed.script.tools}
        if not any(seed.free_form for seed in seeds):
            tools = (PurePosixPath(name) for name in sent if name.lower().startswith("tools/"))
            sent -= {str(path) for path in tools if path.stem not in offered}
        if unsent := [n for n in (*self._scaffold_files, *self._beside_scaffold) if n not in sent]:
            raise GeodeError(
                f"the scaffold's {some(unsent)} has changed, but reaches no request to the model, "
                "so no audit could test it. A model gets the .md files at the scaffold's top "
                "level, examples/*.yaml, and tools/NAME.md where a selected seed offers that tool. "
                "Move the text there, add such a seed, or move the file out of the scaffold."
            )

    def missed(self) -> str | None:
        """Why the audits so far say nothing of the change, if that is so."""
        return next(self._causes(), None)

    def misjudged(self, seeks_gain: bool, *, before_audits: bool = False) -> str | None:
        """Why an acceptance might come from a change of scorer."""
        if not (doubt := self.judging.doubt(before_audits=before_audits)):
            return None
        same_agent = not self._scaffold_files and self._old.target == self._new.target
        return None if doubt.is_only_change and same_agent and not seeks_gain else doubt.message

    def applied(self, verdict: Verdict, reached: tuple[str, ...] | None) -> Verdict:
        """The verdict, unless it accepts a change that no audit can have met.

        `reached` lists the seeds on which the arms sent different requests, if that is known.
        """
        if verdict.accepted and (cause := self.misjudged(verdict.kind == "improvement")):
            return replace(verdict, outcome="inconclusive", reason=f"Nothing was shown: {cause}")
        if verdict.outcome != "inconclusive" and (doubt := self.judging.doubt()):
            verdict = replace(verdict, reason=f"{verdict.reason} But {doubt.message}")
        if not verdict.accepted:
            return verdict
        cause = self.missed()
        alters_tools = len({digest(each.tools) for each in self._parsed}) > 1
        if not (cause or verdict.seeds_not_run) and alters_tools and reached == ():
            cause = "the changed tool descriptions reached no request. Add a seed with that tool."
        if cause:
            return replace(verdict, outcome="inconclusive", reason=f"Nothing was tested: {cause}")
        if not (self._ran_alike and (self._changed or self._old.code.shared)):
            return verdict
        why = (
            f"No audit read what changed ({self._tree.listed(self._changed)})."
            if self._changed
            else f"Only the evals or seeds changed ({self._tree.listed(self._old.code.shared)}), "
            "and both arms ran today's. Any that is the agent's belongs under `agent`."
        )
        return replace(verdict, reason=f"{verdict.reason} Both arms ran the same agent. {why}")

    def _causes(self) -> Iterator[str]:
        if self._old.model != self._new.model and not self._seen("model:"):
            yield "the test never read `audit.model`, so both arms ran the same model. Pass it on."
        if self._scaffold_files and not self._read_scaffold:
            yield (
                f"the scaffold's {some(self._scaffold_files)} has changed, but the test never read "
                "it, so the audits say nothing of that change. Give the agent "
                "`audit.scaffold.prompt`, or the files at `audit.scaffold.path`."
            )
        if self._seen(f"{CACHED}:"):
            who = "agent" if self._inputs[1].has(f"{CACHED}:") else "champion"
            yield (
                f"the {who} calls the model only the first time that it meets a seed, so later "
                "audits repeat that answer. Turn its cache off for the evals, or clear it in a "
                "fixture. A fixture that calls the model must have function scope."
            )
        if self._old.code.commit:
            yield from self._shared_causes(self._inputs[0], self._unread)
            if files := self.judging.replaced_parameters():
                yield (
                    f"a change in {self._tree.listed(files)} alters or removes cases, and both "
                    "arms ran today's. If that file holds only cases, list it as `shared` under "
                    "[tool.geode]. If it is the agent's, parametrize the test by fixed names, and "
                    "look each value up in its body."
                )
            if modules := self._agent_among_evals():
                yield (
                    f"{self._tree.listed(modules)} changed among the evals, which both arms share, "
                    "and the audits used nothing outside them. If the agent is in there, list it "
                    "as `agent` under [tool.geode]. If not, list it as `shared`."
                )

    def _agent_among_evals(self) -> list[str]:
        """The changed modules that evals import, if there is nowhere else for the agent to be."""
        versions, files = self._versions, self._inputs[1].named("file")
        tracked = (name for name in files if name in self._tree.tracked)
        outside = any(
            not (versions.is_shared(n) or n.endswith((".ini", ".toml", ".cfg"))) for n in tracked
        )
        if outside or self._new.snapshot or self._new.target or self._seen("started:"):
            return []
        changed = (name for name in self._old.code.shared if name.endswith(".py") and name in files)
        return [
            n
            for n in changed
            if n not in versions.test_files and not within(n, versions.listed_as_shared)
        ]

    def _shared_causes(self, champion: SeenInputs, unread: list[str]) -> Iterator[str]:
        """A server or an ignored file is the same in both arms, and may hold the changed code."""
        for server in champion.named(OUTSIDE):
            if champion.has(f"bound:{server.rpartition(':')[2]}"):
                yield (
                    f"the evals start a server at {server}, but another was already running there "
                    "and served both arms. Have the fixture pick a free port."
                )
        servers = [each for each in champion.named(OUTSIDE) if self._may_run_change(each)]
        target = self._new.settings.models.target
        function = target.callable if isinstance(target, CallableSettings) else ""
        if servers and (unused := self.judging.unused(unread, function)):
            yield (
                f"no audit used what changed in {self._tree.listed(unused)}, and both arms call "
                f"{some(servers)}, which neither started. If that server runs this code, start it "
                "from a fixture on a free port, so that each arm has its own. If it runs nothing "
                f"of this repository, add external = {json.dumps(servers[:20])} under "
                f"[tool.geode]. {IGNORE}"
            )
        is_offline = not any(map(self._seen, ("server:", "started:")))
        uses_model = any(each.named(CALLER) for each in self._inputs) or (
            is_offline and champion.named(CLIENT)
        )
        caches = champion.named("ignored") if self._inputs[1].has(f"{SILENT}:") else []
        if uses_model and caches:
            yield (
                f"an audit called no model, and both arms read {self._tree.listed(caches)}, which "
                "git ignores. If that is a cache of replies, turn it off for the evals. If not, "
                "list it under `ignore` in [tool.geode]."
            )
        for product in () if self._new.settings.setup else champion.named("ignored"):
            if sources := [name for name in unread if self._may_come_from(product, name)]:
                yield (
                    f"no audit read {self._tree.listed(sources)}, but both arms read "
                    f"{self._tree.shown(product)}, which git ignores and which may be built from "
                    f"that. {SETUP} If it is not built from any file here, list it under `ignore`."
                )

    def _may_run_change(self, server: str) -> bool:
        names, patterns = (server, server.rpartition(":")[0]), self._new.settings.external
        is_external = any(
            fnmatch(name, each.replace("127.0.0.1", "localhost"))
            for name in names
            for each in patterns
        )
        return self._inputs[1].has(f"{OUTSIDE}:{server}") and not is_external

    def _may_come_from(self, product: str, source: str) -> bool:
        """Whether it was written after the change, or still holds a line that is now gone."""
        if 0 < self._tree.modified(source) <= self._tree.modified(product):
            return True
        old, new = (self._content(source, each.code) or b"" for each in (self._old, self._new))
        removed = {line.strip() for line in old.splitlines()} - set(
            map(bytes.strip, new.splitlines())
        )
        built = self._content(product, self._new.code) or b""
        return any(line in built for line in sorted(removed, key=len)[-20:] if len(line) > 3)

    @property
    def _unread(self) -> list[str]:
        handed = {f"{self._place}/{name}" for name in self._scaffold_files}
        handed |= {self._place} if handed else set()
        return [n for n in self._changed if n not in handed and not self._seen(f"file:{n}")]

    @property
    def _ran_alike(self) -> bool:
        """Whether the arms differ only in files, if any, that no audit was seen to read."""
        read = self._seen("started:") or self._unread != self._changed
        return not (read or self._scaffold_files) and self._old.target == self._new.target

    @property
    def _read_scaffold(self) -> bool:
        files, place, names = self._scaffold_files, self._place, ["scaffold:handed over"]
        if self._old.code.commit or self._new.code.overlay:  # else both hold the candidate's files
            names += ["started:", f"file:{place}", f"folder:{place}"]
            names += (f"file:{place}/{name}" for name in files)
        for snapshot in filter(None, (self._old.snapshot, self._new.snapshot)):
            folder = snapshot.digest + f"/{snapshot.name}" * (not snapshot.is_file)
            names += [f"scaffold:{folder}", *(f"scaffold:{folder}/{name}" for name in files)]
        if self._seen("started:") or not self._sources.isdisjoint(files):
            names.append("scaffold:")  # its prompt was taken, or a program may have got its path
        return any(map(self._seen, names))

    def _seen(self, name: str) -> bool:
        return any(each.has(name) for each in self._inputs)

    @cached_property
    def _sources(self) -> frozenset[str]:
        """The files that either scaffold's prompt, examples and tools are made from."""
        return frozenset(name for each in self._parsed for name in each.sources)

    @cached_property
    def _parsed(self) -> list[Scaffold]:
        snapshots = filter(None, (self._old.snapshot, self._new.snapshot))
        return [parse_scaffold(snapshot, Path(snapshot.name)) for snapshot in snapshots]
