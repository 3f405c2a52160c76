"""Measures of the nearest-neighbour graphs: their overlap, and the distance between their heat traces."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer, Undefined
from layersim._measures.scores import Scores
from layersim._measures.study import Study
from layersim._memory import reserve
from layersim._native import core
from layersim._progress import progress
from layersim._routes import neighbors
from layersim._types import Floats

T = TypeVar("T")

TIMES = np.logspace(-1, 1, 256)
LONGEST_TIME = 1e4
_IMD_WEIGHTS = 1e6 * np.exp(-2 * (TIMES + 1 / TIMES))


def _once_a_layer(study: Study, scores: Scores, describe: Callable[[Layer], T]) -> dict[int, T]:
    found = {}
    for i in progress(range(len(study.layers)), description="layers"):
        try:
            found[i] = describe(study.layers[i])
        except Undefined as error:
            scores.undefined[i] = error.cause
    return found


def overlap_counts(study: Study, k: int, metric: str) -> tuple[Scores, Callable[[int, int], np.ndarray]]:
    """The scores, and a function that gives each sample's count of shared neighbours for a pair of layers."""
    scores, n = Scores(), study.n
    reserve(
        4 * n * min(k, n) * len(study.layers),
        "the lists of neighbours",
        "use a smaller k",
        divisible=len(study.pairs) > 1,
    )
    lists = _once_a_layer(study, scores, lambda layer: neighbors.find(layer, k, metric))

    @functools.lru_cache(maxsize=1)
    def counts(i: int, j: int) -> np.ndarray:
        return core.shared_neighbors(lists[i].indices, lists[j].indices)

    for i, j in study.defined_pairs(scores.undefined):
        scores.values[i, j] = float(counts(i, j).sum() / (n * k))
        if not math.isnan(chance := core.overlap_by_chance(lists[i].ties, lists[j].ties, k, n)):
            scores.chance[i, j] = chance
    return scores, counts


def neighborhood_overlap(study: Study, k: int, metric: str) -> list[Scores]:
    return [overlap_counts(study, k, metric)[0]]


def _heat_series(times: Floats) -> Floats:
    """The Chebyshev coefficients of exp(−t(1 − x)), which fall like exp(−m² / 2t): a column for each time."""
    degree = math.ceil(5.5 * math.sqrt(times.max())) + 6
    series: Floats = np.polynomial.chebyshev.chebinterpolate(lambda x: np.exp(np.outer(x - 1, times)), degree)  # type: ignore[arg-type, return-value]
    return series


_usual_series = functools.cache(lambda: _heat_series(TIMES))


def heat_trace(layer: Layer, k: int, seed: int, times: Floats | None = None) -> Floats:
    series = _usual_series() if times is None else _heat_series(times)
    traces = core.chebyshev_traces(neighbors.find(layer, k, "euclidean").indices, len(series) - 1, seed, threads())
    trace: Floats = np.einsum("m,mt->t", traces[: len(series)], series)
    return trace


def imd(study: Study, k: int, seed: int) -> list[Scores]:
    for layer in study.layers:
        neighbors.check_count(layer, k)
    scores = Scores()
    traces = _once_a_layer(study, scores, lambda layer: heat_trace(layer, k, seed))
    for i, j in study.defined_pairs(scores.undefined):
        scores.values[i, j] = float((_IMD_WEIGHTS * np.abs(traces[i] - traces[j])).max())
    return [scores]
