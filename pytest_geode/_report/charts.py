"""Where values go in the charts that templates/charts.html draws as inline SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """Maps values from `start` to `end` onto 0 to 100 percent. `end` may be the lower one."""

    start: float
    end: float

    @classmethod
    def upright(cls, values: Iterable[float]) -> Self:
        """A vertical axis with room for these values. In SVG, 0 percent is the top."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        room = (max(finite) - min(finite)) / 10 or 0.5
        return cls(max(finite) + room, min(finite) - room)

    @classmethod
    def centred(cls, values: Iterable[float | None], better: str) -> Self:
        """An axis for differences, with no change in the middle and worse to the right."""
        sizes = [abs(value) for value in values if value and math.isfinite(value)]
        reach = 1.25 * max(sizes, default=1.0)
        return cls(-reach, reach) if better == "lower" else cls(reach, -reach)

    def at(self, value: float) -> float:
        """A value beyond the axis, such as an infinite bound, goes to its nearer end."""
        return round(min(max(100 * (value - self.start) / (self.end - self.start), 0), 100), 2)

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """A few round values on the axis."""
        low, high = sorted((self.start, self.end))
        wanted = max((high - low) / _MOST_TICKS, least_step)
        power = 10.0 ** math.floor(math.log10(wanted))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= wanted)
        return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
