"""What a stream knows, as values that are replaced and never changed, so that an update happens whole or not at all."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._config import settings, threads
from layersim._inputs import Cells, Layer, Layout, as_layer, lay_out
from layersim._inputs.columns import Columns
from layersim._measures.options import Tolerance
from layersim._memory import reserve, workspace
from layersim._native import core
from layersim._passes.choice import ON_DISK, passes_for
from layersim._passes.totals import RowPass, Sketch, Totals, block_bytes, of_part
from layersim._stream.compressor import COPIES, ENOUGH_ROWS, Compressor, most_exact_bytes, plan_for
from layersim._system import format_size
from layersim._types import Floats

_INBOX_BYTES = 48 * 2**20
_CACHED_BYTES = 8 * 2**20  # the rows of narrow layers are enough while they still fit the cache
_MOST_WAITING_ROWS = 8 * ENOUGH_ROWS  # a larger batch is compressed a part at a time, as it is summed
_MOST_HELD_BYTES = 10**9  # of first rows that are scored or saved as they are


class Kind(NamedTuple):
    """What a stream was made for."""

    only_cka: bool = False  # whether its totals need serve only biased CKA, which makes them quicker
    tolerance: Tolerance | None = None
    only_angles: bool = False  # whether it keeps those between rows, and no moments

    @property
    def rounding(self) -> float:
        """How far the arithmetic of totals that are not sketched may move a score, beyond its promise."""
        return min(self.tolerance.tolerance, core.most_stream_rounding) if self.tolerance else 0

    def __str__(self) -> str:
        if self.tolerance:
            return f"Stream('cka', tolerance={self.tolerance.tolerance!r}, seed={self.tolerance.seed})"
        return "Stream('row_cosine')" if self.only_angles else "Stream('cka')" if self.only_cka else "Stream()"


class Schema:
    """What the first batch fixes. Only the layers that some cell uses are kept, numbered among themselves."""

    def __init__(self, layout: Layout, widths: tuple[int, ...], kind: Kind, is_sketched: bool | None = None) -> None:
        """The widths are of every layer, used or not. A stream that has begun keeps its own choice of `is_sketched`."""
        self.layout, self.widths, self.kind = layout, widths, kind
        self.used_widths = [widths[i] for i in layout.used]
        places = {i: place for place, i in enumerate(layout.used)}
        self.blocks = core.blocks_of([(places[i], places[j]) for i, j in layout.pairs])
        self.plan = None
        if kind.tolerance and is_sketched is not False:
            most_exact = 0 if is_sketched else most_exact_bytes()
            self.plan = plan_for(self.used_widths, self.blocks, kind.tolerance.tolerance, most_exact)
        self.is_sketched = bool(is_sketched or self.plan)
        summed_widths = self.plan.widths if self.plan else self.used_widths
        self.total_bytes = 0 if kind.only_angles else block_bytes(summed_widths, self.blocks)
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

    def unsketched(self) -> Schema:
        return Schema(self.layout, self.widths, self.kind, is_sketched=False)

    def admit(self) -> None:
        remedy = "pool the features, pass whole arrays to compare"
        if self.layout.whole and len(self.layout.rows) == len(self.layout.columns) > 1:
            remedy = f"choose fewer pairs, as with Stream(pairs='matched'), {remedy}"
        elif len(self.layout.pairs) > 1:
            remedy = f"list fewer pairs in Stream(pairs=...), {remedy}"
        if self.kind.tolerance:
            remedy = f"raise the tolerance, {remedy}"
        elif plan := plan_for(self.used_widths, self.blocks, core.usual_tolerance):
            size = format_size(COPIES * block_bytes(plan.widths, self.blocks))
            remedy = f"use Stream('cka', tolerance={core.usual_tolerance}), which needs about {size}, {remedy}"
        reserve(COPIES * self.total_bytes, "a stream of these layers", remedy)

    def inbox_rows(self, item_size: int) -> int:
        """Enough that multiplying them costs far more than adding the result to the totals."""
        row_bytes = item_size * sum(self.used_widths)
        # A sketched stream's rows are projected first, and wait again.
        most = max(workspace(_INBOX_BYTES), 0 if self.is_sketched else self.total_bytes // 2) // row_bytes
        rows = max(16, min(most, max(_CACHED_BYTES // row_bytes, 8 * core.panel_rows), 2**19))
        return min(rows, ENOUGH_ROWS // 2) if self.is_sketched else rows - rows % core.panel_rows or rows


@functools.lru_cache(maxsize=8)
def schema_for(
    rows: tuple[str, ...],
    columns: tuple[str, ...] | None,
    pairs: Cells,
    widths: tuple[int, ...],
    kind: Kind,
    _limit: int,
) -> Schema:
    """Streams come in series, as one an epoch, and a schema takes longer to make than a small batch to multiply.

    Whether it is sketched depends on the limit of memory.
    """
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
    roundings: tuple[str | None, ...] = ()  # the coarse float of each layer's rows in the inbox, if noise is counted
    dropped: int = 0  # outliers, of batches that were captures
    #: By a layer's title, the first outliers of the first batch, where they decide its scores.
    outliers: Mapping[str, list[int]] | None = None
    compressor: Compressor = Compressor()  # which only a sketched stream uses

    @property
    def waiting(self) -> int:
        return self.inbox.rows if self.inbox else 0

    @property
    def n(self) -> int:
        return self.waiting + self.compressor.n + (self.totals.n if self.totals else 0)

    @property
    def sketches(self) -> tuple[Sketch, ...]:
        return self.compressor.sketches

    @property
    def awaits_sketches(self) -> bool:
        return self.schema.is_sketched and not self.sketches

    @property
    def _row_pass(self) -> RowPass:
        kind, blocks = self.schema.kind, self.schema.blocks
        if kind.tolerance:
            name = "sketched" if self.sketches else "debiasable"
            return RowPass(name, blocks, sketches=self.sketches, rounding=kind.rounding)
        return RowPass("angles" if kind.only_angles else "biased_cka" if kind.only_cka else "streamed", blocks)

    def _with_rows(self, layers: Sequence[Layer]) -> State:
        """Past the inbox."""
        if self.awaits_sketches:
            first, plan = self.compressor.first_rows, self.schema.plan
            if plan and (more := first.with_batch(layers, self.narrow, plan.first_rows)):
                return self._replace(compressor=Compressor(first_rows=more))
            self = self._fitted(layers if layers[0].n > first.n else None)
        if self.sketches and layers[0].n <= _MOST_WAITING_ROWS:
            return self._replace(compressor=self.compressor.with_batch(layers))
        return self._replace(totals=ON_DISK.totals(self._row_pass, layers, earlier=self.totals))

    def _fitted(self, batch: Sequence[Layer] | None = None) -> State:
        """With sketches that suit this batch, or else the first rows. If none would pay, it does without."""
        schema, first = self.schema, self.compressor.first_rows
        assert schema.kind.tolerance is not None

        def of_batch(i: int) -> Layer:
            assert batch is not None
            batch[i].require_finite()
            return (
                batch[i].first_rows(schema.plan.first_rows if schema.plan else ENOUGH_ROWS)
                if batch[i].lazy
                else batch[i]
            )

        rows = first.of if batch is None else of_batch
        compressor = self.compressor.fitted(rows, schema.used_widths, schema.blocks, schema.kind.tolerance)
        if compressor.sketches:
            return self._replace(compressor=compressor)
        whole = self._replace(schema=schema.unsketched(), compressor=Compressor())
        return whole._with_rows(list(self._titled(map(first.of, range(len(self.columns)))))) if first.n else whole

    def with_less_waiting(self) -> State:
        """Of one that has its sketches: compresses a batch of its first rows or, if none is left, sums some."""
        if self.compressor.first_rows.n:
            batch, others = self.compressor.first_rows.split()
            return self._replace(compressor=self.compressor._replace(first_rows=others).with_batch(self._titled(batch)))
        rows, rest = self.compressor.split()
        return self._replace(totals=of_part(self._row_pass, list(self._titled(rows)), self.totals), compressor=rest)

    def takes_plainly(self, a: Any, b: Any) -> bool:
        """Add the batch, if it is plain arrays that the inbox has room for."""
        current = settings()
        if self.inbox is None or (self.narrow and current.precision == "double"):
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
        if (self.narrow and not _are_narrow(layers)) or self._roundings_of(layers) != self.roundings:
            return False
        capacity = self.inbox.capacity
        return 2 * layers[0].n > capacity or self.waiting + layers[0].n <= capacity

    def with_batch(self, layers: Sequence[Layer]) -> State:
        columns, shapes = self._columns_with(layers), tuple([layer.shape[1:] for layer in layers])
        if layers[0].n == 0:
            return self._replace(columns=columns)
        narrow, roundings = self.narrow and _are_narrow(layers), self._roundings_of(layers)
        inbox = self.inbox if (narrow, roundings) == (self.narrow, self.roundings) else None
        self = self._replace(columns=columns, narrow=narrow, shapes=shapes, roundings=roundings)
        capacity = inbox.capacity if inbox else self.schema.inbox_rows(4 if narrow else 8)
        if 2 * layers[0].n > capacity:
            return self._replace(inbox=inbox)._with_noise_of(layers)._with_rows(layers)

        layers = [layer.resident() for layer in layers]
        inbox = inbox or core.Inbox(layers, capacity, narrow, bool(roundings))
        if not inbox.append(layers, threads()):
            for layer in layers:
                layer.require_finite()
            raise RuntimeError("the batch changed while it was being read")
        return self._replace(inbox=inbox)

    def _roundings_of(self, layers: Sequence[Layer]) -> tuple[str | None, ...]:
        """Only the CCA family needs them, so only a stream that serves it counts their noise."""
        return tuple([layer.rounded_as for layer in layers]) if self.schema.kind == Kind() else ()

    def _with_noise_of(self, layers: Sequence[Layer]) -> State:
        if not any(self.roundings):
            return self
        noise = (passes_for(layers) or ON_DISK).totals(RowPass("noise"), layers).noise
        return self._replace(noise=added(self.noise, noise))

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
        if self.schema.is_sketched:
            after = self._with_rows(list(self._titled(self.inbox.layers())))
        else:
            after = self._replace(totals=of_part(self._row_pass, self.inbox.layers(), self.totals))
        if any(self.roundings):
            layers = list(self._titled(self.inbox.layers()))
            for layer, rounded_as in zip(layers, self.roundings, strict=True):
                layer.rounded_as = rounded_as
            after = after._with_noise_of(layers)
        # One that has given up its sketches needs a larger inbox.
        suits = not self.schema.kind.tolerance or self.inbox.capacity >= after.schema.inbox_rows(
            4 if self.narrow else 8
        )
        return after._replace(inbox=self.inbox.emptied() if suits else None)

    def with_sketches(self) -> State:
        """Of a drained one: it stops waiting for more rows to fit them to."""
        return self._fitted() if self.awaits_sketches and self.n else self

    @property
    def can_hold_rows(self) -> bool:
        """Whether it has a tolerance and no totals yet, and so few rows that they can stand in for those."""
        is_early = bool(self.schema.kind.tolerance) and not (self.totals or self.sketches)
        return is_early and 8 * self.n * sum(self.schema.used_widths) <= workspace(_MOST_HELD_BYTES)

    def _titled(self, arrays: Iterable[Any]) -> Iterator[Layer]:
        return (as_layer(rows, self.schema.titles[i]) for rows, i in zip(arrays, self.schema.layout.used, strict=True))

    def with_rows_held(self, *, copy: bool) -> State:
        """Of one that can hold its rows: those, as its totals. Without `copy`, the next update may overwrite them."""
        first, waiting = self.compressor.first_rows, self.inbox.layers() if self.inbox and self.waiting else ()
        rows = list(waiting)
        if first.n or (copy and rows):
            rows = [first.of(i, *waiting[i : i + 1]) for i in range(len(self.columns))]
        totals = Totals(0, [], self.schema.blocks, [], [], [], rows) if rows else None
        return self._replace(inbox=None, compressor=Compressor(), totals=totals)

    def with_held_rows(self, held: Sequence[Floats]) -> State:
        """With such a copy as one more batch."""
        layers = list(self._titled(rows.astype(np.float32, copy=False) if self.narrow else rows for rows in held))
        return (self if self.has_room(layers) else self.drained()).with_batch(layers)

    def resumed(self) -> State:
        """The reverse of `with_rows_held`."""
        if self.awaits_sketches and self.totals:
            return self._replace(totals=None).with_held_rows(self.totals.held)
        return self
