"""What a stream knows, as values that are replaced and never changed, so that an update happens whole or not at all."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._config import threads
from layersim._inputs import Layer, Layout
from layersim._memory import reserve, workspace
from layersim._routes import moments, precision
from layersim._routes.moments import Moments
from layersim._routes.summary import Summary
from layersim._types import Pair

_PENDING_BYTES = 32 * 2**20


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the first batch fixes. Only the layers that some cell uses are kept, and they are numbered among themselves."""

    layout: Layout
    widths: tuple[int, ...]  # of every layer, used or not
    rough: bool  # whether the totals serve only biased linear CKA

    @functools.cached_property
    def used(self) -> list[int]:
        return sorted({i for pair in self.layout.pairs for i in pair})

    @functools.cached_property
    def blocks(self) -> list[Pair]:
        places = {i: place for place, i in enumerate(self.used)}
        return moments.with_diagonal((places[i], places[j]) for i, j in self.layout.pairs)

    @functools.cached_property
    def used_widths(self) -> list[int]:
        return [self.widths[i] for i in self.used]

    @functools.cached_property
    def total_bytes(self) -> int:
        return 8 * moments.entries(self.used_widths, self.blocks)

    def title(self, i: int) -> str:
        return f"layer {self.layout.names[i]!r} of {'a' if i < len(self.layout.rows) else 'b'}"

    def __str__(self) -> str:
        layers = ", ".join(
            f"{name!r} of width {width}" for name, width in zip(self.layout.names, self.widths, strict=True)
        )
        return f"{len(self.layout.cells)} pairs of {layers}"

    def admit(self) -> None:
        """An update holds the old totals and the new ones, beside the pending rows."""
        remedy = (
            "choose fewer pairs, as with Stream(pairs='matched'), pool the features, or pass whole arrays to compare"
        )
        reserve(2.5 * self.total_bytes, "a stream of these layers", remedy)

    def pending_rows(self, item_size: int) -> int:
        """Enough that multiplying them costs far more than adding the result to the totals."""
        size = max(workspace(_PENDING_BYTES), self.total_bytes // 2)
        return max(16, min(2**15, size // (item_size * sum(self.used_widths))))


@dataclasses.dataclass(frozen=True)
class State:
    schema: Schema
    totals: Summary | Moments | None = None
    narrow: bool = True  # whether every batch so far was float32 or narrower
    # Small batches wait here. Rows beyond `waiting` belong to no state, so a later one may fill them.
    pending: Sequence[NDArray[Any]] = ()
    waiting: int = 0

    @property
    def n(self) -> int:
        return self.waiting + (self.totals.n if self.totals else 0)

    def waiting_layers(self) -> list[Layer]:
        return [Layer(rows[: self.waiting], "a pending batch") for rows in self.pending]

    def with_batch(self, layers: Sequence[Layer]) -> State:
        count = layers[0].n
        if count == 0:
            return self
        narrow = self.narrow and not precision.needs_double(layers)
        dtype = np.dtype(np.float32 if narrow else np.float64)
        capacity = (
            len(self.pending[0]) if self.pending and narrow == self.narrow else self.schema.pending_rows(dtype.itemsize)
        )
        if 2 * count > capacity:
            state = self if narrow == self.narrow else self.drained()
            pending = state.pending if narrow == self.narrow else ()
            return State(self.schema, state._totals_with(layers), narrow, pending, state.waiting)

        state = self.drained() if narrow != self.narrow else self
        pending = state.pending if narrow == self.narrow else ()
        if state.waiting + count > capacity:
            raise Full
        pending = pending or [np.empty((capacity, layer.width), dtype) for layer in layers]
        for layer, rows in zip(layers, pending, strict=True):
            whole = layer.resident()
            if not whole.source().copy_into(0, rows[state.waiting : state.waiting + count], threads()):
                whole.require_finite()
        return State(self.schema, state.totals, narrow, pending, state.waiting + count)

    def drained(self) -> State:
        """The same rows, with none waiting."""
        if not self.waiting:
            return self
        return State(self.schema, self._totals_with(self.waiting_layers()), self.narrow, self.pending)

    def _totals_with(self, layers: Sequence[Layer]) -> Summary | Moments | None:
        totals: Any = self.totals
        for part in moments.parts(layers):
            if self.schema.rough:
                totals = moments.extended_roughly(totals, part, self.schema.blocks)
            else:
                totals = Summary.of(part, self.schema.blocks).absorb(totals)
        return totals  # type: ignore[no-any-return]

    def joined(self, other: State) -> State:
        """The state of both sets of rows. Neither may have any waiting."""
        if self.schema != other.schema:
            raise ValueError(f"streams of different layers cannot be added: {self.schema}, against {other.schema}")
        ours: Any = self.totals
        theirs: Any = other.totals
        if ours is not None and theirs is not None:
            theirs = theirs.copy().absorb(ours)
        return State(self.schema, theirs or ours, self.narrow and other.narrow)


class Full(Exception):
    """The batch does not fit beside the pending rows. Commit the drained state first, since it reuses their space."""
