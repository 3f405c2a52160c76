"""Canonical correlation analysis of one pair, with its weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from layersim import _parallel
from layersim._compare import ONE_PAIR, check_pair, pair_layers, screened_pair
from layersim._inputs import Layer, check_same_rows
from layersim._inputs.columns import UNKNOWN, Columns
from layersim._measures import canonical, direct
from layersim._measures.request import Request
from layersim._measures.study import Study
from layersim._routes.linalg import product, svd
from layersim._routes.moments import Margin
from layersim._studies import conclude
from layersim._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLOCK_ENTRIES = 2**21


class CCA:
    """The result of `cca` or `svcca`.

    Attributes
    ----------
    correlations : ndarray
        The canonical correlations, largest first: as many as the smaller rank.
    ranks : (int, int)
        The rank kept of x and of y.
    """

    _columns = (UNKNOWN, UNKNOWN)  # for a pickle that has none

    def __init__(
        self,
        correlations: Floats,
        ranks: tuple[int, int],
        margins: list[Margin],
        solve: Callable[[], list[Floats]],
        columns: tuple[Columns, Columns],
    ) -> None:
        self.correlations = correlations
        self.ranks = ranks
        self._margins, self._columns = margins, columns
        self._solve: Callable[[], list[Floats]] | None = solve

    @property
    def mean(self) -> float:
        """The mean correlation."""
        return float(np.add.reduce(self.correlations)) / len(self.correlations)

    @property
    def r2(self) -> float:
        """The mean squared correlation."""
        return float(np.square(self.correlations).mean())

    @functools.cached_property
    def _weights(self) -> list[Floats]:
        """In the layers' units. They cost more than the correlations, so they wait until they are asked for."""
        assert self._solve is not None
        return self._solve()

    @property
    def x_weights(self) -> Floats:
        """A column for each correlation, whose entry of largest magnitude is positive.

        The centred x times these has orthonormal columns. With a ridge, they are orthonormal in the regularised
        covariance instead.
        """
        return np.ldexp(self._weights[0], -self._margins[0].exponents[:, None])

    @property
    def y_weights(self) -> Floats:
        """As `x_weights`, with the signs that make the correlations positive."""
        return np.ldexp(self._weights[1], -self._margins[1].exponents[:, None])

    def transform(self, x: Any, y: Any, /) -> tuple[Floats, Floats]:
        """The canonical variables of any samples: each layer less its fitted mean, times its weights.

        Each layer must have the columns that were fitted, in their order.
        """
        layers = pair_layers(x, y)
        if layers[0].n == layers[1].n:
            check_same_rows(layers)
        return self._variables(layers[0], 0), self._variables(layers[1], 1)

    def _variables(self, layer: Layer, side: int) -> Floats:
        title, weights = layer.title, self._weights[side]
        if layer.width != len(weights):
            raise ValueError(f"{title} has shape {layer.shape}, but the analysis was of {len(weights)} features")
        self._columns[side].check(layer.columns(), (f"the fitted {'xy'[side]}", title))
        layer.require_finite()
        variables = np.empty((layer.n, weights.shape[1]))
        step = max(1, _BLOCK_ENTRIES // layer.width)
        for start in range(0, layer.n, step):
            deviations = self._margins[side].deviations(layer.block(start, start + step).values())
            variables[start : start + step] = product(deviations.T, weights)
        return variables

    def plot(self, **options: Any) -> Axes:
        """Draw the correlations and return the axes. The options are those of `layersim.plot.correlations`."""
        from layersim import plot

        return plot.correlations(self, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_weights": self._weights, "_solve": None}

    def __repr__(self) -> str:
        values = np.array2string(
            self.correlations, precision=3, threshold=6, edgeitems=3, separator=", ", suppress_small=True
        )
        return f"CCA(mean={self.mean:.4f}, r2={self.r2:.4f}, ranks={self.ranks}, correlations={values})"


def analyse(request: Request, x: Any, y: Any, outliers: str | None = None) -> CCA:
    layers = pair_layers(x, y) if outliers is None else screened_pair(request, x, y, outliers)
    screened = outliers == "drop"
    check_pair(request, layers)
    if (found := direct.analysis(request.question_about(layers), layers)) is None:
        return _analyse(request, Study(layers, ONE_PAIR), screened)
    fields, correlations, cosines, weights, margins = found
    direct.Answer(*fields).advise([layer.title for layer in layers], ONE_PAIR, request.measure.name, screened=screened)

    def solve() -> list[Floats]:
        return _weights(cosines, [functools.partial(product, each.T) for each in weights], len(correlations), 1.0)

    return CCA(correlations, cosines.shape, [Margin(*margins[0]), Margin(*margins[1])], solve, _columns_of(layers))


def _analyse(request: Request, study: Study, screened: bool) -> CCA:
    reduction = canonical.reduction_of(**request.options)
    found, scores = canonical.subspaces(study, reduction, reduction)
    if scores.undefined:
        conclude(study, request, [scores])

    pair, work = (0, 1), 4.0 * found.size**3
    (cosines,) = _parallel.each(found.cosines, [pair], work)
    (correlations,) = _parallel.each(lambda matrix: canonical.correlations(found, pair, matrix), [cosines], work)
    canonical.record(scores, study, found, pair, float(correlations.mean()), squared=False)
    conclude(study, request, [scores], screened=screened)

    bases = found.bases(pair)
    scale = math.sqrt(study.n - 1) if reduction.ridge else 1.0

    def solve() -> list[Floats]:
        maps = [basis.in_features for basis in bases]
        return _parallel.each(lambda matrix: _weights(matrix, maps, len(correlations), scale), [cosines], 2 * work)[0]

    return CCA(
        correlations,
        (bases[0].rank, bases[1].rank),
        [basis.margin for basis in bases],
        solve,
        _columns_of(study.layers),
    )


def _columns_of(layers: Sequence[Layer]) -> tuple[Columns, Columns]:
    return layers[0].columns(), layers[1].columns()


def _weights(cosines: Floats, maps: Sequence[Callable[[Floats], Floats]], count: int, scale: float) -> list[Floats]:
    """Each map goes from combinations of a layer's basis to weights on its features."""
    left, _, right = svd(cosines)
    x, y = maps[0](left[:, :count]), maps[1](right.T[:, :count])
    signs = np.copysign(scale, x[np.abs(x).argmax(axis=0), np.arange(x.shape[1])])
    return [x * signs, y * signs]
