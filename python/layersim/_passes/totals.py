"""What a pass over rows adds up, as plain values that can be pickled. cpp/passes/totals.hpp describes the fields."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim import _host as _host  # which the core needs
from layersim._config import settings, threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._types import Floats, Pair


class ColumnStats(NamedTuple):
    exponent: int
    exponents: NDArray[np.intc]
    shift: Floats
    offset: Floats
    squares: Floats


class Sketch(NamedTuple):
    """cpp/passes/sketch.hpp describes it."""

    leading: int
    exponent: int
    centre: Floats
    directions: NDArray[np.float32] | None

    @property
    def coordinates(self) -> int:
        return self.leading if self.directions is None else int(self.directions.shape[1])

    @property
    def width(self) -> int:
        return self.coordinates + core.sketch_length_columns


class RowPass(NamedTuple):
    kind: str
    blocks: Sequence[Pair] = ()
    geometry: str = "euclidean"
    transforms: Sequence[Any] = ()  # for each layer
    sketches: Sequence[Sketch] = ()
    rounding: float = 0


class AngleSums(NamedTuple):
    """cpp/reductions/row_angles.hpp describes them."""

    n: int = 0
    cosines: Sequence[float] = ()
    angles: Sequence[float] = ()
    zero_rows: Sequence[int] = ()


class Totals(NamedTuple):
    summed: int  # the rows in the moments
    columns: Sequence[Any]  # the fields of each layer's `ColumnStats`
    blocks: Sequence[Pair]
    products: Sequence[Floats]
    quartics: Sequence[float]
    cubics: Sequence[tuple[Floats, ...]]
    held: Sequence[Floats]
    inner_products: Sequence[float] = ()
    inner_exponents: Sequence[int] = ()
    noise: Sequence[Floats] = ()
    angles: tuple[Any, ...] = AngleSums()  # the fields of one

    @property
    def held_rows(self) -> int:
        return len(self.held[0]) if self.held else 0

    @property
    def n(self) -> int:
        return max(self.summed + self.held_rows, AngleSums(*self.angles).n)

    def merged(self, earlier: Totals | None) -> Totals:
        """Of both sets of rows. Neither is changed."""
        return self if earlier is None else Totals(*core.merged_totals(self, earlier, threads()))


def of_part(job: tuple[Any, ...], part: Sequence[Layer], earlier: Totals | None = None) -> Totals:
    """The totals of a `RowPass` over layers in memory, and over any earlier rows."""
    try:
        return Totals(*core.totals_of_part(job, part, earlier, settings()))
    except core.Undefined as error:
        raise part[error.args[0]].undefined(*error.args[1:]) from None


def block_bytes(widths: Sequence[int], blocks: Sequence[Pair]) -> int:
    return 8 * sum(widths[i] * widths[j] for i, j in blocks)
