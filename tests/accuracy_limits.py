"""The limits of accuracy in docs/promises.md, as tests of whether a case falls under one."""

from dataclasses import dataclass

import numpy as np

import layersim as ls
from layersim.reference._dissimilarities import _dissimilarities

NARROW_TOLERANCE = 5e-6


def singular_values(x, *, unit_columns, centred=True):
    x = x.astype(np.float64)
    x = x[:, (x != x[0] * centred).any(axis=0)]
    for _ in range(2 * centred):
        x = x - x.mean(axis=0)
    if unit_columns:
        x /= np.linalg.norm(x, axis=0)
    values = np.linalg.svd(x, compute_uv=False)
    return values / values[0] if len(values) else np.ones(1)


@dataclass(frozen=True)
class Excuse:
    """A limit of accuracy that a case falls under, and the most error that it can account for."""

    reason: str
    most_error: float


def excuses(case, x, y):
    measure, options = case.measure, case.measure.options
    for layer in (x, y):
        if options.get("method") in ("spearman", "kendall") and gap_of_one_tie(layer, options["metric"]):
            yield Excuse("two dissimilarities lie at the edge of a tie", NARROW_TOLERANCE)
        if "debiased" in options and "bandwidth" in options and vanishing_kernel(layer, options):
            yield Excuse("debiasing cancels five digits of an RBF kernel", 1e-8)
    if measure.name == "distance_correlation" and measure.expected(x, y) < 1e-6:
        yield Excuse("a distance correlation is the root of next to nothing", 1e-7)
    if measure.whitens:
        for layer in [y] if measure.name == "regression_r2" else [x, y]:
            yield from (Excuse(reason, NARROW_TOLERANCE) for reason in weak_directions(measure, layer))
    if measure.name == "pwcca" and undetermined_weights(x, y):
        yield Excuse("two correlations lie at the edge of a tie", NARROW_TOLERANCE)


def gap_of_one_tie(x, metric):
    """Rounding decides whether two dissimilarities tie, if their gap is the largest that does."""
    values = np.sort(_dissimilarities(x.astype(np.float64), "x", metric)[np.triu_indices(len(x), 1)])
    widest = np.maximum(1e-12 * values[1:], 1e-15 * (metric != "euclidean"))
    return (np.abs(np.diff(values) - widest) < 0.005 * widest).any()


def vanishing_kernel(x, options):
    """Rounding the kernel's entries to float64 already costs the promise, in the reference too."""
    entries = ls.reference.gram(x, kernel="rbf", bandwidth=options["bandwidth"], center=False)
    entries = entries[np.triu_indices(len(x), 1)]
    return ls.reference.hsic(x, x, **options) < 1e-10 * min(np.mean(entries**2), np.mean((1 - entries) ** 2))


def stream_may_decline(measure, x, y):
    """Why a stream may give no score, or None."""
    for layer in (x, y):
        if measure.whitens:
            values = whitened_spectrum(measure, layer)
            if values[values > 1e-6 / 3][-1] < (1e-2 if measure.name == "pwcca" else 1e-4):
                return "a stream declines an ill-conditioned layer"
        elif "debiased" in measure.options and layer.any():
            scaled = layer.astype(np.float64) / np.abs(layer).max()
            if ls.reference.hsic(scaled, scaled) > 1e4 * ls.reference.hsic(scaled, scaled, debiased=True):
                return "a stream declines a debiased score that cancels"
    return None


def whitened_spectrum(measure, layer):
    principal = measure.name.startswith("svcca")
    return singular_values(layer, unit_columns=not principal, centred=measure.name != "eigenspace_overlap")


def weak_directions(measure, layer):
    principal = measure.name.startswith("svcca")
    values = whitened_spectrum(measure, layer)
    kept = np.count_nonzero(values > 1e-6)
    if principal:
        kept = ls.reference.svcca(layer, layer, **measure.options).ranks[0]
        if values[kept - 1] ** 2 - np.append(values, 0)[kept] ** 2 < min(1e-7, values[kept - 1] ** 2 / 100):
            yield "the last principal component kept nearly ties with the next"
        values = values[: kept + 1]
    if ((values > 1e-6 / 3) & (values < 3e-6)).any():
        yield "a singular value lies within a factor of three of the cut"
    if values[kept - 1] < 1e-4:
        yield "the condition number exceeds 1e4, in float64"


def undetermined_weights(x, y):
    gaps = -np.diff(ls.reference.cca(x, y).correlations, append=0)
    return ((gaps > 1e-8 / 3) & (gaps < 3e-8)).any()
