"""A measure's own formula over the cells that the core gives for shuffles and resamples."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from layersim._comparison import Comparison
from layersim._config import config
from layersim._inputs import Layer
from layersim._measures.scorer import Scorer
from layersim._memory import TooLarge
from layersim._resampling.groups import Indices
from layersim._resampling.jackknife import Blocks, Kept
from layersim._scoring import halves
from layersim._types import Floats, Pair

# How much goes to the core at once, which keeps the orders small and the progress bar moving.
_MOST_INDICES, _MOST_RESAMPLES = 2**20, 16


def in_parts(pairs: Sequence[Pair], work: Callable[[Sequence[Pair]], None]) -> None:
    """Do the work for all the pairs at once if that fits in memory, and otherwise for some at a time."""
    try:
        work(pairs)
    except TooLarge:
        if len(pairs) == 1:
            raise
    else:
        return
    # Only now, since the error's traceback holds on to what was built.
    for half in halves(pairs):
        in_parts(half, work)


def shuffled(
    scorer: Scorer, layers: Sequence[Layer], pairs: Sequence[Pair], orders: Iterable[Indices], count: int
) -> Iterator[Floats]:
    """The pairs' scores with their second layers' rows in each order: some orders at a time, with a row for each."""
    with _in_double():
        comparison = Comparison(layers, pairs, [scorer])
        cells_of, batch = comparison.explained(comparison.core.shuffles, scorer.query, count)
    for some in itertools.batched(orders, min(batch, _MOST_INDICES // comparison.layers[0].n + 1), strict=False):
        with _in_double():
            cells = comparison.explained(cells_of, np.array(some, np.int32))
        yield _scores(scorer, cells, len(pairs))


class Resampler:
    """Scores the resamples of some pairs."""

    def __init__(self, scorer: Scorer, layers: Sequence[Layer], pairs: Sequence[Pair], blocks: Blocks) -> None:
        with _in_double():
            comparison = Comparison(layers, pairs, [scorer])
            cells_of = comparison.explained(comparison.core.resamples, scorer.query, blocks.of_row, blocks.count + 1)
        self._scorer, self._comparison, self._cells_of = scorer, comparison, cells_of

    def scores(self, kept: Kept, pairs: Sequence[Pair]) -> Floats:
        """A row for each resample, and a column for each of these among its pairs."""
        places = [tuple(self._comparison.places[i] for i in pair) for pair in pairs]
        with _in_double():
            return _scores(self._scorer, self._comparison.explained(self._cells_of, kept, places), len(pairs))

    def scores_of(self, pair: Pair, kept: Kept) -> Floats:
        return self.scores(kept, [pair])[:, 0]

    @staticmethod
    def batches(kept: Kept) -> list[Kept]:
        return [kept[start : start + _MOST_RESAMPLES] for start in range(0, len(kept), _MOST_RESAMPLES)]


def _in_double() -> config:
    """Resamples differ by less than the faster arithmetics round, and shuffles of discrete data must tie.

    The caller counts them, so the core shows no bar of its own.
    """
    return config(precision="double", progress=False)


def _scores(scorer: Scorer, cells: Sequence[Any], width: int) -> Floats:
    return np.fromiter(map(scorer.measure.formula, cells), np.float64, len(cells)).reshape(-1, width)
