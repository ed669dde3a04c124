"""A change, definition by definition and file by file, and which code leads to each piece of it."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import takewhile

from pytest_geode._project import git
from pytest_geode._project.records import digest
from pytest_geode._project.tree import WorkingTree
from pytest_geode._run.definitions import Definitions, Module, Name
from pytest_geode._run.eval_flow import Part, Site
from pytest_geode._run.eval_source import changed_phrases, digest_without_gates
from pytest_geode._run.inputs import ASKED, CALLER, Seen, SeenInputs
from pytest_geode._run.versions import Code, Versions

_READER = "reader"
_MOST_FILES, _MOST_PHRASES = 200, 10


class Edits:
    """An edit is a changed definition, or a changed file of another kind under the empty name.

    `seen` is what the candidate's audits have used so far.
    """

    def __init__(
        self, tree: WorkingTree, versions: Versions, old: Code, new: Code, seen: SeenInputs
    ) -> None:
        self._tree, self._versions, self._seen = tree, versions, seen
        self._old, self._new = old, new
        differing = versions.differing(old, new) if old.commit else []
        self.files = {name for name in differing if not self._only_sets_this_plugin(name)}

    @cached_property
    def definitions(self) -> Definitions:
        """The candidate's."""
        return self._versions.definitions(self._new)

    def met(self) -> set[Name]:
        """Those in the files that audits have read, or that a program may have."""
        has = self._seen.has
        return {each for each in self._all if has(f"file:{each.file}") or has("started:")}

    def behind(self, parts: Collection[Part]) -> set[Name]:
        """Those to these parts and to all that they use, and to the files that they read."""
        used = {*parts, *self.definitions.reach(each for each in parts if isinstance(each, Name))}
        reads = (each.partition(" ") for each in self._seen.named(_READER))
        changed = [(line, file) for line, _, file in reads if file in self.files]
        lines = {line for part in used for line in self._line_ids(part)} if changed else set()
        return (self._all & used) | {Name(file, "") for line, file in changed if line in lines}

    def callers(self) -> set[Name]:
        """The definitions that were running during an audit's first request to a model."""
        return set().union(*map(self.definitions.entry_point, self._seen.named(CALLER)))

    def is_in_first_requests(self, edit: Name) -> bool:
        """Whether its new text opened the audits of several seeds. One seed's may be its own."""
        seeds = Counter(each.partition(" ")[0] for each in self._seen.named(ASKED))
        return any(seeds[digest(text)] > 1 for text, each in self.phrases.items() if each == edit)

    @cached_property
    def phrases(self) -> dict[str, Name]:
        """The longest pieces of new text that only one edit holds."""
        files = sorted(self.files)[:_MOST_FILES]
        texts = {each: self._texts(each) for each in self._all if each.file in files}
        found = {}
        for edit, (old, new) in texts.items():
            for phrase in sorted(changed_phrases(old, new), key=len)[-_MOST_PHRASES:]:
                if sum(phrase.encode() in text for _, text in texts.values()) == 1:
                    found[phrase] = edit
        elsewhere = git.occurring(self._tree.top, found, but=files) if found else ()
        return {phrase: edit for phrase, edit in found.items() if phrase not in elsewhere}

    @cached_property
    def _all(self) -> set[Name]:
        found = {Name(file, "") for file in self.files - self._old_modules.keys()}
        for file, old in self._old_modules.items():
            found |= {Name(file, name) for name in self.definitions.module(file).differences(old)}
        return found

    @cached_property
    def _old_modules(self) -> dict[str, Module]:
        files = (file for file in self.files if file.endswith(".py"))
        return {file: Module(file, self._content(file, self._old)) for file in files}

    def _texts(self, edit: Name) -> tuple[bytes, bytes]:
        """The file, or the definition's strings, before and after."""
        if not (old := self._old_modules.get(edit.file)):
            return self._content(edit.file, self._old), self._content(edit.file, self._new)
        return _strings(old, edit.name), _strings(self.definitions.module(edit.file), edit.name)

    def _line_ids(self, part: Part) -> list[str]:
        module = self.definitions.module(part.file)
        nodes = [part.call] if isinstance(part, Site) else self.definitions.statements(part)
        return [_line_id(part.file, text) for node in nodes for text in module.lines(node)]

    def _only_sets_this_plugin(self, file: str) -> bool:
        if not file.endswith("pyproject.toml"):
            return False
        old, new = (self._content(file, code) for code in (self._old, self._new))
        return digest_without_gates(file, old) == digest_without_gates(file, new)

    def _content(self, file: str, code: Code) -> bytes:
        return self._versions.content(file, code) or b""


def readers(lines: Iterable[Seen], versions: Versions, code: Code) -> Iterator[Seen]:
    """For each file that was read, the line at which the evals read it or had it read."""
    for seen in (each for each in lines if each.stack):
        frames = [frame.rpartition(":") for frame in seen.stack.split("\n")]
        inner = list(takewhile(lambda frame: not versions.is_shared(frame[0]), frames))
        file, _, number = inner[-1] if inner else frames[0]
        texts = (versions.content(file, code) or b"").splitlines()
        if number.isdigit() and 0 < int(number) <= len(texts):
            yield Seen(_READER, f"{_line_id(file, texts[int(number) - 1])} {seen.name}")


def _line_id(file: str, text: bytes) -> str:
    """By its text, since a stored audit stays in use when an edited gate moves the lines."""
    return digest(file, text.strip().hex())


def _strings(module: Module, name: str) -> bytes:
    nodes = (node for each in module.statements.get(name, ()) for node in ast.walk(each))
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return "\n".join(each for each in values if isinstance(each, str)).encode(errors="replace")
