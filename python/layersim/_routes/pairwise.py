"""Kernels and dissimilarities that need no parameter: their alignments, and the matrices themselves."""

from collections.abc import Sequence

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._routes import centring, precision
from layersim._routes.centring import Alignment
from layersim._routes.gaussian import distance_ladder
from layersim._routes.grams import TILE, Grams, Kernel, TooCoarse, Watch, framed
from layersim._types import Floats, Pair

_STRIPE = 256
_MOST_CANCELLATION = 400  # in float32: a kernel's squared norm over that of the centred one


def checked_symmetric(layer: Layer, what: str) -> Layer:
    """A precomputed matrix, in memory."""
    if layer.distributed:
        raise TypeError(f"{layer.title} is a Dask array, but a precomputed {what} must be in memory: compute() it")
    layer = layer.resident()
    check_symmetric(layer, what)
    return layer


def check_symmetric(layer: Layer, what: str) -> None:
    if len(layer.shape) != 2 or layer.width != layer.n:
        raise ValueError(f"{layer.title} has shape {layer.shape}, but a precomputed {what} must be square")
    layer.require_finite()
    worst, largest, place = 0.0, 0.0, (0, 0)
    for i in range(0, layer.n, _STRIPE):
        for j in range(i, layer.n, _STRIPE):
            upper, lower = (
                Layer(layer.data[r : r + _STRIPE, c : c + _STRIPE], layer.title, layer.bfloat16).values()
                for r, c in ((i, j), (j, i))
            )
            largest = max(largest, upper.max(), -upper.min())
            gaps = np.abs(upper - lower.T)
            if gaps.max() > worst:
                row, column = np.unravel_index(gaps.argmax(), gaps.shape)
                worst, place = gaps.max(), (i + int(row), j + int(column))
    # A matrix that was computed in float32 is symmetric only to that rounding.
    if worst > 1e-6 * largest:
        raise ValueError(
            f"{layer.title} is not symmetric, so it is no precomputed {what}: entries {place} and {place[::-1]} "
            f"differ by {worst:.3g}"
        )


def precomputed(layers: Sequence[Layer], blocks: Sequence[Pair], debiased: bool) -> Alignment:
    layers = [checked_symmetric(layer, "kernel") for layer in layers]
    grams = Grams([framed(layer, "precomputed") for layer in layers], "float64", given=[True] * len(layers))
    kernels = [Kernel("linear", i) for i in range(len(layers))]
    centred, vanishing = centring.centre(grams, kernels, blocks, debiased, precision.DOUBLE_TOLERANCE)
    return centring.aligned(centred, vanishing, blocks, grams.exponents)


def _riders(layers: Sequence[Layer]) -> list[Kernel]:
    """The linear kernels, where their chance level could be high: a pass for them alone would cost as much again."""
    return (
        [Kernel("linear", i) for i in range(len(layers))]
        if 4 * max(layer.width for layer in layers) >= layers[0].n
        else []
    )


def distances(layers: Sequence[Layer], blocks: Sequence[Pair]) -> Alignment:
    """Of the Euclidean distance matrices."""
    sources = [framed(layer, "euclidean") for layer in layers]
    kernels = [Kernel("distance", i) for i in range(len(layers))]
    tolerance = precision.tolerance(precision.needs_double(layers))
    for arithmetic in distance_ladder(layers):
        grams = Grams(sources, arithmetic, distances=True, divisible=len(blocks) > 3)
        try:
            return centring.aligned(
                *centring.centre(grams, kernels, blocks, False, tolerance, riders=_riders(layers)),
                blocks,
                grams.exponents,
            )
        except TooCoarse:
            continue
    raise AssertionError("float64 is never too coarse")


def _float32_suffices(centred: centring.Centred, line: int) -> bool:
    """Entries are rounded relative to the uncentred kernel, which may be far larger than the centred one.

    The errors of different samples average out, so the more of them there are, the more cancellation is harmless.
    """
    diagonal = np.sort(centred.sums.diagonals[line])
    distinct = np.count_nonzero(np.diff(diagonal) > 1e-5 * diagonal[1:])
    size = max(centred.uncentred(line, line), diagonal[-1] * diagonal[-2])
    return bool(size <= max(4, min(distinct / 4, _MOST_CANCELLATION)) * centred.product(line, line))


def _plainly_cancels(layers: Sequence[Layer], kernels: Sequence[Kernel], debiased: bool) -> bool:
    """Whether a few rows already show that a float32 pass over many would be wasted."""
    if layers[0].n < 4 * TILE or any(layer.lazy for layer in layers):
        return False
    rows, lines = np.arange(TILE) * layers[0].n // TILE, range(len(kernels))
    grams = Grams([framed(layer.take(rows), "uncentred") for layer in layers], "float64")
    own = [(i, i) for i in lines]
    centred = centring.Centred(grams.sums(kernels, own), kernels, own, debiased)
    return any(centred.uncentred(i, i) > _MOST_CANCELLATION * centred.product(i, i) for i in lines)


def gradients(layers: Sequence[Layer], grads: Sequence[Layer], blocks: Sequence[Pair], debiased: bool) -> Alignment:
    """Of the kernels (XXᵀ) ∘ (GGᵀ)."""
    count = len(layers)
    sources = [framed(layer, "uncentred") for layer in (*layers, *grads)]
    kernels = [Kernel("product", i, count + i) for i in range(count)]
    double = precision.needs_double((*layers, *grads))
    for arithmetic in (
        ["float64"] if double or _plainly_cancels((*layers, *grads), kernels, debiased) else ["float32", "float64"]
    ):
        grams = Grams(sources, arithmetic, divisible=len(blocks) > 3)
        riders = () if debiased else _riders(layers)
        try:
            centred, vanishing = centring.centre(
                grams, kernels, blocks, debiased, precision.tolerance(double), riders=riders
            )
        except TooCoarse:
            continue
        if all(_float32_suffices(centred, i) for i in range(count)):
            break
    scales = [2.0 * (grams.exponents[i] + grams.exponents[count + i]) for i in range(count)]
    return centring.aligned(centred, vanishing, blocks, scales)


def matrix(grams: Grams, kernel: Kernel, slack: float = 0.0) -> Floats:
    """The kernel of a single layer, whole. Its diagonal is right for linear and product kernels, and otherwise 0."""
    n = grams.n
    kernel.out = out = np.empty((n, n))
    diagonal = grams.sums([kernel], watches=[Watch(slack)] * len(grams), row_sums=False).diagonals[0]
    core.fill_lower_triangle(out, threads())
    out.flat[:: n + 1] = diagonal
    return out
