"""A confidence interval from resamples that leave blocks of rows out, so that no row is ever repeated.

A score is the sum of a part that each block adds alone, with variance V₁, and a part that pairs of blocks add together,
with variance V₂. The second is all there is between unrelated layers, and matters whenever features are many. Leaving
out one block at a time, as the jackknife does, estimates V₁ + 2V₂. Leaving out two estimates V₂, to be subtracted.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from layersim._resampling.groups import Indices
from layersim._types import Floats

# One row a resample and one column a block, true where the block is kept.
Kept = NDArray[np.bool_]

_BLOCKS = 50
_PAIRS = 100


class Blocks:
    """A random split of the rows into blocks of equally many whole groups, and a remainder that is never left out."""

    def __init__(self, group: Indices, rng: np.random.Generator) -> None:
        groups = int(group.max()) + 1
        groups_each = max(groups // _BLOCKS, 1)
        self.count = groups // groups_each
        self.per_sample = groups / groups_each
        self.of_row = np.minimum(rng.permutation(groups) // groups_each, self.count)[group]
        self.sizes = np.bincount(self.of_row, minlength=self.count + 1)

    def without(self, dropped: Indices) -> Kept:
        """The resamples that each leave out one row of `dropped`."""
        kept = np.ones((len(dropped), self.count + 1), bool)
        np.put_along_axis(kept, dropped, False, axis=1)
        return kept

    @functools.cached_property
    def pairs(self) -> Indices:
        """The blocks are in random order, so each with its next few neighbours is a random sample of the pairs."""
        step, first = np.divmod(np.arange(min(_PAIRS, self.count * (self.count - 1) // 2)), self.count)
        return np.column_stack([first, (first + step + 1) % self.count])

    @functools.cached_property
    def resamples(self) -> Kept:
        """Those that every interval needs: without each block, and then without each of those pairs."""
        return np.vstack([self.without(np.arange(self.count)[:, None]), self.without(self.pairs)])


def margins(
    blocks: Blocks, resampled: Floats, scores: Callable[[Kept], Floats], confidence: float
) -> tuple[float, float]:
    """How far the interval reaches below and above a score, given its values in the blocks' resamples."""
    count, per_sample, pairs = blocks.count, blocks.per_sample, blocks.pairs
    singles, doubles = np.split(blocks.resamples, [count])
    without_one, without_two = np.split(resampled, [count])

    # A biased score moves with the number of rows, which groups of unequal size would pass off as noise.
    per_row = _slope(singles @ blocks.sizes, without_one)
    without_one = without_one - per_row * (singles @ blocks.sizes)
    without_two = without_two - per_row * (doubles @ blocks.sizes)
    fitted = 2 if np.ptp(blocks.sizes[:count]) else 1

    jackknife = float(without_one.var(ddof=fitted)) * (per_sample - 1) ** 2 / per_sample
    if jackknife == 0:
        return 0.0, 0.0
    interactions = without_two - without_one[pairs].sum(axis=1) * (per_sample - 1) / (per_sample - 2)
    pair_scale = ((per_sample - 2) * (per_sample - 3)) ** 2 / (2 * per_sample * (per_sample - 1))
    # The true variance is about half the jackknife's or more. The floor is lower because both estimates are noisy.
    variance = max(jackknife - float(interactions.var(ddof=1)) * pair_scale, jackknife / 3)

    # A weak similarity grows like a square, so a higher true value would also be noisier. On that side the end is the
    # value whose own standard error just reaches the score, as in Wilson's interval for a proportion.
    growth = jackknife * _curvature(blocks, without_one, lambda kept: scores(kept) - per_row * (kept @ blocks.sizes))
    # Subtracting leaves the jackknife's noise in a smaller number, which is as if there were fewer blocks.
    quantile = _student_quantile((1 + confidence) / 2, (count - fitted) * variance / jackknife)
    plain = quantile * math.sqrt(variance)
    shift = quantile**2 * abs(growth) / 2
    longer = shift + math.hypot(shift, plain)
    return (plain, longer) if growth > 0 else (longer, plain)


def _slope(x: NDArray[np.intp], y: Floats) -> float:
    spread = x - x.mean()
    return float(spread @ y / (spread @ spread)) if spread.any() else 0.0


def _curvature(blocks: Blocks, without_one: Floats, scores: Callable[[Kept], Floats]) -> float:
    """The score's second derivative over its squared slope, along the blocks that raise or lower it most."""
    ranked = np.argsort(without_one)
    reach = 2 * max(blocks.count // 10, 1)
    ends = ranked[:reach], ranked[::-1][:reach]
    corners = np.array([np.concatenate([one[::2], other[1::2]]) for one in ends for other in ends])
    low, mixed, other_mixed, high = scores(blocks.without(corners))
    slope = (high - low) / 2
    return float((low - mixed - other_mixed + high) / slope**2) if slope**2 > 0 else 0.0


def _student_quantile(probability: float, freedom: float) -> float:
    """Fisher's expansion about the normal quantile, within 1% up to 0.9995 from 6 degrees of freedom."""
    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / freedom**power for power, term in enumerate(terms)))
