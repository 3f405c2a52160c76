"""A basis of one layer's column space.

A layer is described by second moments in some coordinates. These are its own features, unless
- it has more features than samples: its principal components, found from its Gram matrix, then stand in for it;
- it is ill-conditioned: moments square the condition number, so a roughly whitened copy stands in, from a second pass.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer, Undefined
from layersim._memory import reserve
from layersim._native import core
from layersim._routes import moments, pairwise
from layersim._routes.grams import Grams, Kernel, framed
from layersim._routes.linalg import eigenpairs, eigenvalues, leading_eigenpairs, product, svd
from layersim._routes.moments import Margin, Moments
from layersim._routes.precision import RESOLUTION
from layersim._types import Floats

CONSTANT = "is constant, so the score is undefined: check that the layer is alive and that its samples differ"


class Reduction(NamedTuple):
    """How to turn a layer into a basis.

    "span" gives an orthonormal basis of its columns; "components" of its leading principal components; "ridge" whitens
    its regularised covariance; "none" leaves it as it is.
    """

    kind: str
    rtol: float = 1e-6
    ridge: float = 0.0
    variance: float = 1.0
    components: int | None = None


@dataclasses.dataclass
class Basis:
    """The basis is the layer's coordinates times `weights`."""

    weights: Floats | None  # None for the identity
    rank: int
    margin: Margin
    to_features: Callable[[Floats], Floats]  # from weights on the coordinates to weights on the layer's features
    loadings: Callable[[Floats], Floats]  # from the same to X̄ᵀ(the variables they give)
    condition: float = 1.0
    stand_in: Layer | None = None

    def combined(self, mixture: Floats) -> Floats:
        """Weights on the coordinates for these combinations of the basis."""
        return mixture if self.weights is None else product(self.weights.T, mixture)

    def in_features(self, mixture: Floats) -> Floats:
        """Weights on the layer's features for the same."""
        return self.to_features(self.combined(mixture))


def is_wide(layer: Layer) -> bool:
    return dimensions(layer.n, layer.width) < layer.width


def dimensions(n: int, width: int) -> int:
    """The side of the matrix to decompose: over the samples for a wide layer, and otherwise over the features."""
    return n if width > 1.25 * n + 16 else width


def _kept(values: Floats, reduction: Reduction, n: int) -> int:
    """How many of the squared singular values to keep."""
    return core.kept(values, reduction.rtol, reduction.variance, reduction.components or 0, n)


def _unit_scales(squares: Floats) -> Floats:
    return np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)


def from_moments(found: Moments, index: int, reduction: Reduction, accuracy: float) -> Basis:
    margin = found.margins[index]
    basis = Basis(None, len(margin.squares), margin, lambda w: w, lambda w: product(found.blocks[index, index], w))
    if reduction.kind == "none":
        return basis
    block = found.blocks[index, index]
    if reduction.kind != "components" and (quick := core.whiten(block, reduction.rtol)) and quick[0].shape[1] < found.n:
        basis.weights, basis.condition = quick
        basis.rank = basis.weights.shape[1]
    else:
        scales = _scales(block, reduction)
        scaled = block if reduction.kind == "components" else block * scales * scales[:, None]
        values, vectors = leading_eigenpairs(scaled, lambda values: _kept(values, reduction, found.n), accuracy)
        basis.rank = vectors.shape[1]
        basis.weights = vectors * (scales[:, None] / np.sqrt(values[: basis.rank]))
        basis.condition = math.sqrt(values[0] / values[basis.rank - 1])

    if reduction.kind == "ridge":
        regularised = block.copy()
        regularised.flat[:: len(block) + 1] += reduction.ridge * margin.trace / len(block)
        if quick := core.whiten(regularised, 0.0):
            basis.weights = quick[0]
        else:
            values, vectors = eigenpairs(block)
            live = values > RESOLUTION**2 * values[0]
            basis.weights = vectors[:, live] / np.sqrt(values[live] + reduction.ridge * margin.trace / len(block))
        basis.condition = 1.0
    return basis


def _scales(block: Floats, reduction: Reduction) -> Floats:
    return np.ones(len(block)) if reduction.kind == "components" else _unit_scales(block.diagonal().copy())


class _Projected:
    """A layer's deviations times a matrix, computed a block of rows at a time."""

    dtype = np.dtype(np.float64)

    def __init__(self, layer: Layer, margin: Margin, matrix: Floats) -> None:
        self._layer, self._margin, self._matrix = layer, margin, matrix
        self.shape = (layer.n, matrix.shape[1])

    def __getitem__(self, rows: slice) -> Floats:
        return product(self._margin.deviations(self._layer.block(rows.start, rows.stop).values()).T, self._matrix)


