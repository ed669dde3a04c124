"""A comparison of existing scores as a person reads it in a terminal."""

from pytest_geode._commands.scores.compare import Compared
from pytest_geode._commands.scores.rank import unscored_lines
from pytest_geode._format import wrapped
from pytest_geode._report.terminal import verdict_lines
from pytest_geode.errors import some


def comparison_text(compared: Compared) -> str:
    lines = verdict_lines(compared.verdict)
    for arm, unscored in compared.unscored.items():
        lines += unscored_lines(unscored, f"{arm} ")
    lines += _detectable(compared)
    extra = {"champion": compared.only_champion, "candidate": compared.only_candidate}
    lines += [
        wrapped(f"The seeds differ. Left out, since only the {arm} has them: {some(seeds)}.")
        for arm, seeds in extra.items()
        if seeds
    ]
    return "\n".join([*lines, *map(wrapped, compared.notes)])


def _detectable(compared: Compared) -> list[str]:
    """For the target, or else for the guard that is hardest to see against its margin."""
    dims, sizes = compared.verdict.dims, compared.detectable
    blur = {dim.name: sizes[dim.name] / dim.margin for dim in dims if dim.margin}
    name = compared.verdict.target or max(blur, key=blur.__getitem__, default=None)
    if name not in sizes:
        return []
    return [f"smallest detectable change: {sizes[name]:.2f} on {name}, at power {compared.power:g}"]
