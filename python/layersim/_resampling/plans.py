"""Chooses, for a measure and a shape, the cheapest way to score many shuffles or resamples."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from layersim._inputs import Layer
from layersim._measures.request import Request
from layersim._memory import within_budget
from layersim._progress import progress
from layersim._resampling import kernels, neighbors, second_moments
from layersim._resampling.groups import Indices
from layersim._resampling.jackknife import Blocks, Kept
from layersim._resampling.second_moments import afresh
from layersim._routes import linear
from layersim._routes.bases import is_wide
from layersim._routes.precision import CYCLES_PER_TERM
from layersim._types import Floats

# Cycles for one entry of an n × n kernel: in a shuffled product, and in all of an interval's sums.
_SHUFFLE_CYCLES, _INTERVAL_CYCLES = 0.5, 60.0
# Cycles for one entry of the moments, to take a resample's rows out of them and score the rest.
_DOWNDATE_CYCLES = 10.0
_RESAMPLES = 160
_BLOCKS = [(0, 0), (0, 1), (1, 1)]


def _takes_kernels(request: Request, layers: Sequence[Layer], cycles_an_entry: float, cycles_otherwise: float) -> bool:
    if not kernels.serves(request):
        return False
    if kernels.is_the_only_way(request):
        return True
    n, widths = layers[0].n, sum(layer.width for layer in layers)
    cycles = n * n * (widths / 2 * CYCLES_PER_TERM["float64"] + cycles_an_entry)
    return within_budget(kernels.size(request, n)) and (request.needs_samples or cycles < cycles_otherwise + 1e7)


def _has_small_moments(layers: Sequence[Layer]) -> bool:
    return linear.takes_feature_route(layers[0].n, [layer.width for layer in layers], _BLOCKS, "float64")


def shuffled(request: Request, layers: Sequence[Layer], orders: Iterable[Indices], count: int) -> Iterator[float]:
    """The score with the second layer's rows in each order."""
    x, y = layers
    cross_cycles = x.n * (x.width * y.width * CYCLES_PER_TERM["float64"] + x.width + y.width) + 1e5
    if _takes_kernels(request, layers, count * _SHUFFLE_CYCLES, count * cross_cycles):
        return kernels.Kernels(request, layers).shuffled(orders)
    if request.measure.shortcut == "overlaps":
        return neighbors.shuffled(x, y, orders, **request.options)
    if request.measure.shortcut == "subspaces" and within_budget(
        24 * x.n * sum(min(x.n, each.width) for each in layers)
    ):
        return second_moments.shuffled_bases(request, layers, orders)
    is_plain_linear = request.options.get("kernel") == "linear" and not request.options["debiased"]
    if is_plain_linear and kernels.serves(request) and _has_small_moments(layers):
        return second_moments.shuffled_covariance(request, layers, orders)
    return (afresh(request, [x, y.take(order)]) for order in orders)


def resampled(request: Request, layers: Sequence[Layer], blocks: Blocks) -> Callable[[Kept], Floats]:
    """A function that scores resamples."""
    entries = sum(layer.width for layer in layers) ** 2
    moment_cycles = entries * (3 * layers[0].n * CYCLES_PER_TERM["float64"] + _RESAMPLES * _DOWNDATE_CYCLES) + 1e8
    if _takes_kernels(request, layers, _INTERVAL_CYCLES, moment_cycles):
        return kernels.Kernels(request, layers).resampled(blocks)
    if request.measure.shortcut == "overlaps":
        return neighbors.resampled(layers[0], layers[1], blocks, **request.options)

    score: Callable[[Kept], float]
    if (
        not request.needs_samples
        and request.measure.shortcut is not None
        and not (request.finds_ranks and any(layer.rounded_as for layer in layers))
        and not any(map(is_wide, layers))
        and within_budget(24 * entries)
    ):
        score = second_moments.Remainders(request, layers).score
    else:
        score = functools.partial(second_moments.of_rows, request, layers)
    return lambda kept: np.array([score(each[blocks.of_row]) for each in progress(kept, description="resamples")])
