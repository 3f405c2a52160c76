"""What tests and intervals give."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from layersim import _grid_formats
from layersim._grid import Grid
from layersim._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 40  # of a repr
_MOST_DIGITS = 8  # in a table, where an interval of rounding errors would widen every column


def with_values(grid: Grid, values: Floats, **changes: Any) -> Grid:
    """Other figures for the same cells."""
    return dataclasses.replace(grid, values=values, chance=np.full(grid.shape, np.nan), **changes)


@dataclasses.dataclass(frozen=True, eq=False)
class PermutationTest:
    """The result of `permutation_test`. A pair of layers is a grid of one cell.

    Attributes
    ----------
    measure : str
    score : float
        The grid's best: its highest, or for a distance its lowest.
    pvalue : float
        The share of all orders tried, the given one included, whose best score was at least as good.
    null : ndarray
        The best score of each shuffle.
    calibrated : float
        How far the score is beyond the 95th percentile of all those orders, as a share of how far it could be. It is 0
        for a score that chance explains, and 1 for a perfect one. An unbounded measure keeps its own units.
    best : (str, str)
        The row and the column of the score.
    grid : Grid
        All the scores, of the rows as given.
    pvalues : Grid
        Each cell's score against `null`. Between unrelated sides, there is a chance of at most 5% that any of them is
        0.05 or less. A layer is not tested against itself.
    """

    measure: str
    score: float
    pvalue: float
    null: Floats
    _: dataclasses.KW_ONLY
    calibrated: float
    best: tuple[str, str]
    grid: Grid
    pvalues: Grid

    def __repr__(self) -> str:
        null = f"<{len(self.null)} shuffles, mean {self.null.mean():.4g}, standard deviation {self.null.std():.2g}>"
        best = f"best={self.best}, " if self.grid.values.size > 1 else ""
        figures = f"score={self.score:.4g}, pvalue={self.pvalue:.3g}, calibrated={self.calibrated:.4g}"
        return f"PermutationTest({self.measure}, {best}{figures}, null={null})"

    def plot(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the grid as `Grid.plot` does, with the significant cells marked, and return the axes."""
        from layersim.plot._panels import draw

        return draw(self, ax=ax, **options)


@dataclasses.dataclass(frozen=True)
class ConfidenceInterval:
    """The result of `bootstrap` for a pair of layers.

    Attributes
    ----------
    measure : str
    score : float
    low, high : float
        The bounds on the score's expectation over fresh samples of the same size.
    confidence : float
    """

    measure: str
    score: float
    low: float
    high: float
    confidence: float

    def __repr__(self) -> str:
        digits = _telling_digits(self.low, self.high)
        figures = ", ".join(f"{name}={getattr(self, name):.{digits}g}" for name in ("score", "low", "high"))
        return f"ConfidenceInterval({self.measure}, {figures}, confidence={self.confidence:g})"


@dataclasses.dataclass(frozen=True, eq=False)
class GridInterval:
    """The result of `bootstrap` for a grid.

    Attributes
    ----------
    grid : Grid
        The scores.
    low, high : Grid
        The bounds on each score's expectation over fresh samples of the same size.
    confidence : float
        That of each cell alone.
    """

    grid: Grid
    low: Grid
    high: Grid
    confidence: float

    @property
    def measure(self) -> str:
        """The measure's name."""
        return self.grid.measure

    def __repr__(self) -> str:
        return f"GridInterval: {self.as_text(_MOST_LINES)}"

    def plot(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the scores with their intervals and return the axes. The options are those of `layersim.plot.lines`."""
        from layersim.plot._panels import draw

        return draw(self, ax=ax, **options)

    def as_text(self, limit: int | None = None) -> str:
        """A line for each cell with a score, or for only the first `limit` of them."""
        grid, label = self.grid, _grid_formats.layer_label
        cells = np.argwhere(~np.isnan(grid.values)).tolist()
        table = [["row", "column", "score", "low", "high"]]
        for i, j in cells[:limit]:
            figures = grid[i, j], self.low[i, j], self.high[i, j]
            digits = min(max(4, _telling_digits(*figures[1:])), _MOST_DIGITS)
            shown = ("-" if math.isnan(each) else f"{each:#.{digits}g}" for each in figures)
            table.append([label(grid.rows[i]), label(grid.columns[j]), *shown])
        rest = [f"... and {len(cells) - limit:,} more"] if limit is not None and len(cells) > limit else []
        title = f"{_grid_formats.title(grid)}, {100 * self.confidence:g}% intervals"
        return "\n".join([title, *_grid_formats.aligned(table), *rest])


def _telling_digits(low: float, high: float) -> int:
    """Enough to tell the ends from each other."""
    return max(3, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) + 2) if high > low else 4
