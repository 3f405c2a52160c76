"""A measure's own formula over the cells that the core gives for shuffles and resamples."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from layersim._comparison import Comparison
from layersim._inputs import Layer
from layersim._measures.scorer import Scorer
from layersim._progress import progress
from layersim._resampling.groups import Indices
from layersim._resampling.jackknife import Blocks, Kept
from layersim._scoring import ONE_PAIR
from layersim._types import Floats

# How much goes to the core at once, which keeps the orders small and the progress bar moving.
_MOST_ORDERS, _MOST_INDICES, _MOST_RESAMPLES = 64, 2**20, 16


def shuffled(scorer: Scorer, layers: Sequence[Layer], orders: Iterable[Indices], count: int) -> Iterator[float]:
    """The score with the second layer's rows in each order."""
    comparison = Comparison(layers, ONE_PAIR, [scorer])
    cells_of = comparison.explained(comparison.core.shuffles, scorer.query, count)
    for some in itertools.batched(orders, min(_MOST_ORDERS, _MOST_INDICES // layers[0].n + 1), strict=False):
        yield from map(scorer.measure.formula, comparison.explained(cells_of, np.array(some, np.int32)))


def resampled(scorer: Scorer, layers: Sequence[Layer], blocks: Blocks) -> Callable[[Kept], Floats]:
    """A function that scores resamples."""
    comparison = Comparison(layers, ONE_PAIR, [scorer])
    cells_of = comparison.explained(comparison.core.resamples, scorer.query, blocks.of_row, blocks.count + 1)

    def scores(kept: Kept) -> Floats:
        starts = progress(range(0, len(kept), _MOST_RESAMPLES), description="resamples")
        batches = (comparison.explained(cells_of, kept[start : start + _MOST_RESAMPLES]) for start in starts)
        return np.array([scorer.measure.formula(cell) for cells in batches for cell in cells])

    return scores
