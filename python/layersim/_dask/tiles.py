"""The sample route on the cluster: each task takes the pairs of samples within one band of rows, or between two."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._dask import cluster, workers
from layersim._dask.cluster import dask
from layersim._dask.sources import ClusterSource, read
from layersim._native import core
from layersim._routes.grams import TILE, Census, Grams, Kernel, Sums, TooCoarse, Watch
from layersim._routes.precision import CYCLES_PER_TERM
from layersim._types import Floats, Pair

_TASKS_A_CORE = 4
_MOST_ROWS = 64 * TILE


def band_rows(n: int, width: int) -> int:
    """Whole tiles: as many as fit in a task, but few enough to keep every core busy."""
    bands = math.ceil(math.sqrt(2 * _TASKS_A_CORE * workers.cores()))
    rows = min(workers.part_bytes() // (8 * width), _MOST_ROWS, math.ceil(n / bands) + TILE - 1)
    return TILE * max(1, rows // TILE)


class _Pass(NamedTuple):
    """What all the tasks of a pass share."""

    n: int
    band: int
    arithmetic: str
    given: Sequence[bool]
    kernels: Sequence[Kernel]  # without their effects and destinations
    written: Sequence[int]  # the kernels whose values are wanted
    pairs: Sequence[Pair]
    watches: Sequence[Watch]
    row_sums: bool
    group: int


class _Partial(NamedTuple):
    """Sums over some of the pairs. Its arrays have a column for each of `rows`."""

    rows: Any
    sums: Sums
    squares: Floats


def _tile(
    job: _Pass, bands: Sequence[int], effects: Sequence[Floats | None], *layers: Any
) -> tuple[_Partial, list[Floats]]:
    """Each layer is the list of its bands' values."""
    rows = np.concatenate([np.arange(band * job.band, min((band + 1) * job.band, job.n)) for band in bands])
    split = job.band * (len(bands) - 1)
    joined = [
        np.concatenate([part[:, rows] for part in parts] if given else parts)
        for parts, given in zip(layers, job.given, strict=True)
    ]
    kernels = [
        dataclasses.replace(
            kernel,
            effects=None if effect is None else effect[rows],
            out=np.zeros((len(rows), len(rows))) if index in job.written else None,
        )
        for index, (kernel, effect) in enumerate(zip(job.kernels, effects, strict=True))
    ]

    # A gain of one gives the frame that the core asks for, and changes nothing.
    sources = [core.Source(values).with_gain(np.ones(values.shape[1])) for values in joined]

    def attempt(arithmetic: str) -> tuple[Grams, Sums]:
        grams = Grams(sources, arithmetic, given=job.given)
        return grams, grams.sums(kernels, job.pairs, job.watches, row_sums=job.row_sums, group=job.group, split=split)

    try:
        grams, sums = attempt(job.arithmetic)
    except TooCoarse:
        grams, sums = attempt("float64")
    squares = np.zeros((len(grams), len(rows)))
    if not split:  # each sample's own entry is counted once, in the task of its band alone
        for layer in (layer for layer, given in enumerate(job.given) if not given):
            squares[layer] = grams.squares(layer)
    pieces = [kernel.out[: split or None, split:].copy() for kernel in kernels if kernel.out is not None]
    return _Partial(rows, sums._replace(diagonals=sums.diagonals * (not split)), squares), pieces


def _joined_census(censuses: Sequence[Census], watch: Watch) -> Census:
    below, at_low, between, at_high, least, values = zip(*censuses, strict=True)
    # Values that lack one task's share would be a biased sample.
    is_whole = sum(map(len, values)) <= watch.capacity and all(
        len(each.values) or not each.between for each in censuses
    )
    kept = np.concatenate(values) if is_whole else np.empty(0)
    return Census(sum(below), sum(at_low), sum(between), sum(at_high), min(least), kept)


