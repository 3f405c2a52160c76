"""Measures that are the cosine between two n × n matrices, which are built once and then only indexed or summed."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer, Undefined
from layersim._measures import alignment, rsa
from layersim._measures.formulas import Products
from layersim._measures.request import Request
from layersim._memory import reserve
from layersim._native import core
from layersim._precomputed import square_form
from layersim._resampling.groups import Indices
from layersim._resampling.jackknife import Blocks, Kept
from layersim._routes import pairwise
from layersim._routes.grams import Grams, Kernel, framed
from layersim._routes.linalg import product
from layersim._types import Floats

_ORDERS_AT_ONCE = 64
# The median of a resample is taken to move as the mean of this central share of the distances does. The median itself
# moves in jumps, which would pass for interactions between blocks.
_CENTRAL = 0.1
_NUDGE = 1e-4  # of σ², for the score's derivative


def serves(request: Request) -> bool:
    return request.measure.formula is not None


def is_the_only_way(request: Request) -> bool:
    """Whether the input or the ranks are n × n anyway."""
    return any(request.precomputed) or request.options.get("method") == "spearman"


def size(request: Request, n: int) -> int:
    return 8 * n * n * (6 if request.options.get("kernel") == "rbf" else 3)


def _inner(a: Floats, b: Floats) -> float:
    return float(np.einsum("ij,ij->i", a, b).sum())


class Kernels:
    """Both layers' centred matrices, each in units of its own."""

    def __init__(self, request: Request, layers: Sequence[Layer]) -> None:
        self._measure, self._options, self._layers = request.measure, request.options, layers
        self._of_dissimilarities = request.measure.shortcut == "dissimilarities"
        self._debiased = bool(self._options.get("debiased"))
        self._n = n = layers[0].n
        reserve(size(request, n), f"resampling all pairs of {n:,} samples", "use fewer samples")
        self._gaussians: list[_Gaussian] = []
        self._matrices, self._log_scales = zip(*map(self._build, range(2), layers), strict=True)
        for matrix in self._matrices:
            self._centre(matrix)
        self._norms = [_inner(matrix, matrix) for matrix in self._matrices]

    def _build(self, side: int, layer: Layer) -> tuple[Floats, float]:
        """The matrix, and the binary logarithm of its unit where the measure is HSIC."""
        kernel = self._options.get("kernel")
        if self._of_dissimilarities:
            metric = str(np.broadcast_to(self._options["metric"], 2)[side])
            is_ranked = self._options["method"] == "spearman"
            triangle = rsa.ranks(layer, metric) if is_ranked else rsa.dissimilarities(layer, metric)[0]
            return square_form(triangle, layer.n), 0
        if layer.gradient:
            grams = Grams([framed(layer, "uncentred"), framed(layer.gradient, "uncentred")], "float64")
            return pairwise.matrix(grams, Kernel("product", 0, 1)), 0
        if kernel == "precomputed":
            grams = Grams([framed(layer, "precomputed")], "float64", given=[True])
            return pairwise.matrix(grams, Kernel("linear", 0)), grams.exponents[0]
        grams = Grams([framed(layer, "euclidean")], "float64")
        if kernel == "rbf":
            self._gaussians.append(_Gaussian(grams, self._options))
            return self._gaussians[side].kernel()
        kind = "distance" if self._measure.shortcut == "distances" else "linear"
        return pairwise.matrix(grams, Kernel(kind, 0)), 2 * grams.exponents[0]

    def _centre(self, matrix: Floats) -> Floats:
        n, hollow = self._n, self._debiased or self._of_dissimilarities
        # An outlying row leaves rounding errors as large as the other entries' digits, which a second round removes.
        for _ in range(2):
            if hollow:
                np.fill_diagonal(matrix, 0)
            if self._of_dissimilarities:
                matrix -= matrix.sum() / (n * (n - 1))
            else:
                first, second = self._divisors(n)
                rows = matrix.sum(axis=1)
                effects = (rows - rows.sum() / (2 * second)) / first
                matrix -= effects
                matrix -= effects[:, None]
        if hollow:
            np.fill_diagonal(matrix, 0)
        return matrix

    def _divisors(self, n: Any) -> tuple[Any, Any]:
        return (n - 2, n - 1) if self._debiased else (n, n)

    def _scores(self, products: Any, norms: Sequence[Any], n: Any, log_scale: float) -> Any:
        assert self._measure.formula is not None
        return self._measure.formula(Products(products, norms[0], norms[1], n, log_scale, self._debiased))

    def shuffled(self, orders: Iterable[Indices]) -> Iterator[float]:
        (first, second), remaining = self._matrices, iter(orders)
        while some := list(itertools.islice(remaining, _ORDERS_AT_ONCE)):
            products = core.permuted_products(first, second, np.array(some, np.int32), threads())
            yield from self._scores(products, self._norms, self._n, sum(self._log_scales))

    def resampled(self, blocks: Blocks) -> Callable[[Kept], Floats]:
        """Scores from the matrices' sums over blocks of rows and columns. Spearman's ranks stay those of all rows."""
        members = np.eye(blocks.count + 1)[blocks.of_row]

        def block_sums(matrix: Floats) -> Floats:
            return product(product(matrix, members), members)

        pairs = [(0, 1), (0, 0), (1, 1)]
        row_sums = [product(members, matrix) for matrix in self._matrices]
        totals = [block_sums(self._matrices[i] * self._matrices[j]) for i, j in pairs]
        moving = [(side, each) for side, each in enumerate(self._gaussians) if each.width.relative]
        pulls = [self._slope(side) * block_sums(each.pulls()) for side, each in moving]

        def scores(kept: Kept) -> Floats:
            weights, n = kept.T.astype(np.float64), kept @ blocks.sizes

            def over_kept(sums: Floats) -> Any:
                return np.einsum("br,br->r", product(sums, weights), weights)

            rows = [product(weights, sums) * kept[:, blocks.of_row] for sums in row_sums]
            centred = []
            for (i, j), total in zip(pairs, totals, strict=True):
                grand = rows[i].sum(axis=1) * rows[j].sum(axis=1)
                if self._of_dissimilarities:
                    centred.append(over_kept(total) - grand / (n * (n - 1)))
                else:
                    first, second = self._divisors(n)
                    centred.append(over_kept(total) - (2 * (rows[i] * rows[j]).sum(axis=1) - grand / second) / first)
            for layer, left, norm in zip(self._layers, centred[1:], self._norms, strict=True):
                if self._measure.normalised and left.min() < 1e-12 * norm:
                    raise Undefined(layer, "is as good as constant")
            found: Floats = self._scores(centred[0], centred[1:], n, sum(self._log_scales))
            return sum((over_kept(each) / n**2 for each in pulls), found)

        return scores

    def _slope(self, side: int) -> float:
        """The score's derivative in the logarithm of one layer's σ²."""
        nudged, log_scale = self._gaussians[side].kernel(1 + _NUDGE)
        nudged, other = self._centre(nudged), self._matrices[1 - side]
        norms = _inner(nudged, nudged), self._norms[1 - side]
        after = self._scores(_inner(nudged, other), norms, self._n, log_scale + self._log_scales[1 - side])
        return (
            float(after - self._scores(_inner(*self._matrices), self._norms, self._n, sum(self._log_scales))) / _NUDGE
        )


