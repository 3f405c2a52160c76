"""Canonical correlation analysis of one pair, with its weights."""

import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from layersim._compare import pair_layers, screened_pair
from layersim._comparison import Comparison
from layersim._config import Settings, settings, threads
from layersim._inputs import Layer, check_same_rows
from layersim._inputs.columns import UNKNOWN, Columns
from layersim._measures.scorer import Scorer
from layersim._native import core
from layersim._passes.totals import ColumnStats
from layersim._scoring import ONE_PAIR, pair_summaries
from layersim._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLOCK_ENTRIES = 2**21

# Results that release 0.1.0 pickled know the statistics by this name. A pickle imports this module first.
sys.modules["layersim._routes.moments"] = types.SimpleNamespace(Margin=ColumnStats, __spec__=None)  # type: ignore[assignment]


class CCA:
    """The result of `cca` or `svcca`.

    Attributes
    ----------
    correlations : ndarray
        The canonical correlations, largest first: as many as the smaller rank.
    ranks : (int, int)
        The rank kept of x and of y.
    """

    def __init__(
        self,
        correlations: Floats,
        ranks: tuple[int, int],
        solve: Callable[[Settings], tuple[tuple[Any, Floats], ...]],
        columns: tuple[Columns, Columns],
    ) -> None:
        """`solve` gives each layer's statistics, and its weights in their units."""
        self.correlations = correlations
        self.ranks = ranks
        self._solve, self._columns = solve, columns

    @property
    def mean(self) -> float:
        """The mean correlation."""
        return float(np.add.reduce(self.correlations)) / len(self.correlations)

    @property
    def r2(self) -> float:
        """The mean squared correlation."""
        return float(np.square(self.correlations).mean())

    @functools.cached_property
    def _fit(self) -> list[tuple[ColumnStats, Floats]]:
        """The weights cost more than the correlations, so they wait until they are asked for."""
        return [(ColumnStats(*stats), weights) for stats, weights in self._solve(settings())]

    def _weights_of(self, side: int) -> Floats:
        stats, weights = self._fit[side]
        return np.ldexp(weights, -stats.exponents[:, None])

    @property
    def x_weights(self) -> Floats:
        """A column for each correlation, whose entry of largest magnitude is positive.

        The centred x times these has orthonormal columns. With a ridge, they are orthonormal in the regularised
        covariance instead.
        """
        return self._weights_of(0)

    @property
    def y_weights(self) -> Floats:
        """As `x_weights`, with the signs that make the correlations positive."""
        return self._weights_of(1)

    def transform(self, x: Any, y: Any, /) -> tuple[Floats, Floats]:
        """The canonical variables of any samples: each layer less its fitted mean, times its weights.

        Each layer must have the columns that were fitted, in their order.
        """
        layers = pair_layers(x, y)
        if layers[0].n == layers[1].n:
            check_same_rows(layers)
        return self._variables(layers[0], 0), self._variables(layers[1], 1)

    def _variables(self, layer: Layer, side: int) -> Floats:
        title, (stats, weights) = layer.title, self._fit[side]
        if layer.width != len(weights):
            raise ValueError(f"{title} has shape {layer.shape}, but the analysis was of {len(weights)} features")
        self._columns[side].check(layer.columns(), (f"the fitted {'xy'[side]}", title))
        layer.require_finite()
        variables = np.empty((layer.n, weights.shape[1]))
        step = max(1, _BLOCK_ENTRIES // layer.width)
        for start in range(0, layer.n, step):
            part = layer.block(start, start + step)
            variables[start : start + step] = core.transformed(part, ("euclidean", stats, None, weights), threads())
        return variables

    def plot(self, **options: Any) -> Axes:
        """Draw the correlations and return the axes. The options are those of `layersim.plot.correlations`."""
        from layersim import plot

        return plot.correlations(self, **options)

    def __getstate__(self) -> dict[str, Any]:
        stats, weights = zip(*self._fit, strict=True)
        return {
            "correlations": self.correlations,
            "ranks": self.ranks,
            "_columns": self._columns,
            "_margins": stats,
            "_weights": weights,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.correlations, self.ranks = state["correlations"], state["ranks"]
        self._columns = state.get("_columns", (UNKNOWN, UNKNOWN))
        self._fit = list(zip(state["_margins"], state["_weights"], strict=True))

    def __repr__(self) -> str:
        values = np.array2string(
            self.correlations, precision=3, threshold=6, edgeitems=3, separator=", ", suppress_small=True
        )
        return f"CCA(mean={self.mean:.4f}, r2={self.r2:.4f}, ranks={self.ranks}, correlations={values})"


def analyse(scorer: Scorer, x: Any, y: Any, outliers: str | None = None) -> CCA:
    layers = screened_pair(scorer, x, y, outliers)
    comparison = Comparison(layers, ONE_PAIR, [scorer])
    (summary,) = pair_summaries(comparison, scorer, screened=outliers == "drop")
    solve = comparison.explained(comparison.core.canonical_weights, scorer.query)
    ranks = summary.ranks[0][0], summary.ranks[1][1]
    return CCA(summary.cells[0].values, ranks, solve, (layers[0].columns(), layers[1].columns()))
