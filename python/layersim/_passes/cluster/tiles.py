"""The sample route on the cluster: each task takes the pairs of samples within one band of rows, or between two."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._config import settings, threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._passes.cluster import tasks, workers
from layersim._passes.cluster.tasks import dask
from layersim._types import Floats, Pair

_TILE = core.tile_side
_TASKS_A_CORE = 4
_MOST_ROWS = 64 * _TILE


def band_rows(n: int, width: int) -> int:
    """Whole tiles: as many as fit in a task, but few enough to keep every core busy."""
    bands = math.ceil(math.sqrt(2 * _TASKS_A_CORE * workers.cores()))
    rows = min(workers.part_bytes() // (8 * width), _MOST_ROWS, math.ceil(n / bands) + _TILE - 1)
    return _TILE * max(1, rows // _TILE)


class TileJob(NamedTuple):
    """cpp/reductions/kernel_sums.hpp describes these."""

    kernels: Sequence[Any]
    pairs: Sequence[Pair]
    filters: Sequence[tuple[float, float, float, int, int, float]]  # the fifth of each is its capacity
    with_row_sums: bool
    group: int


class _Pass(NamedTuple):
    """What all the tasks of a pass share."""

    job: TileJob
    n: int
    band: int
    arithmetic: str
    precomputed: Sequence[bool]
    written: Sequence[bool]  # whether each kernel's values are wanted


class _Sums(NamedTuple):
    """Over some of the pairs. Its matrices have a column for each of `rows`."""

    products: Floats
    row_sums: Floats
    diagonals: Floats
    squares: Floats
    counts: Sequence[tuple[Any, ...]]
    rows: Any


def _tile(
    shared: _Pass, bands: Sequence[int], effects: Sequence[Floats | None], *layers: Any
) -> tuple[_Sums, list[Floats]]:
    """Each layer is the list of its bands' values."""
    rows = np.concatenate([np.arange(band * shared.band, min((band + 1) * shared.band, shared.n)) for band in bands])
    split = shared.band * (len(bands) - 1)
    joined = [
        np.concatenate([part[:, rows] for part in parts] if is_matrix else parts)
        for parts, is_matrix in zip(layers, shared.precomputed, strict=True)
    ]
    own_effects = [None if each is None else each[rows] for each in effects]
    outs = [np.zeros((len(rows), len(rows))) if wanted else None for wanted in shared.written]
    sums = _Sums(
        *core.sums_of_part(
            shared.job, joined, shared.precomputed, shared.arithmetic, own_effects, outs, split, settings()
        ),
        rows,
    )
    if split:  # each sample's own entries are counted once, in the task of its band alone
        sums.diagonals[:] = sums.squares[:] = 0
    return sums, [out[: split or None, split:].copy() for out in outs if out is not None]


def _merged(job: TileJob, *parts: _Sums) -> _Sums:
    rows = np.unique(np.concatenate([part.rows for part in parts]))

    def added(matrices: Sequence[Floats]) -> Floats:
        total = np.zeros((len(matrices[0]), len(rows)))
        for part, matrix in zip(parts, matrices, strict=True):
            total[:, np.searchsorted(rows, part.rows)] += matrix
        return total

    products, row_sums, diagonals, squares, counts, _ = zip(*parts, strict=True)
    joined = [core.joined_counts(each, limits[4]) for *each, limits in zip(*counts, job.filters, strict=True)]
    return _Sums(np.stack(products).sum(axis=0), added(row_sums), added(diagonals), added(squares), joined, rows)


def _place(out: Floats, n: int, top: int, left: int, piece: Floats) -> None:
    """Write a piece's entries above the diagonal to a square matrix, or to its triangle row after row."""
    for i, values in enumerate(piece, top):
        first = max(left, i + 1)
        start = first + (i * n if out.ndim == 2 else i * n - (i + 1) * (i + 2) // 2)
        out.reshape(-1)[start : start + len(values) - (first - left)] = values[first - left :]


def _transformed(transform: Any, part: Layer) -> Floats:
    return core.transformed(part, transform, threads())


def _values(layer: Layer | Floats, transform: Any, order: Any) -> Any:
    """The rows as the tiles are to read them. Those of a layer in memory come so already."""
    if not isinstance(layer, Layer):
        return layer
    values = tasks.mapped(layer, functools.partial(_transformed, transform), layer.width)
    return values if order is None else values[order]


class ClusterGrams:
    """The layers' bands stay in the workers' memory, or on their disks, while it lives."""

    def __init__(self, layers: Sequence[tuple[Layer | Floats, Any, Any, bool]], arithmetic: str) -> None:
        """Each layer comes with its transform, the order of its rows, and whether it is a precomputed matrix."""
        self._n, width = layers[0][0].shape[0], sum(math.prod(layer.shape[1:]) for layer, *_ in layers)
        self._arithmetic, self._precomputed = arithmetic, [layer[3] for layer in layers]
        workers.reserve_for_bands(self._n, width)
        self._band = band_rows(self._n, width)
        arrays = [_values(*layer[:3]) for layer in layers]
        workers.reserve_for_graphs(arrays)
        self._held = dask.persist(*(tasks.in_rows(array, self._band) for array in arrays))

    def buffer(self, wanted: float) -> int:
        return workers.part_bytes(int(wanted))

    def sums(
        self, fields: tuple[Any, ...], effects: Sequence[Floats | None], destinations: Sequence[Floats | None]
    ) -> _Sums:
        job, outs = TileJob(*fields), [out for out in destinations if out is not None]
        rows = self._band
        if outs:  # which grow with the square of the rows
            rows = min(rows, _TILE * max(1, math.isqrt(workers.part_bytes() // (8 * len(outs))) // _TILE))
        shared = _Pass(
            job, self._n, rows, self._arithmetic, self._precomputed, [out is not None for out in destinations]
        )
        sent_effects = dask.delayed(effects, traverse=False)

        layers = [tasks.chunks(tasks.in_rows(array, rows)) for array in self._held]
        numbers = range(len(layers[0]))
        tiles = [*((band,) for band in numbers), *(() if job.group else itertools.combinations(numbers, 2))]
        call = functools.partial(_tile, shared)
        parts = [
            tasks.task("tile", call, tile, sent_effects, *([each[i] for i in tile] for each in layers))
            for tile in tiles
        ]
        merged = tasks.tree([part[0] for part in parts], functools.partial(_merged, job))
        for number, result in tasks.as_finished([*(part[1] for part in parts if outs), merged]):
            if isinstance(result, _Sums):
                total = result
                continue
            for out, piece in zip(outs, result, strict=True):
                _place(out, self._n, tiles[number][0] * rows, tiles[number][-1] * rows, piece)
        return total
