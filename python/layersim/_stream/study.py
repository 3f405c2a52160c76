"""Serves the measures from a stream's totals, where arrays would be read.

Where float64 moments cannot settle a score, arrays get a second pass. A stream has no rows to pass over, so it finds
out whether that would have mattered, and then gives the cause in place of a score.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from layersim._inputs import Layer
from layersim._measures.scores import FirstOutliers, Scores
from layersim._measures.study import Study
from layersim._measures.table import MEASURES
from layersim._routes import linear, precision
from layersim._routes.centring import Alignment
from layersim._routes.moments import Moments, inner
from layersim._routes.summary import Summary
from layersim._types import Floats, Pair

_ILL_CONDITIONED = (
    "has a condition number of {:.0e}, and a stream's moments cannot settle its {} to {:.0e}: "
    "raise rtol, or pass whole arrays to compare"
)
_CANCELS = (
    "has rows so nearly orthogonal that a stream's moments cannot settle its debiased score to {:.0e}: "
    "pass whole arrays to compare"
)
_ROUNDING = 4e-16  # of a moment, relative to its columns' lengths; a few times the usual
_TRIALS = 4
_LEAST_GAP, _USUAL_GAP = 1e-5, 0.1  # PWCCA magnifies errors by the inverse of the gaps between correlations


def safe_conditioning(measure: str, double: bool) -> tuple[float, float]:
    """The tolerance of a measure that whitens, and the condition number up to which moments surely keep it."""
    entry = MEASURES[measure]
    tolerance = entry.double_tolerance if double and entry.feels_gaps else precision.NARROW_TOLERANCE
    return tolerance, math.sqrt(tolerance * (_LEAST_GAP if entry.feels_gaps else _USUAL_GAP) / _ROUNDING)


def placeholder(title: str, n: int, width: int, narrow: bool) -> Layer:
    """A layer with the stream's shape, and no values."""
    return Layer(np.ndarray((n, width), np.float32 if narrow else np.float64, bytes(8), strides=(0, 0)), title)


def whole(totals: Summary | Moments) -> Moments:
    return totals.whole() if isinstance(totals, Summary) else totals


class StreamStudy(Study):
    rereadable = False

    def __init__(
        self,
        layers: Sequence[Layer],
        pairs: Sequence[Pair],
        totals: Summary | Moments,
        noise: Sequence[Floats | None] = (),
        outliers: Mapping[str, list[int]] | None = None,
    ) -> None:
        """The `outliers` are those that the first batch showed, by their layers' titles."""
        super().__init__(layers, pairs)
        self._totals, self._noise, self._outliers = totals, noise, outliers or {}
        self._unsettled: dict[int, str] = {}

    def vetted(self, measure: str, score: Callable[[Study], list[Scores]]) -> list[Scores]:
        self._unsettled = {}
        (scores,) = score(self)
        if scores.conditions:
            self._test_conditioning(measure, score, scores)
        if self._unsettled:
            scores.undefined |= self._unsettled
            for by_pair in (scores.values, scores.chance, scores.linear_chance):
                for pair in [pair for pair in by_pair if self._unsettled.keys() & pair]:
                    del by_pair[pair]
        return [scores]

    def _test_conditioning(self, name: str, score: Callable[[Study], list[Scores]], scores: Scores) -> None:
        """Bounds on the error are far too wide, so round the moments afresh and see how far the scores move."""
        worse = {pair: max(pair, key=lambda i: scores.conditions.get(i, 1.0)) for pair in scores.values}
        limits = {}
        for pair, i in worse.items():
            condition = scores.conditions.get(i, 1.0)
            tolerance, most_condition = safe_conditioning(name, self.double and condition <= 1e4)
            if condition > most_condition:
                limits[pair] = tolerance

        for trial in range(_TRIALS):
            if not limits:
                return
            twin = StreamStudy(self.layers, list(limits), _jittered(self.moments(), trial), self._noise)
            (again,) = score(twin)
            moves = {pair: abs(again.values.get(pair, np.inf) - scores.values[pair]) for pair in limits}
            for pair in (pair for pair, move in moves.items() if move > limits[pair]):
                condition = scores.conditions[worse[pair]]
                self._unsettled[worse[pair]] = _ILL_CONDITIONED.format(condition, name, limits[pair])
            limits = {pair: limit for pair, limit in limits.items() if limit / 1000 < moves[pair] <= limit}

    def moments(self, blocks: Sequence[Pair] | None = None) -> Moments:
        if "moments" not in self.cache:
            self.cache["moments"] = whole(self._totals)
        return super().moments(blocks)

    def linear(self, debiased: bool, sensitivity: float = 1.0) -> Alignment:
        biased = linear.from_moments(self.moments())
        if not debiased:
            return biased
        assert isinstance(self._totals, Summary)
        tolerance = precision.tolerance(self.double)
        found, doubtful = linear.from_summary(self._totals, tolerance)
        # Where nothing is left but rounding, the layer's U-centred kernel is zero, as for arrays.
        self._unsettled = {i: _CANCELS.format(tolerance) for i, left in doubtful.items() if left > 1e-13}
        products = {
            (i, j): 0.0 if i in doubtful or j in doubtful else value for (i, j), value in found.products.items()
        }
        return found._replace(products=products, effective_rows=biased.effective_rows)

    def inner_products(self) -> dict[Pair, float]:
        found = self.moments()
        # A mean may be far larger than the spread that set the units.
        means = [np.ldexp(margin.shift + margin.offset, margin.exponents - margin.exponent) for margin in found.margins]
        tops = [
            int(np.frexp(max(np.abs(mean).max(), margin.trace**0.5))[1])
            for mean, margin in zip(means, found.margins, strict=True)
        ]
        means = [np.ldexp(mean, -top) for mean, top in zip(means, tops, strict=True)]
        return {
            (i, j): float(np.ldexp(found.blocks[i, j].trace(), -tops[i] - tops[j]))
            + found.n * inner(means[i], means[j])
            for i, j in self.blocks
        }

    def noise_squares(self, layer: int) -> Floats | None:
        return self._noise[layer] if self._noise else None

    def outliers(self, effective_rows: Mapping[int, float]) -> dict[int, FirstOutliers]:
        rows = {i: self._outliers[layer.title] for i, layer in enumerate(self.layers) if layer.title in self._outliers}
        return {i: FirstOutliers(each, of_batch=True) for i, each in rows.items()}

    def linear_chance(self, pairs: Sequence[Pair]) -> dict[Pair, float]:
        self.moments()
        return super().linear_chance(pairs)


def _jittered(found: Moments, seed: int) -> Moments:
    rng = np.random.default_rng(seed)
    lengths = [np.sqrt(margin.squares * _ROUNDING) for margin in found.margins]
    blocks = {}
    for (i, j), block in found.blocks.items():
        noise = rng.standard_normal(block.shape) * lengths[i][:, None] * lengths[j]
        blocks[i, j] = block + (noise if i != j else (noise + noise.T) / np.sqrt(2))
    return dataclasses.replace(found, blocks=blocks)
