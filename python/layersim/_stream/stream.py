"""The public stream."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from layersim import _outliers
from layersim._activations import Activations, origin_in
from layersim._compare import annotated
from layersim._config import settings
from layersim._grid import Grid
from layersim._inputs import Cells, Layer, Undefined, check_same_rows, lay_out, named_sides
from layersim._inputs.columns import UNKNOWN
from layersim._measures.options import check_tolerance
from layersim._measures.scorer import Scorer, scorers_for
from layersim._measures.table import measure_named
from layersim._memory import planned_limit
from layersim._passes.totals import Sketch
from layersim._scoring import score_grid
from layersim._stream import storage
from layersim._stream.comparison import StreamComparison, placeholder
from layersim._stream.compressor import ENOUGH_ROWS, Compressor
from layersim._stream.merging import merged
from layersim._stream.state import Kind, Schema, State, schema_for


class Stream:
    """Compares layers whose samples arrive in batches, in memory that does not grow with their number.

    The scores equal those of `compare` on all the rows, however they were batched or streams were added. An update that
    is refused or interrupted changes nothing. Several threads may update one stream.

    Parameters
    ----------
    measure : str, optional
        By default the stream serves every measure of second moments: cka and hsic with the linear kernel, debiased
        too, cosine, the CCA family, regression_r2, procrustes and match_units, and also row_cosine and
        angular_distance. "cka" serves only biased CKA, several times faster. "row_cosine" or "angular_distance" serves
        only those two, in next to no memory.
    pairs : "all", "matched", "adjacent" or list of (row, column)
        As in `compare`. Memory goes with the number of pairs.
    tolerance : float, optional
        Compress each wide layer to a few hundred features, chosen from the first rows. The stream then serves linear
        CKA and HSIC, debiased too. It cannot go back, so `Grid.error` says what it reached, with a warning if that is
        more.
    seed : int
        Of that compression.

    Examples
    --------
    >>> stream = Stream()
    >>> for a, b in batches:
    ...     stream.update(a, b)
    >>> stream.compare(measure="cca")
    """

    def __init__(
        self, measure: str | None = None, *, pairs: Cells = "all", tolerance: float | None = None, seed: int = 0
    ) -> None:
        scorers = [] if measure is None else _check_streams(measure_named(measure).name, {})
        allowed = check_tolerance(tolerance, seed)
        only_angles = bool(scorers) and scorers[0].needs == "angles"
        self._kind = Kind(bool(scorers) and scorers[0].takes_quick_totals and not allowed, allowed, only_angles)
        _check_served(self._kind, scorers)
        self._pairs: Cells = pairs if isinstance(pairs, str) else list(pairs)
        if isinstance(pairs, str) and pairs != "all":
            lay_out(["0", "1"], None, pairs)
        self._start(None)

    def _start(self, state: State | None) -> None:
        self._state, self._lock = state and state.resumed(), threading.Lock()
        self._offer: Callable[[Any, Any, bool], bool] | None = None
        self._shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def n(self) -> int:
        """The number of samples so far."""
        state = self._state
        return state.n if state else 0

    def update(self, a: Any, b: Any = None, /) -> None:
        """Add a batch of any size. `a` and `b` take the forms of `compare`, always with the same layers and columns."""
        if offer := self._offer:
            # The inbox sees only widths. A shape that has passed once always will, so this needs no lock either.
            try:
                fits = (a.ndim < 3 and b.ndim < 3) or (a.shape[1:], b.shape[1:]) == self._shapes
            except AttributeError, TypeError:  # they are not arrays
                fits = False
            if fits and offer(a, b, settings().precision == "double"):
                return
        with self._lock:
            state = self._closed()
            if not (state and state.takes_plainly(a, b)):
                had_sketches = bool(state and state.sketches)
                del state  # or its rows and totals would outlive it
                self._update(a, b)
                state = self._sum_compressed(ENOUGH_ROWS) if had_sketches else self._compress_first_rows()
            if state.inbox and state.schema.is_one_pair:
                self._shapes, self._offer, state.inbox.open = state.shapes, state.inbox.offer, True

    def _closed(self) -> State | None:
        """The state, for the holder of the lock. While its inbox is open, small batches enter that without the lock."""
        state = self._state
        if state and state.inbox:
            self._offer, state.inbox.open = None, False
        return state

    def _update(self, a: Any, b: Any) -> None:
        state, sides = self._state, named_sides(a, b)
        if state is None:
            schema = self._schema_of(sides)
            state = State(schema, (UNKNOWN,) * len(schema.used_widths))
        layers = _in_order(state.schema, sides)
        check_same_rows(layers)
        dropped = None
        if isinstance(a, Activations) or isinstance(b, Activations):
            layout = state.schema.layout
            origins = [origin_in(a if i < len(layout.rows) else b, layout.names[i]) for i in layout.used]
            layers, _, dropped = _outliers.screen(layers, origins, range(len(layers)), None, paired=True)
        outliers = state.outliers
        if outliers is None and dropped is None and layers[0].n > 1:
            titles = [state.schema.titles[i] for i in state.schema.layout.used]
            outliers = {titles[i]: rows for i, rows in _outliers.deciding(layers).items()}
        try:
            if not state.has_room(layers):
                self._state = state = state.drained()
            noted = state._replace(dropped=state.dropped + (dropped or 0), outliers=outliers)
            self._state = noted.with_batch(layers)
        except Undefined as error:
            raise ValueError(f"the batch is refused, and the stream is unchanged: {error}") from None

    def _compress_first_rows(self) -> State:
        """If there are sketches by now. The totals wait for the next call, by when a large batch may be gone."""
        assert self._state is not None
        while self._state.sketches and self._state.compressor.first_rows.n:
            self._state = self._state.with_less_waiting()
        return self._state

    def _sum_compressed(self, least: int) -> State:
        """While so many wait. Each step is complete in itself, and frees what the one before held."""
        assert self._state is not None
        while self._state.sketches and self._state.compressor.n >= least:
            self._state = self._state.with_less_waiting()
        return self._state

    def _schema_of(self, sides: Sequence[dict[str, Layer]]) -> Schema:
        rows, columns = tuple(sides[0]), tuple(sides[1]) if len(sides) > 1 else None
        widths = tuple([layer.width for side in sides for layer in side.values()])
        if isinstance(self._pairs, str):
            schema = schema_for(rows, columns, self._pairs, widths, self._kind, planned_limit())
        else:
            schema = Schema(lay_out(rows, columns, self._pairs), widths, self._kind)
        schema.admit()
        return schema

    @overload
    def compare(self, measure: str = "cka", **options: Any) -> Grid: ...
    @overload
    def compare(self, measure: list[str] | tuple[str, ...], **options: Any) -> dict[str, Grid]: ...
    def compare(self, measure: Any = "cka", **options: Any) -> Any:
        """The grid of all the rows so far. `measure` and the options are those of `layersim.compare`."""
        if own := self._kind.tolerance:  # a tolerance given here can only set when to warn
            options = own._asdict() | options
            if options["tolerance"] is None:
                options["tolerance"] = own.tolerance
        scorers = _check_streams(measure, options)
        _check_served(self._kind, scorers)
        if self._state and any(each.measure.pairs_columns for each in scorers):
            _check_same_columns(self._state)
        several = isinstance(measure, (list, tuple))
        with self._lock:
            if (state := self._closed()) and state.can_hold_rows:  # they are read where they wait
                return _scored(state.with_rows_held(copy=False), scorers, several)
        del state
        return _scored(self._settled(), scorers, several)

    def _settled(self) -> State | None:
        """The state with no row waiting, and no share in the space that later updates write to."""
        with self._lock:
            if (state := self._closed()) is None:
                return None
            if state.awaits_sketches and state.can_hold_rows:
                return state.with_rows_held(copy=True)
            del state
            return self._summed()._replace(inbox=None)

    def _summed(self) -> State:
        """For the holder of the lock: puts every row into the totals."""
        for step in (State.drained, State.with_sketches):
            assert self._state is not None
            self._state = step(self._state)
        return self._sum_compressed(1)

    def spawn(self) -> Stream:
        """An empty stream that can be added to this one, whatever rows it gets.

        With a tolerance, a stream chooses how to compress its layers from its first rows, and only streams that share
        that choice can be added. So give one stream a fair sample of a few thousand rows, and spawn the others.
        """
        if not self._kind.tolerance:
            return self._holding(None)
        with self._lock:
            if (state := self._closed()) is None or (state.awaits_sketches and not state.n):
                raise ValueError(
                    "a stream with a tolerance learns its compression from its first rows: call update first"
                )
            del state
            state = self._summed()
        return self._holding(State(state.schema, state.columns, compressor=Compressor(state.sketches)))

    def __add__(self, other: Stream | Literal[0]) -> Stream:
        """A new stream with the rows of both, and its layers in this one's order.

        Adding 0 copies, so that ``sum(streams)`` works.
        """
        if not isinstance(other, Stream):
            return self._holding(self._settled()) if isinstance(other, int) and other == 0 else NotImplemented
        if self._kind != other._kind:
            shared = (
                ": they must share their tolerance and seed" if self._kind.tolerance or other._kind.tolerance else ""
            )
            raise ValueError(f"{self._kind} and {other._kind} keep different totals, and cannot be added{shared}")
        ours, theirs = self._settled(), other._settled()
        if ours is None or theirs is None:
            return self._holding(ours) if theirs is None else other._holding(theirs)
        return self._holding(merged(ours, theirs))

    __radd__ = __add__

    def _holding(self, state: State | None) -> Stream:
        stream = Stream.__new__(Stream)
        stream._kind, stream._pairs = self._kind, self._pairs
        stream._start(state)
        return stream

    def save(self, path: str | os.PathLike[str], /) -> None:
        """Write the stream to a file, which replaces any old one only once it is complete."""
        storage.write(path, self.__getstate__())

    @classmethod
    def load(cls, path: str | os.PathLike[str], /) -> Stream:
        """Read a stream that `save` wrote. It runs no code from the file, and raises ValueError for a damaged one."""
        stream = cls.__new__(cls)
        with storage.reading(path) as arrays:
            stream.__setstate__(arrays)
        return stream

    def __getstate__(self) -> storage.Arrays:
        return storage.to_arrays(self._kind, self._pairs, self._settled())

    def __setstate__(self, arrays: storage.Arrays) -> None:
        self._kind, self._pairs, state = storage.from_arrays(arrays)
        self._start(state)

    def __repr__(self) -> str:
        kind, state = self._kind, self._state
        if state is None:
            return f"{kind} with no batches yet"
        layout = state.schema.layout
        return f"{kind} of {state.n:,} samples, {len(layout.rows)} x {len(layout.columns)} layers"


def _scored(state: State | None, scorers: Sequence[Scorer], several: bool) -> Any:
    if state is None or state.totals is None:
        raise ValueError("the stream has 0 rows, and a score needs at least 2: call update first")
    schema, n = state.schema, state.n
    layers = [placeholder(title, n, width) for title, width in zip(schema.titles, schema.widths, strict=True)]
    opener = functools.partial(StreamComparison, state)
    return annotated(score_grid(scorers, layers, schema.layout, several=several, opener=opener), state.dropped)


def leave_projection_to_caller(stream: Stream) -> dict[int, Sketch]:
    """The sketches that compress layers, by each layer's number, once they are chosen.

    From then on, the stream takes those layers' coordinates in their sketches, in place of their features.
    """
    with stream._lock:
        if not ((state := stream._closed()) and state.sketches):
            return {}
        del state
        state = stream._summed()
        old = state.schema
        used = dict(zip(old.layout.used, state.sketches, strict=True))
        widths = tuple(used[i].coordinates if i in used else width for i, width in enumerate(old.widths))
        stream._state = state._replace(
            schema=Schema(old.layout, widths, old.kind, is_sketched=True), inbox=None, columns=(UNKNOWN,) * len(used)
        )
    return {i: sketch for i, sketch in used.items() if sketch.directions is not None}


def _check_same_columns(state: State) -> None:
    """The cosine multiplies two layers feature by feature. It refuses unequal widths itself."""
    schema = state.schema
    columns = dict(zip(schema.layout.used, state.columns, strict=True))
    for i, j in schema.layout.pairs:
        if schema.widths[i] == schema.widths[j]:
            titles = schema.titles[i], schema.titles[j]
            if conflict := columns[i].conflict(columns[j], titles, one_layer=False):
                raise ValueError(f"{conflict.cause}: for cosine, fill a new stream, but first {conflict.remedy}")


def _check_served(kind: Kind, scorers: Sequence[Scorer]) -> None:
    if kind.only_cka and not all(each.takes_quick_totals for each in scorers):
        serves = "Stream('cka') serves only biased CKA, within 5e-6"
    elif kind.only_angles and not all(each.needs == "angles" for each in scorers):
        serves = f"{kind} serves only the angles between rows"
    elif kind.tolerance and not all(each.query.serves_sketches for each in scorers):
        serves = "a stream with a tolerance serves only linear CKA and HSIC"
    else:
        return
    raise ValueError(f"{serves}: feed the batches to Stream(), which serves every measure of second moments")


def _check_streams(measure: Any, options: dict[str, Any]) -> list[Scorer]:
    scorers = scorers_for(measure, options)
    for scorer in scorers:
        if scorer.measure.rereads:
            raise ValueError(
                f"a stream cannot serve {scorer.measure.name}, which may need a second pass over the rows: save the "
                "activations and pass them to compare, memory-mapped if they are large"
            )
        if scorer.needs_samples:
            name = scorer.measure.name + (f" with kernel={options['kernel']!r}" if "kernel" in scorer.options else "")
            raise ValueError(
                f"a stream cannot serve {name}, which needs all pairs of samples, and a stream keeps only second "
                "moments: save the activations and pass them to compare, memory-mapped if they are large"
            )
    return scorers


def _in_order(schema: Schema, sides: Sequence[dict[str, Layer]]) -> list[Layer]:
    """The batch's layers that the stream uses, once they are known to be those of earlier batches."""
    layout = schema.layout
    if len(sides) != (1 if layout.one_sided else 2):
        raise ValueError(
            f"earlier batches had {'a alone' if layout.one_sided else 'both a and b'}, and so must this one"
        )
    layers: list[Layer] = []
    for side, names, argument in zip(sides, (layout.rows, layout.columns), "ab", strict=False):
        if len(side) != len(names) or not all(map(side.__contains__, names)):
            raise ValueError(f"this batch's {argument} has the layers {list(side)}, but earlier ones had {list(names)}")
        layers += map(side.__getitem__, names)
    for layer, width in zip(layers, schema.widths, strict=True):
        if layer.width != width:
            raise ValueError(
                f"{layer.title} has shape {layer.shape}, so its width is {layer.width}, "
                f"but earlier batches had {width} features"
            )
    return [layers[i] for i in layout.used]
