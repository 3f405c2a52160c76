"""Nearest neighbours on the cluster: the best within each band of rows and each pair of bands, merged by distance."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._dask import cluster, workers
from layersim._dask.sources import margin_of, read
from layersim._dask.tiles import band_rows
from layersim._inputs import Layer, Undefined
from layersim._routes import neighbors
from layersim._routes.grams import with_geometry
from layersim._routes.neighbors import Neighbors
from layersim._types import Floats

# The core's rule for ties: see cpp/reductions/neighbors.hpp.
_SIGNIFICANT_BITS, _SAME_DIRECTION = 40, 1e-28
_WORDS_A_CANDIDATE = 4  # of 8 bytes, in each copy of a band


class _Candidates(NamedTuple):
    """For each row of one band. Unused places have an infinite distance."""

    indices: NDArray[np.int32]
    squares: Floats


def _nearest(part: Layer, count: int, metric: str) -> NDArray[np.int32]:
    if count:
        try:
            return neighbors.find(part, count, metric).indices
        except Undefined:  # these rows are all the same, though the layer's are not
            pass
    first = np.arange(count, dtype=np.int32)
    return first + (first >= np.arange(part.n)[:, None])


def _search(
    load: Callable[[Any], Layer], count: int, metric: str, exponent: int, starts: Sequence[int], *bands: Any
) -> list[_Candidates]:
    """Each band's candidates: among its own rows if it is alone, and otherwise among the other's."""
    part = load(np.concatenate(bands))
    found = _nearest(part, min(count, part.n - 1), metric)
    points = np.ldexp(read(with_geometry(part, metric), 0, part.n), -exponent)
    side = np.arange(part.n) >= len(bands[0])
    rows, places = np.nonzero((side[found] != side[:, None]) | (len(bands) == 1))

    squares, step = np.full(found.shape, np.inf), max(1, 2**16 // part.width)
    for start in range(0, len(rows), step):
        some = rows[start : start + step], places[start : start + step]
        gaps = points[found[some]] - points[some[0]]
        fractions, exponents = np.frexp(np.einsum("rp,rp->r", gaps, gaps))
        squares[some] = np.ldexp(np.floor(np.ldexp(fractions, _SIGNIFICANT_BITS) + 0.5), exponents - _SIGNIFICANT_BITS)
    if metric == "cosine":
        squares[np.ldexp(squares, 2 * exponent) < _SAME_DIRECTION] = 0

    numbers = np.concatenate(
        [start + np.arange(len(band), dtype=np.int32) for start, band in zip(starts, bands, strict=True)]
    )
    return [_Candidates(numbers[found[side == each]], squares[side == each]) for each in range(len(bands))]


def _best(count: int, *candidates: _Candidates) -> _Candidates:
    indices, squares = (np.hstack(arrays) for arrays in zip(*candidates, strict=True))
    best = np.lexsort((indices, squares))[:, :count]
    return _Candidates(np.take_along_axis(indices, best, 1), np.take_along_axis(squares, best, 1))


def _settled(k: int, best: _Candidates) -> Neighbors:
    ties = np.count_nonzero(best.squares[:, k : k + 1] == best.squares[:, k - 1 : k])
    return Neighbors(np.sort(best.indices[:, :k]), int(ties))


def find(layer: Layer, k: int, metric: str) -> Neighbors:
    width = layer.width + _WORDS_A_CANDIDATE * k
    workers.reserve_for_bands(layer.n, width, "pool the features" if 2 * layer.width > width else "use a smaller k")
    rows = band_rows(layer.n, width)
    margin = margin_of(layer, metric)
    if metric == "euclidean" and margin.trace == 0:
        raise Undefined(layer, neighbors.CONSTANT)
    bands = cluster.chunks(cluster.in_rows(layer.data, rows))
    # One more than is wanted shows whether there is a tie at the k-th place.
    load = functools.partial(cluster.loaded, layer.title, layer.bfloat16, 0)
    search = functools.partial(_search, load, k + 1, metric, margin.exponent)

    candidates: list[list[Any]] = [[] for _ in bands]
    for tile in (*((band,) for band in range(len(bands))), *itertools.combinations(range(len(bands)), 2)):
        found = cluster.task("neighbors", search, [band * rows for band in tile], *(bands[band] for band in tile))
        for side, band in enumerate(tile):
            candidates[band].append(found[side])
    merged = [cluster.tree(each, functools.partial(_best, k + 1)) for each in candidates]
    indices, ties = zip(*cluster.compute([cluster.task("settle", _settled, k, each) for each in merged]), strict=True)
    return Neighbors(np.concatenate(indices), sum(ties))
