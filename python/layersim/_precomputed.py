"""Precomputed matrices as they are published: condensed, with NaN on the diagonal, or of the wrong kind."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from layersim._inputs import Layer, check_same_rows
from layersim._measures.options import dissimilarity_sides
from layersim._measures.scorer import Scorer
from layersim._memory import reserve
from layersim._types import Floats, Pair

# So many evenly spaced samples are enough to tell similarities from dissimilarities.
_INSPECTED_SAMPLES = 256
# The diagonal gives a matrix away if this share of the other entries lie to one side of it. Cross-validated distances
# have some on either side.
_TELLING_SHARE = 0.9
_ASYMMETRY = 1e-6  # of the largest entry, since a matrix that was computed in float32 is symmetric only to that
_STRIPE = 256


def prepared(scorers: Sequence[Scorer], layers: Sequence[Layer], pairs: Sequence[Pair]) -> list[Layer]:
    """The layers, with precomputed dissimilarities as square matrices. It refuses a matrix of the wrong kind."""
    layers = list(layers)
    kinds = {scorer.matrix_kind for scorer in scorers}
    if "kernel" in kinds:
        _check_kernels(layers, pairs)
    if "dissimilarity matrix" not in kinds:
        return layers
    uses = {(i, is_given) for each in scorers for pair in pairs for i, is_given in _uses(pair, each.options)}
    given = sorted(i for i, is_given in uses if is_given and not layers[i].distributed)
    # The labels of vectors name pairs of samples, and are lost in the square form.
    if vectors := [layers[i] for i in given if layers[i].width == 1]:
        check_same_rows(vectors)
    for i in given:
        matrix = _as_matrix(layers[i])
        if matrix is not layers[i] and (i, False) in uses:
            raise ValueError(
                f"{layers[i].title} is a vector of dissimilarities or has NaN on its diagonal, so it cannot serve "
                "as anything else too: compare it by rsa alone, and only as precomputed"
            )
        layers[i] = matrix
        if _kind(matrix) == "similarities":
            _refuse(
                [layers[j] for j in given if j <= i],
                "dissimilarity matrix",
                f"{matrix.title} holds similarities, not dissimilarities, since its diagonal is above its other "
                "entries: pass 1 minus a correlation matrix, or K[i, i] + K[j, j] - 2 K[i, j] of a kernel K",
            )
    return layers


def _uses(pair: Pair, options: Mapping[str, Any]) -> list[tuple[int, bool]]:
    return list(zip(pair, dissimilarity_sides(options), strict=True))


def stack_axes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """The sets of axes along which this shape could be a stack of squares or of vectors, likeliest first."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    squares = [ends for ends in (axes[-2:], axes[:2]) if len(ends) == 2 and shape[ends[0]] == shape[ends[1]] > 2]
    others = sorted({*axes}.difference(*squares), key=lambda axis: -shape[axis])
    vectors = [[axis] for axis in others if _samples_of(shape[axis])]
    stacks = dict.fromkeys(tuple(axis for axis in axes if axis not in own) for own in squares + vectors)
    return [] if () in stacks else list(stacks)


def _samples_of(pairs: int) -> int | None:
    """The n for which there are n(n − 1)/2 pairs."""
    n = (1 + math.isqrt(1 + 8 * pairs)) // 2
    return n if n * (n - 1) == 2 * pairs else None


def _as_matrix(layer: Layer) -> Layer:
    lengths = [length for length in layer.shape if length != 1]
    if len(lengths) == 1 and lengths[0] and (n := _samples_of(lengths[0])):
        # The vector, the matrix, and two masks of its triangle.
        reserve(8 * lengths[0] + (8 + 2) * n * n, f"the square form of {layer.title}")
        return Layer(_square_form(_copy(layer).ravel(), n), f"the square form of {layer.title}")
    if len(lengths) != 2 or lengths[0] != lengths[1] or not layer.n:
        stacks = stack_axes(layer.shape)
        remedy = f": if it is a stack of them along axis {stacks[0][0]}, give compare a list of them" if stacks else ""
        raise ValueError(
            f"{layer.title} has shape {layer.shape}, but precomputed dissimilarities must be square, "
            f"or a vector of n(n - 1)/2 for n samples{remedy}"
        )
    is_square = layer.shape == tuple(lengths)
    if is_square and not np.isnan(_inspected(layer).diagonal()).any():
        return layer
    reserve(8 * layer.n * layer.width, f"a copy of {layer.title}")
    matrix = Layer(_copy(layer).reshape(lengths), layer.title)
    # No score reads the diagonal, and the least value there cannot make the matrix look like similarities.
    unset = np.flatnonzero(np.isnan(matrix.data.diagonal()))
    matrix.data[unset, unset] = min(0, np.fmin.reduce(matrix.data, axis=None))
    if is_square:
        matrix.labels = layer.labels
    return matrix


def _copy(layer: Layer) -> Floats:
    return layer.values(np.float32 if layer.narrow else np.float64)


def _inspected(layer: Layer) -> Floats:
    """The part of a square matrix that some of the samples span."""
    step = math.ceil(layer.n / _INSPECTED_SAMPLES)
    return np.array([layer.block(row, row + 1).values()[0, ::step] for row in range(0, layer.n, step)])


def _kind(layer: Layer) -> Literal["similarities", "dissimilarities"] | None:
    """Whether samples score higher with themselves than with each other, as in every kernel, or lower."""
    if layer.distributed or not layer.n or layer.shape != (layer.n, layer.n):
        return None
    part = _inspected(layer)
    if not np.isfinite(part).all():
        return None
    own = part.diagonal() / 2
    below, above = np.count_nonzero(part < own + own[:, None]), np.count_nonzero(part > own + own[:, None])
    if max(below, above) <= _TELLING_SHARE * (below + above):
        return None
    return "similarities" if below > above else "dissimilarities"


def _check_kernels(layers: Sequence[Layer], pairs: Sequence[Pair]) -> None:
    """Centring turns distances into the negative of a kernel, so two of them align as two kernels do, but not one."""
    kinds = {i: _kind(layers[i]) for i in {i for pair in pairs for i in pair}}
    for i, j in (*pairs, *(pair[::-1] for pair in pairs)):
        if (kinds[i], kinds[j]) == ("dissimilarities", "similarities"):
            _refuse(
                [layers[i], layers[j]],
                "kernel",
                f"{layers[i].title} holds distances, since its diagonal is below its other entries, but "
                f"{layers[j].title} is a kernel: pass -D**2 / 2 for Euclidean distances D, or distances on both sides. "
                "If it is a kernel whose diagonal was cleared, put that back",
            )


def _refuse(matrices: Sequence[Layer], what: str, cause: str) -> NoReturn:
    """A matrix that is not even symmetric is the plainer fault, so it is named first."""
    for matrix in matrices:
        check_symmetric(in_memory(matrix, what), what)
    raise ValueError(cause)


def in_memory(layer: Layer, what: str) -> Layer:
    if layer.distributed:
        raise TypeError(f"{layer.title} is a Dask array, but a precomputed {what} must be in memory: compute() it")
    return layer.resident()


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
    if worst > _ASYMMETRY * largest:
        raise ValueError(
            f"{layer.title} is not symmetric, so it is no precomputed {what}: entries {place} and {place[::-1]} "
            f"differ by {worst:.3g}"
        )


def _square_form(triangle: Floats, n: int) -> Floats:
    """The symmetric matrix with these entries above a diagonal of zeros, row after row."""
    matrix, above = np.zeros((n, n), triangle.dtype), ~np.tri(n, dtype=bool)
    matrix[above] = matrix.T[above] = triangle
    return matrix
