"""Which dim an improvement is sought on, when nobody has named one."""

import json
import os
from collections.abc import Sequence

from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

VARIABLE = "GEODE_SIL_EXPECTED_DIM"


def candidates(seeds: Sequence[Seed], dims: Dims) -> tuple[list[str], str]:
    """The dims that the environment names or, failing that, the seeds; and which of the two.

    Dims that all the labelled seeds share win over those that only some of them have.
    """
    if named := _from_environment(dims):
        return named, VARIABLE
    labels = [set(seed.target_dims) for seed in seeds if seed.target_dims]
    shared = set.intersection(*labels) if labels else set()
    return sorted(shared or set().union(*labels)), "the selected seeds"


def resolve_target(seeds: Sequence[Seed], dims: Dims, default: str | None = None) -> str:
    names, source = candidates(seeds, dims)
    if default and not names:
        return default
    if len(names) == 1:
        return names[0]
    cause = f"is ambiguous: {', '.join(names)} come from {source}" if names else "is not known"
    raise GeodeError(
        f'the improvement gate\'s target dim {cause}. Name one with Gate.improvement("DIM"), '
        f"--geode-target DIM or {VARIABLE}, or select seeds that share one with -m DIM."
    )


def _from_environment(dims: Dims) -> list[str]:
    text = os.environ.get(VARIABLE, "").strip()
    try:
        names = list(json.loads(text)) if text.startswith(("{", "[")) else text.split()
        return [dims.require(str(name)).name for name in names]
    except ValueError as error:
        raise GeodeError(
            f'{VARIABLE} must be a dim\'s name or a JSON object such as {{"overrefusal": -0.3}}: '
            f"{error}."
        ) from None
    except GeodeError as error:
        raise GeodeError(f"{VARIABLE}: {error}") from None
