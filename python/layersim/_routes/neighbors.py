"""Exact nearest neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer, Undefined
from layersim._memory import reserve
from layersim._routes import precision
from layersim._routes.grams import Grams, TooCoarse, framed, shuffled

CONSTANT = "is constant, so its samples have no nearest neighbours: check that it is alive"


class Neighbors(NamedTuple):
    indices: NDArray[np.int32]  # n × k, each row in increasing order
    ties: int  # how many samples have a tie at the k-th place


def check_count(layer: Layer, k: int) -> None:
    if k >= layer.n:
        raise ValueError(f"k = {k} neighbours need at least {k + 1} rows, but {layer.title} has {layer.n}")


def _screens(n: int, width: int) -> list[str]:
    """The arithmetics to try in turn, any of which gives the exact answer."""
    # With few features, neighbours lie too close together for a coarse screen. With many, distances can crowd as the
    # root of their number, and a few samples' products are too cheap to pay for recomputing those.
    if precision.INT16_PAYS and 32 < width < (n / 6) ** 2:
        return ["int16", "float32", "float64"]
    return ["float32", "float64"] if width > 2 else ["float64"]


def admit(n: int, k: int) -> int:
    """The bytes that one layer's lists take while they are found, unless that is too much."""
    size = n * (16 * min(2 * k + 32, n) + 4 * k)
    reserve(size, f"finding {k:,} neighbours for each of {n:,} samples", "use a smaller k")
    return size


def find(layer: Layer, k: int, metric: str) -> Neighbors:
    check_count(layer, k)
    if layer.distributed:
        from layersim._dask import neighbors

        return neighbors.find(layer, k, metric)
    n = layer.n
    lists = admit(n, k)
    # In random order, few of a sample's candidates are later displaced, however the data was sorted.
    reordered, order = shuffled(layer, layer.width)
    source = framed(reordered, metric)
    for arithmetic in _screens(n, layer.width):
        grams = Grams([source], arithmetic, extra_bytes=lists)
        try:
            found = Neighbors(*grams.neighbors(order, k))
        except TooCoarse:
            continue
        if not grams.squares(0).any() and (
            metric == "euclidean" or not framed(layer, "euclidean").row_squares(0).any()
        ):
            raise Undefined(layer, CONSTANT)
        return found
    raise AssertionError("float64 is never too coarse")
