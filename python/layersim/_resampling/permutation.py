"""The test of a grid: its best score against the best of each shuffle."""

import math
import time
from collections.abc import Sequence

import numpy as np

from layersim._cost import Forecast, announce_time
from layersim._grid import Grid
from layersim._measures import options as checks
from layersim._measures.scorer import Scorer
from layersim._measures.table import Measure
from layersim._progress import progress
from layersim._resampling.groups import Shuffler
from layersim._resampling.results import PermutationTest, with_values
from layersim._resampling.sample import Sample
from layersim._resampling.scores import in_parts, shuffled
from layersim._types import Floats, Pair

# A shuffle whose score is this close to the observed one, relative to the largest, ties with it.
_TIE = 1e-10
_CALIBRATION_PERCENTILE = 95


class Shuffles:
    """The orders of one test. They are checked before any score is computed."""

    def __init__(self, sample: Sample, permutations: int, seed: int) -> None:
        self._count = checks.integer("permutations", permutations, 1, 10**9)
        self._seed = checks.integer("seed", seed, 0)
        self._sample, self._shuffler = sample, Shuffler(sample.n, sample.groups, sample.strata)

    def test(self, scorer: Scorer, grid: Grid) -> PermutationTest:
        sample, measure = self._sample, scorer.measure
        # A layer with itself is alike whatever the data, and would always be the best.
        cells = [(i, j) for i, j in sample.distinct_cells(grid) if not (sample.layout.one_sided and i == j)]
        if not cells:
            raise ValueError("there is nothing to test: no two different layers have a score")
        sign = -1 if measure.lower_is_alike else 1
        observed, null = self._likenesses(scorer, sample.pairs_of(cells), sign)

        slack = _TIE * np.fmax(np.abs(observed), np.fmax.reduce(np.abs(null)))
        reached = len(null) - np.searchsorted(np.sort(null), observed - slack)
        pvalues = sample.spread(grid, cells, (1 + reached) / (len(null) + 1))
        i, j = cells[best := int(np.argmax(observed))]
        score = grid[i, j]
        return PermutationTest(
            measure.name,
            score,
            float(pvalues[i, j]),
            sign * null,
            calibrated=_calibrated(measure, sign, float(observed[best]), null, float(slack[best])),
            best=(grid.rows[i], grid.columns[j]),
            grid=grid,
            pvalues=with_values(grid, pvalues, measure=f"p-value of {measure.name}", options={}),
        )

    def _likenesses(self, scorer: Scorer, pairs: Sequence[Pair], sign: int) -> tuple[Floats, Floats]:
        """Scores times the sign, so that more is more alike: each pair's as given, and each shuffle's best."""
        observed: dict[Pair, float] = {}
        best = np.full(self._count + 1, np.nan)

        def add(some: Sequence[Pair]) -> None:
            orders = self._shuffler.orders(self._count, np.random.default_rng(self._seed))
            counted = progress(orders, total=len(best), description="shuffles")
            done, is_first = 0, not observed
            for batch, scores in enumerate(shuffled(scorer, self._sample.sides, some, counted, self._count)):
                if batch == 0:
                    observed.update(zip(some, sign * scores[0], strict=True))
                    start = time.perf_counter()
                elif batch == 1 and is_first:
                    share = scores.size / (len(best) * len(pairs))
                    announce_time(Forecast(0, (time.perf_counter() - start) / share), "shuffling")
                span = best[done : done + len(scores)]
                np.fmax(span, np.fmax.reduce(sign * scores, axis=1), out=span)
                done += len(scores)

        in_parts(pairs, add)
        return np.array([observed[pair] for pair in pairs]), best[1:]


def _calibrated(measure: Measure, sign: int, best: float, null: Floats, slack: float) -> float:
    """How far the best score is beyond what shuffles reach, as a share of how far it could be."""
    ranked = np.sort(np.append(null, best))
    threshold = float(ranked[math.ceil(_CALIBRATION_PERCENTILE * len(ranked) / 100) - 1])
    if not best - slack > threshold:
        return 0.0
    perfect = measure.bounds[0 if measure.lower_is_alike else 1]
    return best - threshold if perfect is None else (best - threshold) / (sign * perfect - threshold)
