"""What a stream knows, as values that are replaced and never changed, so that an update happens whole or not at all."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer, Layout
from layersim._memory import reserve, workspace
from layersim._native import core
from layersim._routes import moments, precision
from layersim._routes.moments import Moments
from layersim._routes.summary import Summary
from layersim._types import Pair

_INBOX_BYTES = 48 * 2**20
_PANEL_ROWS = 1024  # the core multiplies this many at a time


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the first batch fixes. Only the layers that some cell uses are kept, numbered among themselves."""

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

    @functools.cached_property
    def _sides(self) -> list[tuple[str, ...]]:
        return [self.layout.rows] if self.layout.one_sided else [self.layout.rows, self.layout.columns]

    @functools.cached_property
    def _numbered(self) -> list[bool]:
        return [names == tuple(map(str, range(len(names)))) for names in self._sides]

    @functools.cached_property
    def is_one_pair(self) -> bool:
        """Whether a batch may be two bare layers."""
        return self._sides == [("0",), ("0",)]

    def plain_layers(self, a: Any, b: Any) -> tuple[Any, ...]:
        """A batch's layers in order, unchecked, if it plainly has the right ones, and otherwise none."""
        if (b is None) != self.layout.one_sided:
            return ()
        layers: tuple[Any, ...] = ()
        for side, names, numbered in zip((a, b), self._sides, self._numbered, strict=False):
            kind = type(side)
            if kind is dict and tuple(side) == names:
                layers += tuple(side.values())
            elif numbered and isinstance(side, np.ndarray) and len(names) == 1:
                layers += (side,)
            elif numbered and (kind is list or kind is tuple) and len(side) == len(names):
                layers += tuple(side)
            else:
                return ()
        return layers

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

    def inbox_rows(self, item_size: int) -> int:
        """Enough that multiplying them costs far more than adding the result to the totals."""
        size = max(workspace(_INBOX_BYTES), self.total_bytes // 2)
        rows = max(16, min(2**17, size // (item_size * sum(self.used_widths))))
        return rows - rows % _PANEL_ROWS or rows


@dataclasses.dataclass(frozen=True)
class State:
    schema: Schema
    totals: Summary | Moments | None = None
    narrow: bool = True  # whether every batch so far was float32 or narrower
    inbox: core.Inbox | None = None  # the one part that changes: it takes a small batch whole or not at all

    @property
    def waiting(self) -> int:
        return self.inbox.rows if self.inbox else 0

    @property
    def n(self) -> int:
        return self.waiting + (self.totals.n if self.totals else 0)

    def has_room(self, layers: Sequence[Layer]) -> bool:
        """Whether the batch can be added without draining first. The drained state reuses the inbox's space, so it must
        replace this one before anything else is done."""
        if self.inbox is None:
            return True
        if self.narrow and precision.needs_double(layers):
            return False
        capacity = len(self.inbox.buffers[0])
        return 2 * layers[0].n > capacity or self.waiting + layers[0].n <= capacity

    def with_batch(self, layers: Sequence[Layer]) -> State:
        if layers[0].n == 0:
            return self
        narrow = self.narrow and not precision.needs_double(layers)
        inbox = self.inbox if narrow == self.narrow else None
        dtype = np.dtype(np.float32 if narrow else np.float64)
        capacity = len(inbox.buffers[0]) if inbox else self.schema.inbox_rows(dtype.itemsize)
        if 2 * layers[0].n > capacity:
            return State(self.schema, self._totals_with(layers), narrow, inbox)

        inbox = inbox or core.Inbox([np.empty((capacity, layer.width), dtype) for layer in layers])
        layers = [layer.resident() for layer in layers]
        if not inbox.append(tuple(layer.source() for layer in layers), threads()):
            for layer in layers:
                layer.require_finite()
            raise RuntimeError("the batch changed while it was being read")
        return State(self.schema, self.totals, narrow, inbox)

    def drained(self) -> State:
        """The same rows, with none waiting."""
        if not self.inbox or not self.waiting:
            return self
        layers = [Layer(rows[: self.waiting], "a waiting batch") for rows in self.inbox.buffers]
        return State(self.schema, self._totals_with(layers), self.narrow, core.Inbox(self.inbox.buffers))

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
