"""What a measure gives back."""

import dataclasses

from layersim._types import Pair


@dataclasses.dataclass
class Scores:
    """One measure's results, by pair of layers or by layer. A pair with an undefined layer has no entry."""

    values: dict[Pair, float] = dataclasses.field(default_factory=dict)
    chance: dict[Pair, float] = dataclasses.field(default_factory=dict)
    ranks: tuple[dict[int, int], dict[int, int]] | None = None  # as the first and as the second of a pair
    undefined: dict[int, str] = dataclasses.field(default_factory=dict)
    effective_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    outliers: dict[int, list[int]] = dataclasses.field(default_factory=dict)  # the first, where they decide the score
    linear_chance: dict[Pair, float] = dataclasses.field(default_factory=dict)  # in place of a chance level
    conditions: dict[int, float] = dataclasses.field(default_factory=dict)  # of the layers that were whitened
