"""--permutations and --confidence: the test and the intervals of each grid."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from layersim._cli.output import Result
from layersim._files import read_array
from layersim._grid import Grid
from layersim._measures.scorer import Scorer
from layersim._resampling.functions import check_resampled
from layersim._resampling.intervals import Resamples
from layersim._resampling.permutation import Shuffles
from layersim._resampling.sample import sample_of


class Uncertainty:
    """What the arguments ask for. It refuses what cannot be done before any score is computed."""

    def __init__(
        self, arguments: Namespace, scorers: Sequence[Scorer], a: Any, b: Any, pairs: Any, options: Mapping[str, Any]
    ) -> None:
        permutations, confidence, seed = arguments.permutations, arguments.confidence, arguments.seed or 0
        check_resampled(scorers, intervals=confidence is not None)
        groups, strata = (path and _read_labels(path) for path in (arguments.groups, arguments.strata))
        sample = sample_of(
            scorers, a, b, options, pairs=pairs, outliers=arguments.outliers, groups=groups, strata=strata, as_grid=True
        )
        self._scorers = {scorer.measure.name: scorer for scorer in scorers}
        self._sample, self._options = sample, options
        self._shuffles = None if permutations is None else Shuffles(sample, permutations, seed)
        self._resamples = None if confidence is None else Resamples(sample, confidence, seed)

    def of(self, grid: Grid) -> Result:
        scorer = self._sample.grouped(self._scorers[grid.measure], self._options)
        if scorer is not self._scorers[grid.measure]:
            grid = self._sample.scored(scorer)
        test = self._shuffles.test(scorer, grid) if self._shuffles else None
        return Result(grid, test, self._resamples.intervals(scorer, grid) if self._resamples else None)


def _read_labels(path: Path) -> Any:
    """Unlike a layer's values, labels may be words."""
    try:
        if path.suffix.lower() == ".txt":
            return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        labels = np.load(path) if path.suffix.lower() == ".npy" else np.asarray(read_array(path)[:])
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read labels from {path}: {error}") from error
    return labels[:, 0] if labels.shape[1:] == (1,) else labels
