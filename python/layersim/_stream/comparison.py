"""Serves the measures from a stream's totals, where arrays would be read.

Where float64 moments cannot settle a score, arrays get a second pass. A stream has no rows to pass over, so it finds
out whether that would have mattered, and then gives the cause in place of a score.
"""

import math
from collections.abc import Sequence

import numpy as np

from layersim._comparison import Comparison
from layersim._config import settings
from layersim._errors import warn
from layersim._grid_formats import rounded_up
from layersim._inputs import Layer
from layersim._measures.scorer import Scorer
from layersim._measures.scores import FirstOutliers, Scores
from layersim._native import core
from layersim._stream.state import State
from layersim._types import Pair

_ILL_CONDITIONED = (
    "has a condition number of {:.0e}, and a stream's moments cannot settle its {} to {:.0e}: "
    "raise rtol, or pass whole arrays to compare"
)
_BEYOND_TOLERANCE = (
    "a stream cannot go back, and the error of its {} is up to {}, over the tolerance of {:g}: grid.error has each "
    "cell's. Shuffle the rows, so that the first are like the rest, or ask for a smaller tolerance, or pass whole "
    "arrays to compare"
)
_ROUNDING = 4e-16  # of a moment, relative to its columns' lengths; a few times the usual
# The size of each trial's errors, in those. Errors of the true size show the solver's own rounding too, but they often
# cancel exactly, which larger ones do not.
_MAGNIFICATIONS = (1, 32, 1, 1, 1, 32)
_MARGIN = 10  # the true error is one more draw, and one in which repeated columns err together
_LEAST_GAP, _USUAL_GAP = 1e-5, 0.1  # PWCCA magnifies errors by the inverse of the gaps between correlations
_MOST_DOUBLE_CONDITION = 1e4  # up to which float64 input keeps its finer promise
_PLAINLY_SETTLED = 1e-3  # of the tolerance: a score that moves less twice needs no more trials


def placeholder(title: str, n: int, width: int) -> Layer:
    """A layer with the stream's shape, and no values."""
    return Layer(np.ndarray((n, width), np.float64, bytes(8), strides=(0, 0)), title)


class StreamComparison(Comparison):
    rereadable = False

    def __init__(self, state: State, layers: Sequence[Layer], pairs: Sequence[Pair], scorers: Sequence[Scorer]) -> None:
        self._state = state
        super().__init__(layers, pairs, scorers)

    def _opened(self, pairs: Sequence[Pair], scorers: Sequence[Scorer]) -> core.Comparison:
        state, self._gradients = self._state, []
        queries = [each.query for each in scorers]
        if state.schema.kind.tolerance and state.totals and not state.totals.summed:
            return core.Comparison.of_layers(state.totals.held, (), pairs, queries, None, settings())
        return core.Comparison.of_totals(state.totals, state.noise, state.sketches, pairs, queries, not state.narrow)

    def summaries(self, scorer: Scorer) -> list[core.Summary]:
        if scorer.options.get("rtol", 1) < core.moment_resolution:
            raise ValueError(
                f"rtol must be at least {core.moment_resolution} for a stream, whose moments resolve no less"
            )
        return super().summaries(scorer)

    def enter(self, scorer: Scorer, summary: core.Summary, scores: Scores) -> None:
        super().enter(scorer, summary, scores)
        state = self._state
        if not state.sketches and state.totals and state.totals.summed and (rounding := state.schema.kind.rounding):
            scores.errors = {pair: max(error, rounding) for pair, error in scores.errors.items()}
        if scorer.tolerance and (reached := max(scores.errors.values(), default=0)) > scorer.tolerance.tolerance:
            warn(_BEYOND_TOLERANCE.format(scorer.measure.name, rounded_up(reached), scorer.tolerance.tolerance))
        if scorer.weighs_by_length and (known := self._state.outliers):
            titles = {layer.title: i for i, layer in zip(self.numbers, self.layers, strict=True)}
            scores.outliers = {
                titles[title]: FirstOutliers(rows, True) for title, rows in known.items() if title in titles
            }
            scores.misleads = True
        if summary.conditions and (
            unsettled := self._unsettled(scorer, dict(zip(self.numbers, summary.conditions, strict=True)), scores)
        ):
            scores.undefined |= unsettled
            for by_pair in (scores.values, scores.errors, scores.chance, scores.linear_chance):
                for pair in [pair for pair in by_pair if not unsettled.keys().isdisjoint(pair)]:
                    del by_pair[pair]

    def _unsettled(self, scorer: Scorer, conditions: dict[int, float], scores: Scores) -> dict[int, str]:
        """Bounds on the error are far too wide, so round the moments afresh and see how far the scores move."""
        measure, limits = scorer.measure, {}
        for pair in scores.values:
            condition = max(conditions[i] for i in pair)
            is_fine = measure.feels_gaps and not self._state.narrow and condition <= _MOST_DOUBLE_CONDITION
            tolerance = measure.double_tolerance if is_fine else core.tolerance(False)
            if condition**2 * _ROUNDING > tolerance * (_LEAST_GAP if measure.feels_gaps else _USUAL_GAP):
                limits[pair] = tolerance

        moves = dict.fromkeys(limits, 0.0)
        for trial, magnification in enumerate(_MAGNIFICATIONS):
            doubtful = [
                pair
                for pair, move in moves.items()
                if move <= limits[pair] and (trial < 2 or move > _PLAINLY_SETTLED * limits[pair])
            ]
            if not doubtful:
                break
            among = [(self.places[i], self.places[j]) for i, j in doubtful]
            twin = self.explained(self.core.jittered, among, magnification * _ROUNDING, trial)
            for pair, cell in zip(doubtful, self.explained(twin.summarise, scorer.query)[0].cells, strict=True):
                move = math.inf if cell is None else abs(measure.formula(cell) - scores.values[pair])
                moves[pair] = max(moves[pair], _MARGIN * move / magnification)
        worst = {max(pair, key=conditions.__getitem__): limits[pair] for pair in moves if moves[pair] > limits[pair]}
        return {i: _ILL_CONDITIONED.format(conditions[i], measure.name, limit) for i, limit in worst.items()}