def _merged(watches: Sequence[Watch], *partials: _Partial) -> _Partial:
    rows = np.unique(np.concatenate([partial.rows for partial in partials]))

    def added(arrays: Sequence[Floats]) -> Floats:
        total = np.zeros((len(arrays[0]), len(rows)))
        for partial, array in zip(partials, arrays, strict=True):
            total[:, np.searchsorted(rows, partial.rows)] += array
        return total

    products, row_sums, diagonals, censuses = zip(*(partial.sums for partial in partials), strict=True)
    joined = [_joined_census(each, watch) for *each, watch in zip(*censuses, watches, strict=True)]
    sums = Sums(np.sum(products, axis=0), added(row_sums), added(diagonals), joined)
    return _Partial(rows, sums, added([partial.squares for partial in partials]))


def _place(out: Floats, n: int, top: int, left: int, piece: Floats) -> None:
    """Write a piece's entries above the diagonal to a square matrix, or to its triangle row after row."""
    for i, values in enumerate(piece, top):
        first = max(left, i + 1)
        start = first + (i * n if out.ndim == 2 else i * n - (i + 1) * (i + 2) // 2)
        out.reshape(-1)[start : start + len(values) - (first - left)] = values[first - left :]


class ClusterGrams:
    """Stands where `Grams` would. The layers' bands stay in the workers' memory, or on their disks, while it lives."""

    def __init__(
        self, sources: Sequence[Any], arithmetic: str, *, given: Sequence[bool] | None = None, **_: Any
    ) -> None:
        self.n: int = sources[0].shape[0]
        # Each task would round to a different int16 unit.
        self.arithmetic = "float64" if arithmetic == "float64" else "float32"
        self.exponents = [source.exponent for source in sources]
        self._given = given or [False] * len(sources)
        width = sum(source.shape[1] for source in sources)
        self.cycles_per_pass = width * CYCLES_PER_TERM[self.arithmetic]
        workers.reserve_for_bands(self.n, width)
        self._band = band_rows(self.n, width)
        arrays = [each.values if isinstance(each, ClusterSource) else read(each, 0, self.n) for each in sources]
        workers.reserve_for_graphs(arrays)
        self._held = dask.persist(*(cluster.in_rows(array, self._band) for array in arrays))
        self._squares = np.empty((0, self.n))

    def __len__(self) -> int:
        return len(self._held)

    def squares(self, layer: int) -> Floats:
        squares: Floats = self._squares[layer]
        return squares

    def unit(self, _layer: int) -> float:
        return 0.0

    def workspace(self, wanted: int) -> int:
        return workers.part_bytes(wanted)

    def sums(
        self,
        kernels: Sequence[Kernel] = (),
        pairs: Sequence[Pair] = (),
        watches: Sequence[Watch] | None = None,
        *,
        row_sums: bool = True,
        group: int = 0,
    ) -> Sums:
        watches = watches or [Watch()] * len(self)
        outs = {index: kernel.out for index, kernel in enumerate(kernels) if kernel.out is not None}
        bare = [dataclasses.replace(kernel, effects=None, out=None) for kernel in kernels]
        rows = self._band
        if outs:  # which grow with the square of the rows
            rows = min(rows, TILE * max(1, math.isqrt(workers.part_bytes() // (8 * len(outs))) // TILE))
        job = _Pass(self.n, rows, self.arithmetic, self._given, bare, list(outs), pairs, watches, row_sums, group)
        effects = dask.delayed([kernel.effects for kernel in kernels], traverse=False)

        layers = [cluster.chunks(cluster.in_rows(array, rows)) for array in self._held]
        numbers = range(len(layers[0]))
        tiles = [*((band,) for band in numbers), *(() if group else itertools.combinations(numbers, 2))]
        call = functools.partial(_tile, job)
        tasks = [
            cluster.task("tile", call, tile, effects, *([each[i] for i in tile] for each in layers)) for tile in tiles
        ]
        merged = cluster.tree([task[0] for task in tasks], functools.partial(_merged, watches))
        for number, result in cluster.as_finished([*(task[1] for task in tasks if outs), merged]):
            if isinstance(result, _Partial):
                total = result
                continue
            for out, piece in zip(outs.values(), result, strict=True):
                _place(out, self.n, tiles[number][0] * rows, tiles[number][-1] * rows, piece)
        self._squares = total.squares
        # Arrays that come over the network may be read-only, and the search for a median reorders these.
        censuses = [census._replace(values=census.values.copy()) for census in total.sums.censuses]
        sums: Sums = total.sums._replace(censuses=censuses)
        return sums
