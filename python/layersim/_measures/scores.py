"""One measure's results for some layers."""

import dataclasses
from typing import NamedTuple

from layersim._types import Pair


class FirstOutliers(NamedTuple):
    """Of a layer whose outliers decide its scores."""

    rows: list[int]
    of_batch: bool = False  # whether they are of a stream's first batch, and not of all the rows


@dataclasses.dataclass(slots=True)
class Scores:
    """By pair of layers or by layer. A pair with an undefined layer has no entry."""

    values: dict[Pair, float] = dataclasses.field(default_factory=dict)
    chance: dict[Pair, float] = dataclasses.field(default_factory=dict)
    errors: dict[Pair, float] = dataclasses.field(default_factory=dict)  # if there is a tolerance
    ranks: tuple[dict[int, int], dict[int, int]] | None = None  # as the first and as the second of a pair
    undefined: dict[int, str] = dataclasses.field(default_factory=dict)

    # Only where they would make a score mislead
    misleads: bool = False
    linear_chance: dict[Pair, float] = dataclasses.field(default_factory=dict)  # in place of a chance level
    effective_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    outliers: dict[int, FirstOutliers] = dataclasses.field(default_factory=dict)

    def without_chance(self) -> Scores:
        """For the warnings of a test or an interval, to which a high chance level is no concern."""
        return dataclasses.replace(self, chance={}, linear_chance={})
