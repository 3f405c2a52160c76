"""The exact median of n² squared distances, without holding them.

A sample of the distances brackets the median. A pass then counts those below the bracket and collects those within it.
Should the bracket miss or hold too many, further passes narrow it, as in Floyd and Rivest's selection.
"""

import itertools
import math
from typing import NamedTuple

from layersim._routes.grams import RELIABLE, TILE, Census, Grams, Watch
from layersim._types import Floats

_ALL = math.inf


class Groups(NamedTuple):
    """A sample of the pairs: all those within groups of `size` consecutive rows.

    Every row counts equally in it, which makes it as good as that many independent pairs, while a square of the matrix
    would be only as good as its rows are many.
    """

    size: int
    pairs: int
    bias: float  # five deviations of the error in a quantile that the last, shorter group causes

    @classmethod
    def of_about(cls, size: float, n: int) -> "Groups":
        tiles = max(1, int(size / TILE))
        choices = []
        for size in range(tiles * TILE, (tiles + tiles // 4 + 1) * TILE, TILE):
            full, rest = divmod(n, size)
            pairs = (full * size * (size - 1) + rest * (rest - 1)) // 2
            choices.append(cls(size, pairs, 1.5 * math.sqrt(rest) * (1 - rest / size) / n))
        return min(choices, key=lambda groups: groups.bias)


def _thinning(ratio: float) -> int:
    """At least this, and with no factor in common with a tile's side, so that it favours no columns."""
    return next(step for step in itertools.count(max(1, math.ceil(ratio))) if math.gcd(step, TILE) == 1)


class Median:
    """The search for one layer's median. Give a pass its `watch` and `learn` from the census, until it has a value."""

    def __init__(self, n: int, sample: Census, groups: Groups, capacity: int) -> None:
        self._pairs = n * (n - 1) // 2
        self._capacity = capacity
        # The n² distances are n zeros and then each pair twice. Negative ranks are those zeros.
        self._ranks = [(position - n) // 2 for position in ((n * n - 1) // 2, n * n // 2)]
        self._found = {rank: 0.0 for rank in self._ranks if rank < 0}
        self.value: float | None = None
        self.least = sample.least
        self.typical: Floats = sample.values[:: max(1, len(sample.values) // 512)].copy()
        """A few of the distances that are not zero."""

        if groups.size >= n:
            self.watch = Watch(low=0.0, high=_ALL)
            self.learn(sample, self.watch)
            self.estimate = self.value or 0.0
            return
        share = self._ranks[1] / self._pairs
        count = sample.at_low + sample.between
        zeros = sample.at_low / count
        margin = 2.5 / math.sqrt(max(1, len(sample.values))) + groups.bias
        low, self.estimate, high = (
            _quantiles(sample.values, [(share + step - zeros) / (1 - zeros) for step in (-margin, 0, margin)], 0, _ALL)
            if zeros < 1
            else (0.0, 0.0, 0.0)
        )
        self.watch = self._watch(low, high, 2 * margin * self._pairs)

    def _watch(self, low: float, high: float, expected: float) -> Watch:
        return Watch(low, low, high, _thinning(1.2 * expected / self._capacity), self._capacity)

    def narrow(self, census: Census, groups: Groups) -> None:
        """Tighten the bracket, given its census in a larger sample."""
        if len(census.values) == 0:
            return
        share = (self._ranks[1] / self._pairs * groups.pairs - census.below - census.at_low) / census.between
        margin = (2.5 / math.sqrt(groups.pairs) + groups.bias) * groups.pairs / census.between
        margin += 2.5 / math.sqrt(len(census.values)) * (len(census.values) < census.between)
        if 0 < share < 1:
            shares = [share - margin, share, share + margin]
            low, self.estimate, high = _quantiles(census.values, shares, self.watch.low, self.watch.high)
            self.watch = self._watch(low, high, 2 * margin * census.between * self._pairs / groups.pairs)

    def learn(self, census: Census, watch: Watch) -> None:
        self.least = census.least
        for rank in sorted(set(self._ranks) - set(self._found)):
            inside = rank - census.below - census.at_low
            if rank < census.below:
                self.watch = self._watch(0.0, watch.low, census.below)
            elif inside < 0:
                self._found[rank] = watch.low
            elif inside >= census.between + census.at_high:
                self.watch = self._watch(watch.high, _ALL, self._pairs - census.below)
            elif inside >= census.between:
                self._found[rank] = watch.high
            elif len(census.values) == census.between:
                census.values.partition(inside)
                self._found[rank] = float(census.values[inside])
            elif len(census.values) == 0:
                self.watch = self._watch(watch.low, watch.high, 2 * census.between)
            else:
                share, margin = inside / census.between, 2.5 / math.sqrt(len(census.values))
                low, high = _quantiles(census.values, [share - margin, share + margin], watch.low, watch.high)
                self.watch = self._watch(low, high, 2 * margin * census.between)
        if all(rank in self._found for rank in self._ranks):
            self.value = sum(self._found[rank] / 2 for rank in self._ranks)


def _quantiles(values: Floats, shares: list[float], least: float, most: float) -> list[float]:
    """Members of `values`, which is reordered, so that a value that many distances share becomes a bound."""
    found, done = [], 0
    for share in shares:
        place = math.floor(share * len(values))
        if 0 <= place < len(values):
            values[done:].partition(place - done)  # one place at a time is what NumPy vectorises
            done = place
        found.append(least if place < 0 else most if place >= len(values) else float(values[place]))
    return found


def start(grams: Grams) -> list[Median]:
    """Bracket each layer's median from a sample of its distances. That works best if the rows are in random order."""
    n, layers = grams.n, range(len(grams))
    capacity = max(grams.workspace(200 * 2**20) // (24 * len(grams)), 2**16)
    groups = Groups.of_about(TILE, n)
    whole = groups.size >= n
    thinning = 1 if whole else _thinning(groups.pairs / min(capacity / 2, max(3e4, min(n * n / 300, 1e6))))

    slacks = [_ALL] * len(grams)
    while True:
        samples = grams.sums(
            watches=[Watch(slack, 0.0, _ALL, thinning, 2 * capacity) for slack in slacks], group=groups.size
        )
        medians = [Median(n, sample, groups, capacity) for sample in samples.censuses]
        # Nothing is recomputed at first, which stands if the lengths that set the errors are not far above the median.
        lengths = [
            grams.squares(i).max() if whole else _quantiles(grams.squares(i)[:1001], [0.5], 0, 0)[0] for i in layers
        ]
        doubtful = [
            i for i in layers if slacks[i] and medians[i].estimate < 2 * RELIABLE[grams.arithmetic] * lengths[i]
        ]
        if not doubtful:
            break
        for i in doubtful:
            slacks[i] = 0.0

    if any(median.watch.thinning > 1 for median in medians):
        groups = Groups.of_about(n / 20, n)
        watches = [median.watch._replace(thinning=_thinning(median.watch.thinning / 12)) for median in medians]
        for median, census in zip(medians, grams.sums(watches=watches, group=groups.size).censuses, strict=True):
            median.narrow(census, groups)
    return medians


def finish(grams: Grams, medians: list[Median]) -> list[float]:
    """Make as many passes as it takes to find every median."""
    while any(median.value is None for median in medians):
        watches = [median.watch if median.value is None else Watch() for median in medians]
        for median, watch, census in zip(medians, watches, grams.sums(watches=watches).censuses, strict=True):
            if median.value is None:
                median.learn(census, watch)
    return [median.value or 0.0 for median in medians]