def refined(layer: Layer, found: Moments, index: int, reduction: Reduction) -> Basis:
    """As `from_moments`, with the accuracy of a QR factorisation of the data."""
    block, margin = found.blocks[index, index], found.margins[index]
    scales = _scales(block, reduction)
    values, vectors = eigenpairs(block * scales * scales[:, None])
    roots = np.sqrt(np.maximum(values, RESOLUTION**2 * values[0]))
    rough = vectors / roots * scales[:, None]
    stand_in = Layer(_Projected(layer, margin, rough), layer.title)
    if layer.distributed:
        from layersim._dask import cluster

        stand_in = Layer(
            cluster.mapped(layer, lambda part: _Projected(part, margin, rough)[0 : part.n], len(rough)), layer.title
        )

    second = moments.collect([stand_in], [(0, 0)])
    values, vectors = eigenpairs(
        np.ldexp(second.blocks[0, 0], second.margins[0].exponents + second.margins[0].exponents[:, None])
    )
    live = values > RESOLUTION**2 * values[0]
    lengths, vectors = np.sqrt(values[live]), vectors[:, live]
    # The scaled layer is an orthonormal basis times this, up to a rotation.
    left, singular, _ = svd(lengths[:, None] * vectors.T * roots)
    rank = _kept(singular**2, reduction, found.n)
    weights = product((vectors / lengths).T, left[:, :rank])

    def to_features(mixture: Floats) -> Floats:
        return product(rough.T, mixture)

    return Basis(weights, rank, margin, to_features, lambda w: product(block, to_features(w)), stand_in=stand_in)


def _graded_eigenpairs(source: core.Source, vectors: Floats) -> tuple[Floats, Floats]:
    """Those of XXᵀ, with the accuracy of a QR factorisation of X, given rough eigenvectors.

    Turned by these, the samples are nearly orthogonal, so their Gram matrix is accurate relative to its own diagonal.
    """
    n, width = source.shape
    gram = np.zeros((n, n))
    for first in range(0, width, step := max(n, 2**21 // n)):
        block = np.empty((n, min(step, width - first)))
        source.copy_into(0, block, threads(), first)
        turned = product(block, vectors)
        gram += product(turned, turned)
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-32 * gram.trace()))
    values, mixture = eigenpairs(gram / lengths / lengths[:, None])
    left, singular, _ = svd(lengths[:, None] * mixture * np.sqrt(values))
    return singular**2, product(vectors.T, left)


def from_gram(layer: Layer, reduction: Reduction, accuracy: float = 1e-9) -> Basis:
    """For a wide layer, with no p × p array."""
    layer = layer if layer.distributed else layer.resident()
    n = layer.n
    reserve(5 * 8 * n * n + 64 * layer.width, f"the principal components of {layer.title}", "use fewer samples")
    source = framed(layer, "euclidean")
    squares = source.column_squares(threads())
    margin = Margin(source.exponent, source.exponents, source.shift, source.residual, squares)
    if margin.trace == 0:
        raise Undefined(layer, CONSTANT)

    def gram(of: core.Source) -> Floats:
        return pairwise.matrix(Grams([of], "float64"), Kernel("linear", 0))

    gain = _unit_scales(squares) if reduction.kind == "span" else np.ones(layer.width)
    scaled = source.with_gain(gain) if reduction.kind == "span" else source
    # Without a cut of its own, a reduction keeps all that is above the rounding of the data.
    cut = reduction if reduction.kind in ("span", "components") else Reduction("span", 1e-14)
    matrix = gram(scaled)
    values, vectors = leading_eigenpairs(matrix, lambda values: _kept(values, cut, n), accuracy)
    # A correlation feels the squared condition number, and a sum of singular values only the condition number.
    if cut is reduction:
        inexact = values[vectors.shape[1] - 1] * accuracy < 2e-16 * values[0] or reduction.rtol < RESOLUTION
    else:
        inexact = math.sqrt(values[n - 2] / values[0]) * accuracy < 1e-13 and accuracy < 1e-7
    if inexact and not layer.distributed:
        values, vectors = _graded_eigenpairs(scaled, eigenpairs(matrix)[1])
    elif cut is not reduction:
        cut = Reduction("span", math.sqrt(n * 2e-16))
    rank = count = min(_kept(values, cut, n), vectors.shape[1])
    if reduction.kind == "ridge":
        rank = _kept(eigenvalues(gram(source.with_gain(_unit_scales(squares)))), reduction, n)
    values, scores = values[:count], vectors[:, :count] * np.sqrt(values[:count])
    ridge = reduction.ridge * margin.trace / layer.width
    weights = None if reduction.kind == "none" else np.diag(1 / np.sqrt(values + ridge))

    def with_features(variables: Floats) -> Floats:
        """X̄ᵀ variables"""
        reserve(16 * layer.width * variables.shape[1], f"the weights of {layer.title}")
        if not np.array_equal(source.column_squares(threads()), squares):
            raise RuntimeError(f"{layer.title} was modified after the call, and its weights are computed on first use")
        if layer.distributed:
            return source.transposed_times(variables)  # type: ignore[attr-defined, no-any-return]
        found = moments.of_sources([source, core.Source(variables)], [(0, 1)]).moments
        return np.ldexp(found.blocks[0, 1], found.margins[1].exponents)

    return Basis(
        weights,
        rank,
        margin,
        lambda mixture: gain[:, None] ** 2 * with_features(product((scores / values).T, mixture)),
        lambda mixture: with_features(product(scores.T, mixture)),
        stand_in=Layer(scores, layer.title),
    )
