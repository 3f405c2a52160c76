"""The confidence interval of each cell of a grid, from resamples that all the cells share."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from layersim._errors import UndefinedScoreWarning, warn
from layersim._grid import Grid
from layersim._inputs import Undefined
from layersim._measures import options as checks
from layersim._measures.scorer import Scorer
from layersim._progress import progress
from layersim._resampling import jackknife
from layersim._resampling.groups import number_labels
from layersim._resampling.results import GridInterval, with_values
from layersim._resampling.sample import Sample
from layersim._resampling.scores import Resampler, in_parts
from layersim._types import Pair

_FEWEST_GROUPS = 10
_TOO_FEW_ROWS = "the score rests on too few rows for an interval: without them, {}"


class Resamples:
    """The blocks of rows that are left out. They are checked before any score is computed."""

    def __init__(self, sample: Sample, confidence: float, seed: int) -> None:
        self._sample, self._confidence = sample, checks.real("confidence", confidence)
        if not 0.5 <= self._confidence <= 0.999:
            raise ValueError(f"confidence must be from 0.5 to 0.999, not {confidence}")
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        group = number_labels(sample.groups, "groups", sample.n)
        if (count := int(group.max(initial=-1)) + 1) < _FEWEST_GROUPS:
            units = "rows" if sample.groups is None else "groups"
            raise ValueError(f"bootstrap needs at least {_FEWEST_GROUPS} {units}, but there are {count}")
        self._blocks = jackknife.Blocks(group, rng)

    def intervals(self, scorer: Scorer, grid: Grid) -> GridInterval:
        sample = self._sample
        if not (cells := sample.distinct_cells(grid)):
            raise ValueError("there is no interval to find: no cell has a score")
        pairs = sample.pairs_of(cells)
        # A layer's score with itself is the same in every sample.
        margins = {
            pair: (0.0, 0.0)
            for pair, (i, j) in zip(pairs, cells, strict=True)
            if sample.layout.one_sided and i == j and grid[i, j] == scorer.measure.own_score
        }
        self._add_margins(scorer, pairs, margins)
        below, above = np.transpose([margins.get(pair, (math.nan, math.nan)) for pair in pairs])

        least, most = scorer.measure.bounds
        if scorer.options.get("debiased") or scorer.options.get("kernel") == "precomputed":
            least = -(most or math.inf)
        low = np.maximum(grid.values - sample.spread(grid, cells, below), least)
        high = np.minimum(grid.values + sample.spread(grid, cells, above), most or math.inf)
        return GridInterval(grid, with_values(grid, low), with_values(grid, high), self._confidence)

    def _add_margins(self, scorer: Scorer, pairs: Sequence[Pair], margins: dict[Pair, tuple[float, float]]) -> None:
        """Of the pairs that have none yet. A layer that some resample leaves without a score gets none."""
        layers, blocks = self._sample.sides, self._blocks

        def add(some: Sequence[Pair]) -> None:
            resampler = Resampler(scorer, layers, some, blocks)
            batches = progress(resampler.batches(blocks.resamples), description="resamples")
            shared = np.vstack([resampler.scores(kept, some) for kept in batches])
            for pair, scores in zip(progress(some, description="intervals"), shared.T, strict=True):
                rescore = functools.partial(resampler.scores_of, pair)
                margins[pair] = jackknife.margins(blocks, scores, rescore, self._confidence)

        while pairs := [pair for pair in pairs if pair not in margins]:
            try:
                in_parts(pairs, add)
            except Undefined as error:
                others = [pair for pair in pairs if all(layers[i].title != error.title for i in pair)]
                if self._sample.is_pair or others == pairs:
                    raise ValueError(_TOO_FEW_ROWS.format(error)) from None
                warn(f"some intervals are NaN, because {_TOO_FEW_ROWS.format(error)}", UndefinedScoreWarning)
                pairs = others
