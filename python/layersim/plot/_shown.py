"""What a picture shows: a grid, with whatever is known of its uncertainty."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from layersim import _grid_formats
from layersim._measures.table import MEASURES
from layersim._score_table import ScoreTable

LEVEL = 0.05


class _OfGrid(Protocol):
    @property
    def grid(self) -> ScoreTable: ...


type Result = ScoreTable | _OfGrid


@dataclasses.dataclass(frozen=True)
class Shown:
    """The fields are named like those of a test and of a grid's intervals."""

    grid: ScoreTable
    pvalues: ScoreTable | None = None
    low: ScoreTable | None = None
    high: ScoreTable | None = None
    confidence: float | None = None

    @classmethod
    def of(cls, result: Any, what: str = "what is drawn") -> Shown:
        if isinstance(result, ScoreTable):
            return cls(result)
        if not isinstance(getattr(result, "grid", None), ScoreTable):
            raise TypeError(f"{what} must be a Grid, or a grid's test or intervals, not {type(result).__name__}")
        return cls(result.grid, *(getattr(result, field.name, None) for field in dataclasses.fields(cls)[1:]))

    @property
    def is_curve(self) -> bool:
        """Whether each layer meets one other at most, as matched and adjacent layers do."""
        scored = ~np.isnan(self.grid.values)
        is_sparse = scored.sum(axis=0).max(initial=0) == scored.sum(axis=1).max(initial=0) == 1
        # One cell may be all that undefined layers have left of a whole grid.
        return bool(is_sparse and min(scored.shape) > 1 and (scored.sum() > 1 or not self.grid.undefined))

    def significant(self, level: float) -> NDArray[np.bool_] | None:
        return None if self.pvalues is None else self.pvalues.values <= level

    def test_note(self, level: float) -> str:
        cells = 0 if self.pvalues is None else np.count_nonzero(~np.isnan(self.pvalues.values))
        return f"p ≤ {level:g}" + (f", corrected for {cells:,} cells" if cells > 1 else "")


def score_range(grids: Iterable[ScoreTable]) -> tuple[float, float]:
    """The measure's bounds, or the scores' own where it has none."""
    grids = list(grids)
    scores = np.concatenate([grid.values[np.isfinite(grid.values)] for grid in grids])
    largest = float(scores.max(initial=0)) or 1.0
    if grids[0].measure not in MEASURES:
        return 0.0, max(1.0, largest)
    low, high = MEASURES[grids[0].measure].bounds
    return low, largest if high is None else high


def heading(grid: ScoreTable, title: str | None, separator: str = "\n") -> str:
    own = "\n".join(filter(None, [title, _grid_formats.caveats(grid)]))
    text = _grid_formats.title(grid, separator) if title is None else own
    chance = np.nanmax(grid.chance[~np.isnan(grid.values)], initial=0)
    return f"{text}\nchance level up to {chance:.2f}" if chance > _grid_formats.LARGE_CHANCE else text
