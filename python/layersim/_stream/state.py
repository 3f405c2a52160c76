"""What a stream knows, as values that are replaced and never changed, so that an update happens whole or not at all."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._config import settings, threads
from layersim._inputs import Cells, Layer, Layout, lay_out
from layersim._inputs.columns import Columns
from layersim._memory import reserve, workspace
from layersim._native import core
from layersim._passes.choice import ON_DISK, passes_for
from layersim._passes.totals import RowPass, Totals, block_bytes, of_part
from layersim._types import Floats

_INBOX_BYTES = 48 * 2**20
_CACHED_BYTES = 8 * 2**20  # the rows of narrow layers are enough while they still fit the cache


class Schema:
    """What the first batch fixes. Only the layers that some cell uses are kept, numbered among themselves."""

    def __init__(self, layout: Layout, widths: tuple[int, ...], only_cka: bool) -> None:
        """The widths are of every layer, used or not. Totals that serve `only_cka` are quicker to make."""
        self.layout, self.widths, self.only_cka = layout, widths, only_cka
        self.used_widths = [widths[i] for i in layout.used]
        places = {i: place for place, i in enumerate(layout.used)}
        self.blocks = core.blocks_of([(places[i], places[j]) for i, j in layout.pairs])
        self.total_bytes = block_bytes(self.used_widths, self.blocks)
        self.row_pass = RowPass("biased_cka" if only_cka else "debiasable", self.blocks)
        self.titles = [
            f"layer {name!r} of {'a' if i < len(layout.rows) else 'b'}" for i, name in enumerate(layout.names)
        ]
        self._sides = [layout.rows] if layout.one_sided else [layout.rows, layout.columns]
        self._numbered = [names == tuple(map(str, range(len(names)))) for names in self._sides]
        self.is_one_pair = self._sides == [("0",), ("0",)]  # a batch may then be two bare layers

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

    def __str__(self) -> str:
        layers = ", ".join(
            f"{name!r} of width {width}" for name, width in zip(self.layout.names, self.widths, strict=True)
        )
        return f"{len(self.layout.pairs)} pairs of {layers}"

    def admit(self) -> None:
        """An update holds the old totals and the new ones, beside the pending rows."""
        remedy = "pool the features, pass whole arrays to compare"
        if self.layout.whole and len(self.layout.rows) == len(self.layout.columns) > 1:
            remedy = f"choose fewer pairs, as with Stream(pairs='matched'), {remedy}"
        elif len(self.layout.pairs) > 1:
            remedy = f"list fewer pairs in Stream(pairs=...), {remedy}"
        reserve(2.5 * self.total_bytes, "a stream of these layers", remedy)

    def inbox_rows(self, item_size: int) -> int:
        """Enough that multiplying them costs far more than adding the result to the totals."""
        row_bytes = item_size * sum(self.used_widths)
        most = max(workspace(_INBOX_BYTES), self.total_bytes // 2) // row_bytes
        rows = max(16, min(most, max(_CACHED_BYTES // row_bytes, 8 * core.panel_rows), 2**19))
        return rows - rows % core.panel_rows or rows


@functools.lru_cache(maxsize=8)
def schema_for(
    rows: tuple[str, ...], columns: tuple[str, ...] | None, pairs: Cells, widths: tuple[int, ...], only_cka: bool
) -> Schema:
    """Streams come in series, as one an epoch, and a schema takes longer to make than a small batch to multiply."""
    return Schema(lay_out(rows, columns, pairs), widths, only_cka)


def added(ours: Sequence[Floats], theirs: Sequence[Floats]) -> tuple[Floats, ...]:
    """Each layer's noise, where either side may have none."""
    return tuple(map(np.add, ours, theirs, strict=True)) if ours and theirs else tuple(ours or theirs)


def _are_narrow(layers: Sequence[Layer]) -> bool:
    return settings().precision != "double" and all(layer.narrow for layer in layers)


