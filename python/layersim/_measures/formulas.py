"""The measures: for each, what it asks of a summary under its options, and its formula over that summary's cell.

cpp/summaries/queries.hpp describes the cells. Pair calls, grids, streams, shuffles and resamples all come here.
"""

import functools
import math
from typing import Any

import numpy as np

from layersim._native import core
from layersim._types import Floats

# Alignments


def bandwidths_of(bandwidth: Any = None, sigma: Any = None) -> tuple[list[float], bool]:
    """The widths, and whether they are relative to the median distance."""
    given = sigma if bandwidth is None else bandwidth
    return given if isinstance(given, list) else [] if given is None else [given], sigma is None


def ask_kernels(kernel: str, debiased: bool, normalised: bool = True, **width: Any) -> core.Query:
    bandwidths, relative = bandwidths_of(**width)
    return core.alignments(kernel, debiased=debiased, bandwidths=bandwidths, relative=relative, normalised=normalised)


def ask_dissimilarities(method: str, metric: str | list[str]) -> core.Query:
    metrics = [metric] * 2 if isinstance(metric, str) else metric
    if method == "kendall":
        return core.concordances(metrics)
    return core.alignments("dissimilarity", metrics=metrics, ranked=method == "spearman")


def cosine(kernels: core.Alignment) -> float:
    """⟨K, L⟩ / (‖K‖ ‖L‖)"""
    value = kernels.cross / math.sqrt(kernels.first) / math.sqrt(kernels.second)
    return 1.0 if value > 1 else -1.0 if value < -1 else value


def root_cosine(kernels: core.Alignment) -> float:
    return math.sqrt(max(cosine(kernels), 0.0))


def hsic(kernels: core.Alignment) -> float:
    """It is infinite where float64 cannot hold it."""
    n, (whole, fraction) = kernels.n, divmod(kernels.log_scale, 1)
    try:
        return math.ldexp(kernels.cross / (n * (n - 3) if kernels.debiased else (n - 1) ** 2) * 2**fraction, int(whole))
    except OverflowError:
        return math.inf


# Subspaces


def mean_correlation(bases: core.BasisProduct) -> float:
    return bases.nuclear_norm / bases.rank


def mean_squared_correlation(bases: core.BasisProduct) -> float:
    return min(1.0, bases.squared_norm / bases.rank)


def weighted_correlation(bases: core.BasisProduct) -> float:
    return min(1.0, float(bases.weights @ bases.values) / math.fsum(bases.weights.tolist()))


def explained_variance(bases: core.BasisProduct) -> float:
    return min(1.0, bases.squared_norm / bases.first_trace)


def rotated_cosine(layers: core.BasisProduct) -> float:
    return min(1.0, layers.nuclear_norm / math.sqrt(layers.first_trace) / math.sqrt(layers.second_trace))


# Neighbours

TIMES = np.logspace(-1, 1, 256)
LONGEST_TIME = 1e4
_IMD_WEIGHTS = 1e6 * np.exp(-2 * (TIMES + 1 / TIMES))


def overlap(neighbors: core.SharedNeighbors) -> float:
    return neighbors.shared / (neighbors.n * neighbors.k)


def heat_series(times: Floats) -> Floats:
    """The Chebyshev coefficients of exp(−t(1 − x)), which fall like exp(−m² / 2t): a column for each time."""
    degree = math.ceil(5.5 * math.sqrt(times.max())) + 6
    series: Floats = np.polynomial.chebyshev.chebinterpolate(lambda x: np.exp(np.outer(x - 1, times)), degree)
    return series


usual_heat_series = functools.cache(lambda: heat_series(TIMES))


def ask_spectra(k: int, seed: int, series: Floats | None = None) -> core.Query:
    return core.neighbors(k=k, seed=seed, degree=len(usual_heat_series() if series is None else series) - 1)


def heat_trace(spectrum: Floats, series: Floats) -> Floats:
    trace: Floats = np.einsum("m,mt->t", spectrum, series)
    return trace


def heat_distance(graphs: core.GraphSpectra) -> float:
    return float((_IMD_WEIGHTS * np.abs(heat_trace(graphs.first - graphs.second, usual_heat_series()))).max())
