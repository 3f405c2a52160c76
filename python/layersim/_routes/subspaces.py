"""Bases of the layers' column spaces, and the cosines between them: what the CCA family is made of.

A layer is described by second moments in some coordinates. These are its own features, unless
- it has more features than samples: its principal components, found from its Gram matrix, then stand in for it;
- it is ill-conditioned: moments square the condition number, so a roughly whitened copy stands in, from a second pass.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from layersim import _parallel
from layersim._config import threads
from layersim._inputs import Layer, Undefined
from layersim._memory import reserve
from layersim._native import core
from layersim._routes import moments, pairwise
from layersim._routes.grams import Grams, Kernel, framed
from layersim._routes.moments import Margin, Moments
from layersim._types import Floats, Pair

CONSTANT = "is constant, so the score is undefined: check that the layer is alive and that its samples differ"
# Moments resolve singular values only down to the root of the rounding error.
RESOLUTION = 1e-7


def product(a: Floats, b: Floats) -> Floats:
    """aᵀb"""
    return core.product(a, b, threads())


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


def is_wide(layer: Layer) -> bool:
    return layer.width > 1.25 * layer.n + 16


def eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Largest first."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _kept(values: Floats, reduction: Reduction, n: int) -> int:
    """How many of the squared singular values to keep."""
    rank = min(int(np.count_nonzero(values > reduction.rtol**2 * values[0])), n - 1)
    if reduction.kind != "components":
        return rank
    if reduction.components is not None:
        return min(rank, reduction.components)
    left = np.cumsum(values[::-1])[::-1]  # left[k] is what keeping k leaves out
    return min(rank, max(1, int(np.count_nonzero(left > (1 - reduction.variance) * left[0]))))


def _unit_scales(squares: Floats) -> Floats:
    return np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)


def from_moments(found: Moments, index: int, reduction: Reduction) -> Basis:
    block, margin = found.blocks[index, index], found.margins[index]
    basis = Basis(None, len(block), margin, lambda weights: weights, lambda weights: product(block, weights))
    if reduction.kind == "none":
        return basis
    if reduction.kind != "components" and (quick := core.whiten(block, reduction.rtol)) and quick[0].shape[1] < found.n:
        basis.weights, basis.condition = quick
        basis.rank = basis.weights.shape[1]
    else:
        scales = _scales(block, reduction)
        values, vectors = eigenpairs(block * scales * scales[:, None])
        basis.rank = _kept(values, reduction, found.n)
        basis.weights = vectors[:, : basis.rank] / np.sqrt(values[: basis.rank]) * scales[:, None]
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

    second = moments.collect([stand_in], [(0, 0)])
    values, vectors = eigenpairs(
        np.ldexp(second.blocks[0, 0], second.margins[0].exponents + second.margins[0].exponents[:, None])
    )
    live = values > RESOLUTION**2 * values[0]
    lengths, vectors = np.sqrt(values[live]), vectors[:, live]
    # The scaled layer is an orthonormal basis times this, up to a rotation.
    left, singular, _ = np.linalg.svd(lengths[:, None] * vectors.T * roots, full_matrices=False)
    rank = _kept(singular**2, reduction, found.n)
    weights = product((vectors / lengths).T, left[:, :rank])

    def to_features(mixture: Floats) -> Floats:
        return product(rough.T, mixture)

    return Basis(weights, rank, margin, to_features, lambda w: product(block, to_features(w)), stand_in=stand_in)


def from_gram(layer: Layer, reduction: Reduction) -> Basis:
    """For a wide layer, with no p × p array."""
    layer = layer.resident()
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
    matrix = gram(source.with_gain(gain) if reduction.kind == "span" else source)
    values, vectors = eigenpairs(matrix)
    if reduction.kind in ("span", "components"):
        rank = count = _kept(values, reduction, n)
    else:
        rank = count = min(n - 1, int(np.count_nonzero(values > 1e-15 * values[0])))
    if reduction.kind == "ridge":
        standardised = gram(source.with_gain(_unit_scales(squares)))
        rank = _kept(np.maximum(np.linalg.eigvalsh(standardised)[::-1], 0), reduction, n)
    values, scores = values[:count], vectors[:, :count] * np.sqrt(values[:count])
    ridge = reduction.ridge * margin.trace / layer.width
    weights = None if reduction.kind == "none" else np.diag(1 / np.sqrt(values + ridge))

    def with_features(variables: Floats) -> Floats:
        """X̄ᵀ variables"""
        reserve(16 * layer.width * variables.shape[1], f"the weights of {layer.title}")
        if not np.array_equal(source.column_squares(threads()), squares):
            raise RuntimeError(f"{layer.title} was modified after the call, and its weights are computed on first use")
        found, _ = moments.of_sources([source, core.Source(variables)], [(0, 1)])
        return np.ldexp(found.blocks[0, 1], found.margins[1].exponents)

    return Basis(
        weights,
        rank,
        margin,
        lambda mixture: gain[:, None] ** 2 * with_features(product((scores / values).T, mixture)),
        lambda mixture: with_features(product(scores.T, mixture)),
        stand_in=Layer(scores, layer.title),
    )


class Subspaces:
    """The bases of some layers under some reductions, and the products of each pair of them."""

    def __init__(
        self,
        layers: Sequence[Layer],
        pairs: Sequence[Pair],
        reductions: tuple[Reduction, Reduction],
        own_moments: Callable[[], Moments],
        *,
        rereadable: bool,
        double: bool,
    ) -> None:
        """The reductions are for the first and the second layer of each pair. `own_moments` gives those of the layers'
        own features, which a stream has already, and several measures share."""
        self._layers, self.reductions = layers, reductions
        self.undefined: dict[int, str] = {}
        self.saturated: dict[tuple[int, Reduction], str] = {}  # bases that span all centred vectors, with the cause
        self.all_bases: dict[tuple[int, Reduction], Basis] = {}

        wanted = list(dict.fromkeys(key for pair in pairs for key in zip(pair, reductions, strict=True)))
        wide = {i for i, _ in wanted if rereadable and is_wide(layers[i])}
        size = max(min(layers[i].width, layers[i].n) if i in wide else layers[i].width for i, _ in wanted)
        reserve(
            8 * size**2 * (len(wanted) + 6 + (len(pairs) + len(wanted) if wide else 0)),
            f"decomposing layers of up to {size:,} dimensions",
            "pool the features",
            divisible=len(pairs) > 1 and rereadable,
        )
        if any(reduction.rtol < RESOLUTION for reduction in reductions) and (wide or not rereadable):
            raise ValueError(f"rtol must be at least {RESOLUTION} for a stream, or for more features than samples")
        self._found, places = self._narrow_moments(pairs, wide, own_moments)

        def reduce(key: tuple[int, Reduction]) -> Basis | Undefined:
            i, reduction = key
            try:
                if i in wide:
                    return from_gram(layers[i], reduction)
                assert self._found is not None
                if self._found.margins[places[i]].trace == 0:
                    return Undefined(layers[i], CONSTANT)
                basis = from_moments(self._found, places[i], reduction)
                inexact = basis.condition > (2e3 if double else 3e4) or reduction.rtol < RESOLUTION
                if inexact and rereadable and reduction.kind in ("span", "components"):
                    return refined(layers[i], self._found, places[i], reduction)
            except Undefined as error:
                return error
            return basis

        for key, result in zip(wanted, _parallel.each(reduce, wanted, 3.0 * size**3), strict=True):
            if isinstance(result, Undefined):
                self.undefined[key[0]] = result.cause
            else:
                self.all_bases[key] = result
        self._places, self.size = places, size
        self._crossed: dict[Pair, Floats] = {}

    def _narrow_moments(
        self, pairs: Sequence[Pair], wide: set[int], own_moments: Callable[[], Moments]
    ) -> tuple[Moments | None, dict[int, int]]:
        narrow = [i for i in range(len(self._layers)) if i not in wide]
        places = {i: place for place, i in enumerate(narrow)}
        if not wide or not narrow:
            return (own_moments() if narrow else None), places
        blocks = [(places[i], places[j]) for i, j in moments.with_diagonal(pairs) if i in places and j in places]
        return moments.collect([self._layers[i] for i in narrow], blocks), places

    def defined(self, pairs: Sequence[Pair]) -> list[Pair]:
        usable = self.all_bases.keys() - self.saturated.keys()
        return [(i, j) for i, j in pairs if (i, self.reductions[0]) in usable and (j, self.reductions[1]) in usable]

    def bases(self, pair: Pair) -> tuple[Basis, Basis]:
        return self.all_bases[pair[0], self.reductions[0]], self.all_bases[pair[1], self.reductions[1]]

    def cross_stand_ins(self, pairs: Sequence[Pair]) -> None:
        """One more pass, for those of these pairs in which a layer has a stand-in."""
        pairs = [pair for pair in pairs if any(basis.stand_in for basis in self.bases(pair))]
        if not pairs:
            return
        ends = [
            [basis.stand_in or self._layers[i] for i, basis in zip(pair, self.bases(pair), strict=True)]
            for pair in pairs
        ]
        layers = list({id(layer): layer for both in ends for layer in both}.values())
        links = [(layers.index(first), layers.index(second)) for first, second in ends]
        found = moments.collect(layers, sorted({(min(link), max(link)) for link in links}))
        for pair, link in zip(pairs, links, strict=True):
            # This pass chose its own units.
            first, second = (
                found.margins[place].exponents - (0 if basis.stand_in else basis.margin.exponents)
                for place, basis in zip(link, self.bases(pair), strict=True)
            )
            self._crossed[pair] = np.ldexp(found.block(*link), first[:, None] + second)

    def cosines(self, pair: Pair) -> Floats:
        """The first layer's basis, transposed, times the second's."""
        if pair in self._crossed:
            cross = self._crossed[pair]
        else:
            assert self._found is not None
            cross = self._found.block(self._places[pair[0]], self._places[pair[1]])
        for basis in self.bases(pair):
            cross = cross.T if basis.weights is None else product(cross, basis.weights)
        return cross if cross.strides[1] == cross.itemsize and cross.strides[0] > 0 else np.ascontiguousarray(cross)