class _Gaussian:
    """One layer's squared distances, from which its RBF kernel follows."""

    def __init__(self, grams: Grams, options: Mapping[str, Any]) -> None:
        self._squares = pairwise.matrix(grams, Kernel("squared_distance", 0))
        (self.width,) = alignment.widths_of(options.get("bandwidth"), options.get("sigma"))
        self._low, median, self._high = np.quantile(self._squares, [(1 - _CENTRAL) / 2, 0.5, (1 + _CENTRAL) / 2])
        self._median = median or 1.0
        self._rate = self.width.rate(self._median, grams.exponents[0])
        # Without its diagonal a kernel may be scaled, and must be: at small widths it would underflow.
        self._floor = self._squares[~np.eye(grams.n, dtype=bool)].min() if options["debiased"] else 0.0

    def kernel(self, stretch: float = 1.0) -> tuple[Floats, float]:
        """K − 1, which keeps its digits at large widths, for σ² times `stretch`; and its unit's logarithm."""
        rate = self._rate / stretch
        matrix = self._floor - self._squares
        np.minimum(matrix, 0, out=matrix)
        with np.errstate(over="ignore"):
            matrix *= rate
        return np.expm1(matrix, out=matrix), -rate * self._floor / math.log(2)

    def pulls(self) -> Floats:
        """Their mean over a resample's pairs is how far the logarithm of its median has moved."""
        pulls: Floats = np.clip(self._squares, self._low, self._high)
        pulls -= pulls.mean()
        pulls /= _CENTRAL * self._median
        return pulls