class State(NamedTuple):
    schema: Schema
    columns: tuple[Columns, ...]  # all that batches have said of each layer that is used
    totals: Totals | None = None
    narrow: bool = True  # whether every batch so far was float32 or narrower
    inbox: core.Inbox | None = None  # the one part that changes: it takes a small batch whole or not at all
    shapes: tuple[tuple[int, ...], ...] = ()  # of a sample of each layer, in the last batch that was checked in full
    noise: tuple[Floats, ...] = ()  # each column's squared rounding errors, once a batch was of coarse floats
    dropped: int = 0  # outliers, of batches that were captures
    #: By a layer's title, the first outliers of the first batch, where they decide its scores.
    outliers: Mapping[str, list[int]] | None = None

    @property
    def waiting(self) -> int:
        return self.inbox.rows if self.inbox else 0

    @property
    def n(self) -> int:
        return self.waiting + (self.totals.n if self.totals else 0)

    def takes_plainly(self, a: Any, b: Any) -> bool:
        """Add the batch, if it is plain arrays that the inbox has room for."""
        current = settings()
        if self.inbox is None or self.noise or (self.narrow and current.precision == "double"):
            return False
        layers = self.schema.plain_layers(a, b)
        # The inbox sees only widths, so maps may go straight to it only in a shape that has been checked.
        for layer in layers:
            if getattr(layer, "ndim", 0) > 2:
                if tuple([getattr(each, "shape", ())[1:] for each in layers]) != self.shapes:
                    return False
                break
        return self.inbox.append_plain(layers, current.threads)

    def has_room(self, layers: Sequence[Layer]) -> bool:
        """Whether the batch can be added without draining first. The drained state reuses the inbox's space, so it must
        replace this one before anything else is done."""
        if self.inbox is None:
            return True
        if self.narrow and not _are_narrow(layers):
            return False
        capacity = self.inbox.capacity
        return 2 * layers[0].n > capacity or self.waiting + layers[0].n <= capacity

    def with_batch(self, layers: Sequence[Layer]) -> State:
        columns, shapes = self._columns_with(layers), tuple([layer.shape[1:] for layer in layers])
        if layers[0].n == 0:
            return self._replace(columns=columns)
        if not self.schema.only_cka and any(layer.rounded_as for layer in layers):
            noise = (passes_for(layers) or ON_DISK).totals(RowPass("noise"), layers).noise
            self = self._replace(noise=added(self.noise, noise))
        narrow = self.narrow and _are_narrow(layers)
        inbox = self.inbox if narrow == self.narrow else None
        capacity = inbox.capacity if inbox else self.schema.inbox_rows(4 if narrow else 8)
        if 2 * layers[0].n > capacity:
            return self._replace(
                columns=columns,
                totals=ON_DISK.totals(self.schema.row_pass, layers, earlier=self.totals),
                narrow=narrow,
                inbox=inbox,
                shapes=shapes,
            )

        layers = [layer.resident() for layer in layers]
        inbox = inbox or core.Inbox(layers, capacity, narrow)
        if not inbox.append(layers, threads()):
            for layer in layers:
                layer.require_finite()
            raise RuntimeError("the batch changed while it was being read")
        return self._replace(columns=columns, narrow=narrow, inbox=inbox, shapes=shapes)

    def _columns_with(self, layers: Sequence[Layer]) -> tuple[Columns, ...]:
        given = tuple([layer.columns() for layer in layers])
        if given == self.columns:
            return self.columns
        for known, columns, layer in zip(self.columns, given, layers, strict=True):
            known.check(columns, ("earlier batches", f"this batch's {layer.title}"))
        return tuple(map(Columns.joined, self.columns, given, strict=True))

    def drained(self) -> State:
        """The same rows, with none waiting."""
        if not self.inbox or not self.waiting:
            return self
        totals = of_part(self.schema.row_pass, self.inbox.layers(), self.totals)
        return self._replace(totals=totals, inbox=self.inbox.emptied())
