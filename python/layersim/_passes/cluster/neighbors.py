"""Nearest neighbours on the cluster: the best within each band of rows and each pair of bands, merged by distance.

Ranks are counted over the same pairs of bands, and added up.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._config import settings
from layersim._inputs import Layer
from layersim._native import core
from layersim._passes.cluster import tasks, workers
from layersim._passes.cluster.tiles import band_rows
from layersim._passes.totals import ColumnStats
from layersim._types import Floats

_WORDS_A_CANDIDATE = 4  # of 8 bytes, in each copy of a band


class _Candidates(NamedTuple):
    """For each row of one band. Unused places have an infinite distance."""

    indices: NDArray[np.int32]
    squares: Floats


def _search(
    load: Callable[[Any], Layer], count: int, transform: Any, starts: Sequence[int], bands: Sequence[Any]
) -> list[_Candidates]:
    """Each band's candidates: among its own rows if it is alone, and otherwise among the other's."""
    part, split = load(np.concatenate(bands)), len(bands[0]) * (len(bands) - 1)
    indices, squares = core.neighbors_of_part(part, min(count, part.n - 1), transform, split, settings())
    numbers = _numbers(starts, bands)
    sides = [slice(split), slice(split, None)] if split else [slice(None)]
    return [_Candidates(numbers[indices[side]], squares[side]) for side in sides]


def _best(count: int, *candidates: _Candidates) -> _Candidates:
    indices, squares = (np.hstack(arrays) for arrays in zip(*candidates, strict=True))
    return _Candidates(*core.joined_neighbors(indices, squares, min(count, indices.shape[1]))[:2])


def _settled(k: int, best: _Candidates) -> tuple[NDArray[np.int32], Floats, int]:
    return core.joined_neighbors(*best, k)


def _numbers(starts: Sequence[int], bands: Sequence[Any]) -> NDArray[np.int32]:
    return np.concatenate(
        [start + np.arange(len(band), dtype=np.int32) for start, band in zip(starts, bands, strict=True)]
    )


def _over_tiles(name: str, function: Callable[..., Any], rows: int, *by_band: Sequence[Any]) -> list[list[Any]]:
    """Tasks for each band alone and each pair. The function takes their first rows' numbers, and then their entries of
    each sequence. It gives a result for each of them, and those are listed by band."""
    count = len(by_band[0])
    results: list[list[Any]] = [[] for _ in range(count)]
    for tile in (*((band,) for band in range(count)), *itertools.combinations(range(count), 2)):
        entries = ([each[band] for band in tile] for each in by_band)
        sides = tasks.task(name, function, [band * rows for band in tile], *entries)
        for side, band in enumerate(tile):
            results[band].append(sides[side])
    return results


def admitted_rows(layer: Layer, k: int) -> int:
    """The rows in a band, unless the workers cannot hold two."""
    width = layer.width + _WORDS_A_CANDIDATE * k
    workers.reserve_for_bands(layer.n, width, "pool the features" if 2 * layer.width > width else "use a smaller k")
    return band_rows(layer.n, width)


def find(layer: Layer, k: int, rows: int, transform: Any) -> tuple[NDArray[np.int32], int, Floats]:
    """Each sample's neighbours in order, how many samples have a tie at the k-th place, and the squared distances."""
    bands = tasks.chunks(tasks.in_rows(layer.data, rows))
    # One more than is wanted shows whether there is a tie at the k-th place.
    search = functools.partial(_search, functools.partial(tasks.loader(layer), 0), k + 1, transform)
    merged = [
        tasks.tree(each, functools.partial(_best, k + 1)) for each in _over_tiles("neighbors", search, rows, bands)
    ]
    settled = tasks.compute([tasks.task("settle", _settled, k, each) for each in merged])
    indices, squares, ties = zip(*settled, strict=True)
    geometry, stats, *_ = transform
    exponent = 2 * ColumnStats(*stats).exponent if geometry == "cosine" else 0
    return np.concatenate(indices), sum(ties), np.ldexp(np.concatenate(squares), exponent)


def _distances(
    load: Callable[[Any], Layer], transform: Any, starts: Sequence[int], bands: Sequence[Any], targets: Sequence[Any]
) -> list[Floats]:
    """To those of each band's targets that are in the other band, or in its own if it is alone. The rest are 0."""
    part, firsts, results = load(np.concatenate(bands)), (0, len(bands[0])), []
    for side, other in enumerate(reversed(range(len(bands)))):
        places = targets[side] - starts[other]
        is_here = (places >= 0) & (places < len(bands[other]))
        ends = firsts[side] + is_here.nonzero()[0], firsts[other] + places[is_here]
        results.append(np.zeros(places.shape))
        results[-1][is_here] = core.distances_in_part(part, transform, *ends, settings())
    return results


def _nearer(
    load: Callable[[Any], Layer], transform: Any, starts: Sequence[int], bands: Sequence[Any], *lists: Sequence[Any]
) -> list[NDArray[np.int32]]:
    """How many of the same rows come before each target. The lists are of the targets and of their distances."""
    part, split = load(np.concatenate(bands)), len(bands[0]) * (len(bands) - 1)
    targets, squares = map(np.concatenate, lists)
    counts = core.nearer_in_part(part, transform, _numbers(starts, bands), split, targets, squares, settings())
    return np.split(counts, [split]) if split else [counts]


def _added(*parts: Any) -> Any:
    return sum(parts)


def ranks(layer: Layer, targets: NDArray[np.int32], rows: int, transform: Any) -> NDArray[np.int32]:
    """Of each sample's targets among all its neighbours, from 1."""
    bands = tasks.chunks(tasks.in_rows(layer.data, rows))
    wanted = tasks.chunks(tasks.in_rows(targets, rows))

    def totals(name: str, function: Callable[..., Any], *more: Sequence[Any]) -> list[Any]:
        of_tile = functools.partial(function, functools.partial(tasks.loader(layer), 0), transform)
        return [tasks.tree(each, _added) for each in _over_tiles(name, of_tile, rows, bands, wanted, *more)]

    nearer: NDArray[np.int32] = np.concatenate(tasks.compute(totals("ranks", _nearer, totals("distances", _distances))))
    return nearer + 1
