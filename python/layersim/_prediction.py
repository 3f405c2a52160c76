"""How well one layer accounts for each unit of another: by its best single unit, or by a regression on them all."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layersim._compare import checked_pair, score_pair, screen
from layersim._comparison import Comparison
from layersim._inputs import check_same_rows
from layersim._measures import prediction
from layersim._measures.scorer import Scorer, scorer_for
from layersim._native import core
from layersim._scoring import ONE_PAIR, pair_summaries
from layersim._types import Floats


@dataclasses.dataclass(frozen=True, eq=False)
class UnitMatches:
    """The result of `match_units`.

    Attributes
    ----------
    indices : ndarray of shape (p,)
        For each unit of x, its partner in y, or −1 if it has none.
    correlations : ndarray of shape (p,)
        With that partner. It is 0 for a constant unit, and NaN for one that `one_to_one` leaves over.
    score : float
        Their mean, without those left over.
    """

    indices: NDArray[np.intp]
    correlations: Floats
    score: float

    def __repr__(self) -> str:
        matched = np.count_nonzero(self.indices >= 0)
        return f"UnitMatches(score={self.score:.4f}, {matched:,} of {len(self.indices):,} units matched)"


@dataclasses.dataclass(frozen=True, eq=False)
class Predictivity:
    """The result of `predictivity`.

    Attributes
    ----------
    score : float
        The mean over folds of the median correlation.
    correlations, r2 : ndarray of shape (folds, targets)
        On each fold's held-out rows. They are NaN where a target is constant there, and the median leaves those out.
    alphas : ndarray of shape (folds,)
        The penalty that each fold chose.
    """

    score: float
    correlations: Floats
    r2: Floats
    alphas: Floats

    def __repr__(self) -> str:
        folds, targets = self.correlations.shape
        alphas = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (self.alphas.min(), self.alphas.max())))
        return f"Predictivity(score={self.score:.4f}, {folds} folds, {targets:,} targets, alpha {alphas})"


def _matches(units: core.UnitCorrelations) -> UnitMatches:
    indices, correlations = prediction.matches(units)
    return UnitMatches(indices, correlations, prediction.mean_of_matched(correlations))


def _predictivity(fits: core.Predictions) -> Predictivity:
    return Predictivity(prediction.median_correlation(fits), fits.correlations, fits.r2, fits.alphas)


def _result[T: (UnitMatches, Predictivity)](
    of_cell: Callable[[Any], T],
    scorer: Scorer,
    pair: tuple[Any, Any],
    titles: tuple[str, str],
    outliers: str | None,
    **per_row: Any,
) -> T:
    """Scores the pair as any other, with a formula that keeps all that it finds."""
    results: list[T] = []

    def formula(cell: Any) -> float:
        if not results:
            results.append(of_cell(cell))
        return results[0].score

    scorer = scorer._replace(measure=scorer.measure._replace(formula=formula))
    if outliers is None and prediction.RowLabels not in map(type, scorer.options.values()):
        score_pair(scorer, *pair, titles=titles)
    else:
        layers = checked_pair(scorer, *pair, titles=titles)
        check_same_rows(layers, **per_row)
        layers, kept, _ = screen([scorer], layers, [None, None], [0, 1], outliers)
        scorer = scorer.for_rows(kept)
        pair_summaries(Comparison(layers, ONE_PAIR, [scorer]), scorer, screened=outliers == "drop")
    return results[0]


def match_units(x: Any, y: Any, /, *, one_to_one: bool = False, outliers: str | None = None) -> UnitMatches:
    """For each unit of `x`, the unit of `y` that correlates most with it (Li et al. 2016).

    Parameters
    ----------
    x, y : array-like
        Two layers on the same samples, with a unit in each column.
    one_to_one : bool
        Use no unit twice: take the min(p, q) pairs whose correlations have the largest sum. This needs SciPy, and
        the p × q matrix of correlations.
    outliers : {"drop", "keep"}, optional
        As in `cka`.

    Returns
    -------
    UnitMatches

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> match_units(x, x[:, ::-1]).indices
    array([2, 1, 0])
    """
    return _result(_matches, scorer_for("match_units", one_to_one=one_to_one), (x, y), ("x", "y"), outliers)


def predictivity(
    target: Any,
    predictors: Any,
    /,
    *,
    alphas: ArrayLike | None = None,
    folds: int | ArrayLike = 5,
    groups: ArrayLike | None = None,
    outliers: str | None = None,
) -> Predictivity:
    """How well ridge regression on `predictors` predicts each column of `target`, on rows that it has not seen.

    Parameters
    ----------
    target, predictors : array-like
        The same samples in their rows, such as a brain's recordings and a layer. No target may be constant.
    alphas : float or sequence of floats, optional
        The penalties to choose from, as in scikit-learn. Each fold takes the one with the least leave-one-out squared
        error on its training rows. The default ones follow the predictors' scale.
    folds : int or array-like
        The number of consecutive parts to cut the rows into, or each row's fold. Rows are never shuffled.
    groups : array-like, optional
        A label for each row, such as its text or run. No group is split between folds.
    outliers : {"drop", "keep"}, optional
        As in `cka`.

    Returns
    -------
    Predictivity

    Examples
    --------
    >>> predictivity(voxels, layer, groups=run_of_scan).score
    """
    scorer = scorer_for("predictivity", alphas=alphas, folds=folds, groups=groups)
    titles = "target", "predictors"
    return _result(_predictivity, scorer, (target, predictors), titles, outliers, folds=folds, groups=groups)
