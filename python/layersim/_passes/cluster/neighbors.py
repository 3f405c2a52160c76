"""Nearest neighbours on the cluster: the best within each band of rows and each pair of bands, merged by distance."""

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
from layersim._types import Floats

_WORDS_A_CANDIDATE = 4  # of 8 bytes, in each copy of a band


class _Candidates(NamedTuple):
    """For each row of one band. Unused places have an infinite distance."""

    indices: NDArray[np.int32]
    squares: Floats


def _search(
    load: Callable[[Any], Layer], count: int, transform: Any, starts: Sequence[int], *bands: Any
) -> list[_Candidates]:
    """Each band's candidates: among its own rows if it is alone, and otherwise among the other's."""
    part, split = load(np.concatenate(bands)), len(bands[0]) * (len(bands) - 1)
    indices, squares = core.neighbors_of_part(part, min(count, part.n - 1), transform, split, settings())
    numbers = np.concatenate(
        [start + np.arange(len(band), dtype=np.int32) for start, band in zip(starts, bands, strict=True)]
    )
    sides = [slice(split), slice(split, None)] if split else [slice(None)]
    return [_Candidates(numbers[indices[side]], squares[side]) for side in sides]


def _best(count: int, *candidates: _Candidates) -> _Candidates:
    indices, squares = (np.hstack(arrays) for arrays in zip(*candidates, strict=True))
    return _Candidates(*core.joined_neighbors(indices, squares, min(count, indices.shape[1]))[:2])


def _settled(k: int, best: _Candidates) -> tuple[NDArray[np.int32], int]:
    indices, _, ties = core.joined_neighbors(*best, k)
    return indices, ties


def admitted_rows(layer: Layer, k: int) -> int:
    """The rows in a band, unless the workers cannot hold two."""
    width = layer.width + _WORDS_A_CANDIDATE * k
    workers.reserve_for_bands(layer.n, width, "pool the features" if 2 * layer.width > width else "use a smaller k")
    return band_rows(layer.n, width)


def find(layer: Layer, k: int, rows: int, transform: Any) -> tuple[NDArray[np.int32], int]:
    """Each sample's neighbours, and how many samples have a tie at the k-th place."""
    bands = tasks.chunks(tasks.in_rows(layer.data, rows))
    # One more than is wanted shows whether there is a tie at the k-th place.
    search = functools.partial(_search, functools.partial(tasks.loader(layer), 0), k + 1, transform)

    candidates: list[list[Any]] = [[] for _ in bands]
    for tile in (*((band,) for band in range(len(bands))), *itertools.combinations(range(len(bands)), 2)):
        sides = tasks.task("neighbors", search, [band * rows for band in tile], *(bands[band] for band in tile))
        for side, band in enumerate(tile):
            candidates[band].append(sides[side])
    merged = [tasks.tree(each, functools.partial(_best, k + 1)) for each in candidates]
    indices, ties = zip(*tasks.compute([tasks.task("settle", _settled, k, each) for each in merged]), strict=True)
    return np.concatenate(indices), sum(ties)
