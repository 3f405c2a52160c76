"""What a stream knows, as values that are replaced and never changed, so that an update happens whole or not at all."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._config import settings, threads
from layersim._inputs import Cells, Layer, Layout, as_layer, lay_out
from layersim._inputs.columns import Columns
from layersim._measures.options import Tolerance
from layersim._memory import reserve, workspace
from layersim._native import core
from layersim._passes.choice import ON_DISK, ask_core, passes_for
from layersim._passes.totals import RowPass, Sketch, Totals, block_bytes, of_part
from layersim._system import format_size
from layersim._types import Floats

USUAL_TOLERANCE = 1e-3  # for a heat map
_COPIES = 2.5  # an update holds the old totals and the new ones, beside the pending rows
_INBOX_BYTES = 48 * 2**20
_CACHED_BYTES = 8 * 2**20  # the rows of narrow layers are enough while they still fit the cache
_PILOT_BYTES = 1100 * 10**6  # for the first rows of very many features, to which their sketches are fitted


class Kind(NamedTuple):
    """What a stream was made for."""

    only_cka: bool = False  # whether its totals need serve only biased CKA, which makes them quicker
    tolerance: Tolerance | None = None

    def __str__(self) -> str:
        if self.tolerance:
            return f"Stream('cka', tolerance={self.tolerance.tolerance!r}, seed={self.tolerance.seed})"
        return "Stream('cka')" if self.only_cka else "Stream()"


def sketch_widths(widths: Sequence[int], tolerance: float) -> list[int] | None:
    """Those that a stream of these layers usually has, unless no layer is wide enough to be compressed."""
    sketched = core.usual_sketch_widths(widths, tolerance)
    return sketched if any(map(int.__lt__, sketched, widths, strict=True)) else None


class Schema:
    """What the first batch fixes. Only the layers that some cell uses are kept, numbered among themselves."""

    def __init__(self, layout: Layout, widths: tuple[int, ...], kind: Kind) -> None:
        """The widths are of every layer, used or not."""
        self.layout, self.widths, self.kind = layout, widths, kind
        self.used_widths = [widths[i] for i in layout.used]
        places = {i: place for place, i in enumerate(layout.used)}
        self.blocks = core.blocks_of([(places[i], places[j]) for i, j in layout.pairs])
        sketched = sketch_widths(self.used_widths, kind.tolerance.tolerance) if kind.tolerance else None
        self.is_sketched = sketched is not None
        self.total_bytes = block_bytes(sketched or self.used_widths, self.blocks)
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
        remedy = "pool the features, pass whole arrays to compare"
        if self.layout.whole and len(self.layout.rows) == len(self.layout.columns) > 1:
            remedy = f"choose fewer pairs, as with Stream(pairs='matched'), {remedy}"
        elif len(self.layout.pairs) > 1:
            remedy = f"list fewer pairs in Stream(pairs=...), {remedy}"
        if self.kind.tolerance:
            remedy = f"raise the tolerance, {remedy}"
        elif sketched := sketch_widths(self.used_widths, USUAL_TOLERANCE):
            size = format_size(_COPIES * block_bytes(sketched, self.blocks))
            remedy = f"use Stream('cka', tolerance={USUAL_TOLERANCE}), which needs about {size}, {remedy}"
        reserve(_COPIES * self.total_bytes, "a stream of these layers", remedy)

    def inbox_rows(self, item_size: int) -> int:
        """Enough that multiplying them costs far more than adding the result to the totals."""
        row_bytes = item_size * sum(self.used_widths)
        most = max(workspace(_INBOX_BYTES), self.total_bytes // 2) // row_bytes
        if self.is_sketched:
            most = max(most, min(core.pilot_rows, workspace(_PILOT_BYTES) // row_bytes))
        rows = max(16, min(most, max(_CACHED_BYTES // row_bytes, 8 * core.panel_rows), 2**19))
        return rows if self.is_sketched else rows - rows % core.panel_rows or rows


@functools.lru_cache(maxsize=8)
def schema_for(
    rows: tuple[str, ...], columns: tuple[str, ...] | None, pairs: Cells, widths: tuple[int, ...], kind: Kind
) -> Schema:
    """Streams come in series, as one an epoch, and a schema takes longer to make than a small batch to multiply."""
    return Schema(lay_out(rows, columns, pairs), widths, kind)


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
    sketches: tuple[Sketch, ...] = ()  # that compress the layers, once there were enough rows to fit them to

    @property
    def waiting(self) -> int:
        return self.inbox.rows if self.inbox else 0

    @property
    def n(self) -> int:
        return self.waiting + (self.totals.n if self.totals else 0)

    @property
    def awaits_sketches(self) -> bool:
        return self.schema.is_sketched and not self.sketches

    @property
    def _row_pass(self) -> RowPass:
        kind = "sketched" if self.sketches else "biased_cka" if self.schema.kind.only_cka else "debiasable"
        return RowPass(kind, self.schema.blocks, sketches=self.sketches)

    def _with_sketches(self, layers: Sequence[Layer]) -> State:
        """Fitted to these rows, if it is still waiting for them."""
        if not (self.awaits_sketches and (tolerance := self.schema.kind.tolerance)):
            return self
        fitted = ask_core(core.stream_sketches, layers, self.schema.blocks, *tolerance)
        return self._replace(sketches=tuple(Sketch(*each) for each in fitted))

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
        if self.schema.kind == Kind() and any(layer.rounded_as for layer in layers):
            noise = (passes_for(layers) or ON_DISK).totals(RowPass("noise"), layers).noise
            self = self._replace(noise=added(self.noise, noise))
        narrow = self.narrow and _are_narrow(layers)
        inbox = self.inbox if narrow == self.narrow else None
        capacity = inbox.capacity if inbox else self.schema.inbox_rows(4 if narrow else 8)
        if 2 * layers[0].n > capacity:
            self = self._with_sketches(layers)
            return self._replace(
                columns=columns,
                totals=ON_DISK.totals(self._row_pass, layers, earlier=self.totals),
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
        layers = self._as_layers(self.inbox.layers()) if self.schema.is_sketched else self.inbox.layers()
        state = self._with_sketches(layers)
        return state._replace(totals=of_part(state._row_pass, layers, self.totals), inbox=self.inbox.emptied())

    def _as_layers(self, arrays: Sequence[Any]) -> list[Layer]:
        return [as_layer(rows, self.schema.titles[i]) for rows, i in zip(arrays, self.schema.layout.used, strict=True)]

    def with_rows_held(self) -> State:
        """Of one that awaits its sketches: a copy of the rows so far stands in for their totals."""
        rows = (
            [np.array(each, np.float64, order="C") for each in self.inbox.layers()]
            if self.inbox and self.waiting
            else []
        )
        return self._replace(inbox=None, totals=Totals(0, [], self.schema.blocks, [], [], [], rows) if rows else None)

    def with_held_rows(self, held: Sequence[Floats]) -> State:
        """With such a copy as one more batch."""
        layers = self._as_layers([rows.astype(np.float32) if self.narrow else rows for rows in held])
        return (self if self.has_room(layers) else self.drained()).with_batch(layers)

    def resumed(self) -> State:
        """The reverse of `with_rows_held`."""
        if self.awaits_sketches and self.totals:
            return self._replace(totals=None).with_held_rows(self.totals.held)
        return self
