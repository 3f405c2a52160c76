"""What lies between the batches of a stream with a tolerance and its totals."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._config import settings, threads
from layersim._inputs import Layer
from layersim._measures.options import Tolerance
from layersim._memory import planned_limit
from layersim._native import core
from layersim._passes.totals import Sketch
from layersim._stream.first_rows import FirstRows
from layersim._types import Pair

ENOUGH_ROWS = core.sketched_part_rows  # to sum
COPIES = 2.5  # an update holds the old totals and the new ones, beside the pending rows
_MOST_EXACT_BYTES = 10**9


class Plan(NamedTuple):
    widths: list[int]  # of the sketched rows, usually
    first_rows: int  # to wait for


def most_exact_bytes() -> float:
    """Larger totals are worth sketching even if that saves no time."""
    return min(_MOST_EXACT_BYTES, planned_limit() / COPIES)


def plan_for(widths: Sequence[int], blocks: Sequence[Pair], tolerance: float, most_exact: float = 0) -> Plan | None:
    """None if sketches would save a stream of these layers neither time nor the memory beyond `most_exact`."""
    fields = core.stream_plan(widths, blocks, tolerance, most_exact)
    return fields and Plan(*fields)


class Compressor(NamedTuple):
    """It holds the first rows until it has its sketches, and then compressed ones until they are enough to sum."""

    sketches: tuple[Sketch, ...] = ()
    first_rows: FirstRows = FirstRows()
    compressed: tuple[tuple[NDArray[Any], ...], ...] = ()  # by batch, and then by layer

    @property
    def n(self) -> int:
        return self.first_rows.n + sum(len(batch[0]) for batch in self.compressed)

    def fitted(
        self, rows: Callable[[int], Any], widths: Sequence[int], blocks: Sequence[Pair], tolerance: Tolerance
    ) -> Compressor:
        """With sketches that are fitted to what `rows` gives for each layer, unless those show that none would pay."""
        fields = core.stream_sketches(rows, widths, blocks, *tolerance, most_exact_bytes(), settings())
        return self._replace(sketches=tuple(Sketch(*each) for each in fields))

    def with_batch(self, layers: Iterable[Layer]) -> Compressor:
        return self._replace(compressed=(*self.compressed, tuple(map(_compressed, layers, self.sketches, strict=True))))

    def split(self) -> tuple[list[NDArray[Any]], Compressor]:
        """Up to enough compressed rows of each layer, and what is left."""
        taken, left, room = [], [], ENOUGH_ROWS
        for batch in self.compressed:
            if room:
                taken.append([rows[:room] for rows in batch])
            if room < len(batch[0]):
                left.append(tuple(rows[room:] for rows in batch))
            room = max(0, room - len(batch[0]))
        return list(map(np.concatenate, zip(*taken, strict=True))), Compressor(self.sketches, compressed=tuple(left))


def _compressed(layer: Layer, sketch: Sketch) -> NDArray[Any]:
    if layer.width == sketch.coordinates:  # it is kept whole, or was projected by the caller
        layer.require_finite()
        return layer.values(np.float32 if layer.narrow else np.float64)
    try:
        return core.projected(layer.resident(), sketch, threads())
    except core.Undefined as error:
        raise layer.undefined(*error.args[1:]) from None
