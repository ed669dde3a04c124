"""Editing a scaffold's prompt sections, whichever of its three forms it has."""

import json
import re
from pathlib import Path, PurePosixPath

from pytest_geode._project.diffs import POSITION
from pytest_geode._project.scaffold import TEXT_SUFFIXES, natural, parse_scaffold
from pytest_geode._project.snapshot import Snapshot

_BEFORE_HEADING = re.compile(r"\n\n(?=#{1,6} )")


def sections_of(snapshot: Snapshot) -> dict[str, str]:
    """The sections in order. Those of a single text file begin at its headings."""
    sections = parse_scaffold(snapshot, Path(snapshot.name)).sections
    if not snapshot.is_file or _is_json(snapshot):
        return sections
    parts = _BEFORE_HEADING.split("".join(sections.values()))
    return {f"part-{number}": text for number, text in enumerate(parts, 1)}


def with_sections(snapshot: Snapshot, sections: dict[str, str], *, ordered: bool) -> Snapshot:
    """A folder's order is that of its file names, so `ordered` may put numbers on them."""
    if snapshot.is_file:
        as_json = json.dumps(sections, indent=2, ensure_ascii=False)
        text = as_json if _is_json(snapshot) else "\n\n".join(sections.values())
        same = list(sections.items()) == list(sections_of(snapshot).items())
        return snapshot if same else with_files(snapshot, {snapshot.name: text})
    before, paths = sections_of(snapshot), files_in(snapshot, "", TEXT_SUFFIXES)
    names = [paths.get(name, f"{name}.md") for name in sections]
    if ordered and names != sorted(names, key=natural):
        names = [f"{place:02}-{POSITION.sub('', name)}" for place, name in enumerate(names, 1)]
    kept = {name: data for name, data in snapshot.files.items() if name not in paths.values()}
    for file, (name, text) in zip(names, sections.items(), strict=True):
        kept[file] = snapshot.files[paths[name]] if before.get(name) == text else _bytes(text)
    return snapshot.model_copy(update={"files": kept})


def with_files(snapshot: Snapshot, texts: dict[str, str | None]) -> Snapshot:
    """A copy with those files written, or removed where the text is None."""
    files = {name: data for name, data in snapshot.files.items() if name not in texts}
    files |= {name: _bytes(text) for name, text in texts.items() if text is not None}
    return snapshot.model_copy(update={"files": files})


def files_in(snapshot: Snapshot, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """The paths of the files directly in `folder`, by their names without the suffix."""
    return {
        PurePosixPath(name).stem: name
        for name in sorted(snapshot.files, key=natural)
        if (file := PurePosixPath(name.lower())).parent == PurePosixPath(folder)
        and file.suffix in suffixes
        and file.stem != "readme"
    }


def _is_json(snapshot: Snapshot) -> bool:
    return snapshot.name.lower().endswith(".json")


def _bytes(text: str) -> bytes:
    return f"{text}\n".encode()
