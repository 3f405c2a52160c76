"""The measures that say how well one layer's units are accounted for by another's: their options and formulas."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require, warn
from layersim._inputs.arrays import loaded
from layersim._inputs.classes import class_numbers
from layersim._measures import options
from layersim._native import core
from layersim._types import Floats

# Matching units


def check_match(one_to_one: Any) -> dict[str, Any]:
    return {"one_to_one": options.flag("one_to_one", one_to_one)}


def ask_matches(one_to_one: bool) -> core.Query:
    if one_to_one:
        require("scipy.optimize", "files")  # now, and not after the pass over the layers
    return core.unit_correlations(whole=one_to_one)


def matches(units: core.UnitCorrelations) -> tuple[NDArray[np.intp], Floats]:
    """Each unit's partner and their correlation, or −1 and NaN for one that an assignment leaves over."""
    if units.all is None:
        return units.indices, units.best
    rows, columns = require("scipy.optimize", "files").linear_sum_assignment(units.all, maximize=True)
    indices, correlations = np.full(len(units.all), -1, np.intp), np.full(len(units.all), np.nan)
    indices[rows], correlations[rows] = columns, units.all[rows, columns]
    return indices, correlations


def mean_of_matched(correlations: Floats) -> float:
    return float(correlations[~np.isnan(correlations)].mean())


def mean_match(units: core.UnitCorrelations) -> float:
    return mean_of_matched(matches(units)[1])


# Predictivity

_AS_GOOD_AS_EXACT = 0.999
_AT_FLOOR = (
    "predictivity took the least alpha that rounding allows for nearly singular predictors, 1e-9 of their sum of "
    "squares, so it ignores any weaker directions: if the predictors differ greatly in scale, standardise them"
)


class RowLabels(tuple[int, ...]):
    """An option that has a number for each row. It is too long to print in a grid's title."""

    def __repr__(self) -> str:
        return f"<{len(set(self))} labels>"

    def among(self, kept: NDArray[np.bool_]) -> RowLabels:
        """Those of the rows that are kept. Any of another length are left for the measure to refuse."""
        return RowLabels(np.asarray(self)[kept].tolist()) if len(self) == len(kept) else self


def _row_labels(labels: Any, name: str, *, in_order: bool = False) -> RowLabels:
    """Numbered from 0, by first appearance or else `in_order` of the labels themselves."""
    if len(shape := np.shape(labels)) != 1:
        wanted = "a number or one label" if in_order else "one label"
        raise TypeError(f"{name} must be {wanted} for each row, not {f'of shape {shape}' if shape else repr(labels)}")
    codes = class_numbers(labels, name, shape[0])
    return RowLabels((np.unique(loaded(labels, name), return_inverse=True)[1] if in_order else codes).tolist())


def check_predictivity(alphas: Any, folds: Any, groups: Any) -> dict[str, Any]:
    if alphas is not None:
        alphas = sorted({options.real("alphas", each) for each in np.atleast_1d(alphas).tolist()})
        if not alphas:
            raise ValueError("alphas is empty: it needs at least 1 value")
    is_count = isinstance(folds, numbers.Number)
    return {
        "alphas": alphas,
        "folds": options.integer("folds", folds, 2) if is_count else _row_labels(folds, "folds", in_order=True),
        "groups": None if groups is None else _row_labels(groups, "groups"),
    }


def ask_predictions(alphas: list[float] | None, folds: int | RowLabels, groups: RowLabels | None) -> core.Query:
    if isinstance(folds, RowLabels):
        if (count := len(set(folds))) < 2:
            raise ValueError(f"folds must name at least 2 folds, not {count}")
        if groups is not None:
            _check_whole(np.array(groups), np.array(folds))
        return core.predictions(alphas or [], count, folds)
    if groups is None:
        return core.predictions(alphas or [], folds, [])
    if (count := len(set(groups))) < folds:
        raise ValueError(f"{folds} folds need at least {folds} groups, but there are {count}: use fewer folds")
    fold_of_group = np.repeat(np.arange(folds), count // folds + (np.arange(folds) < count % folds))
    return core.predictions(alphas or [], folds, fold_of_group[np.array(groups)].tolist())


def _check_whole(groups: NDArray[np.intp], folds: NDArray[np.intp]) -> None:
    if len(groups) != len(folds):
        raise ValueError(f"folds and groups need one label for each row, but have {len(folds)} and {len(groups)}")
    first_rows = np.unique(groups, return_index=True)[1][groups]
    if (astray := folds != folds[first_rows]).any():
        row = astray.argmax()
        raise ValueError(
            f"each group must lie inside one fold, but rows {first_rows[row]} and {row} share a group and not a fold"
        )


def median_correlation(fits: core.Predictions) -> float:
    """The mean over folds of the median over the targets that vary in the fold."""
    ordered = np.sort(fits.correlations)  # NaN goes last
    counts = (~np.isnan(ordered)).sum(axis=1).tolist()
    middles = (row[(count - 1) // 2] + row[count // 2] for row, count in zip(ordered, counts, strict=True))
    score = math.fsum(middles) / (2 * len(counts))
    if fits.at_floor and score < _AS_GOOD_AS_EXACT:
        warn(_AT_FLOOR)
    return score
