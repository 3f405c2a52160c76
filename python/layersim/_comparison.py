"""Some pairs of layers, of which the core keeps the sums that several measures can share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from layersim._config import settings
from layersim._inputs import Layer, Undefined
from layersim._measures.scorer import Scorer
from layersim._measures.scores import FirstOutliers, Scores
from layersim._native import core
from layersim._passes.choice import passes_for
from layersim._precomputed import check_symmetric, in_memory
from layersim._types import Pair


class Comparison:
    """The core numbers only the layers that the pairs use. All that comes out of here has the caller's numbers."""

    rereadable = True

    def __init__(self, layers: Sequence[Layer], pairs: Sequence[Pair], scorers: Sequence[Scorer] = ()) -> None:
        self.pairs, self.numbers = pairs, sorted({i for pair in pairs for i in pair})
        self.layers = [layers[i] for i in self.numbers]
        self.places = {i: place for place, i in enumerate(self.numbers)}
        self.core = self._opened([(self.places[i], self.places[j]) for i, j in pairs], scorers)

    def _opened(self, pairs: Sequence[Pair], scorers: Sequence[Scorer]) -> core.Comparison:
        self._gradients = [layer.gradient for layer in self.layers if layer.gradient]
        for scorer in scorers:
            for i in self._matrices(scorer):
                self.layers[i] = in_memory(self.layers[i], scorer.matrix_kind)
        passes, queries = passes_for(self.layers + self._gradients), [scorer.query for scorer in scorers]
        return core.Comparison.of_layers(self.layers, self._gradients, pairs, queries, passes, settings())

    def _matrices(self, scorer: Scorer) -> list[int]:
        sides = [side for side in (0, 1) if scorer.precomputed[side]]
        return sorted({self.places[pair[side]] for side in sides for pair in self.pairs})

    def explained[T](self, call: Callable[..., T], *arguments: Any) -> T:
        """Call the core with the settings, and put any complaint about a layer into words."""
        try:
            try:
                return call(*arguments, settings())
            except core.Undefined as error:
                raise [*self.layers, *self._gradients][error.args[0]].undefined(*error.args[1:]) from None
        except Undefined as error:
            for layer in self.layers:
                if layer.gradient and layer.gradient.title == error.title:
                    raise Undefined(layer, f"has gradients that are not finite: {error}") from None
            raise

    def summaries(self, scorer: Scorer) -> list[core.Summary]:
        """One for each of the scorer's variants."""
        if scorer.matrix_kind:
            for i in self._matrices(scorer):
                check_symmetric(self.layers[i], scorer.matrix_kind)
        if scorer.measure.pairs_columns:
            for pair in self.pairs:
                check_widths(scorer.measure.name, *(self.layers[self.places[i]] for i in pair))
        return self.explained(self.core.summarise, scorer.query)

    def enter(self, scorer: Scorer, summary: core.Summary, scores: Scores) -> None:
        """Add what a summary gives to a measure's scores."""
        measure, numbers = scorer.measure, self.numbers
        for pair, cell in zip(self.pairs, summary.cells, strict=True):
            if cell is None:
                continue
            scores.values[pair] = value = measure.formula(cell)
            if math.isinf(value):
                first, second = (self.layers[self.places[i]].title for i in pair)
                raise ValueError(
                    f"the {measure.name} of {first} and {second} is too large for float64: scale them down"
                )
        if scorer.tolerance:
            errors = summary.errors or [measure.promise(self.core.in_double)] * len(self.pairs)
            scores.errors |= {pair: e for pair, e in zip(self.pairs, errors, strict=True) if pair in scores.values}
        for i, cause, first_figure, second_figure in summary.undefined:
            scores.undefined[numbers[i]] = self.layers[i].undefined(cause, first_figure, second_figure).cause
        if any(summary.ranks):
            scores.ranks = scores.ranks or ({}, {})
            for known, ranks in zip(scores.ranks, summary.ranks, strict=True):
                known.update({i: rank for i, rank in zip(numbers, ranks, strict=False) if rank})
        note_caveats(scorer, summary, self.pairs, numbers, scores)


def check_widths(name: str, first: Layer, second: Layer) -> None:
    if first.width != second.width:
        raise ValueError(
            f"{name} needs equally many features, but {first.title} has {first.width} and {second.title} has "
            f"{second.width}: use cka or procrustes"
        )


def note_caveats(
    scorer: Scorer, summary: core.Summary, pairs: Sequence[Pair], numbers: Sequence[int], scores: Scores
) -> None:
    """Add the chance levels, and whatever would make a score mislead."""
    if scorer.measure.has_chance:
        for pair, cell in zip(pairs, summary.cells, strict=True):
            if cell is not None and not math.isnan(cell.chance):
                scores.chance[pair] = cell.chance
    if not summary.misleads:
        return
    scores.misleads = True
    scores.linear_chance |= {(numbers[i], numbers[j]): level for (i, j), level in summary.linear_chance}
    scores.effective_rows |= {numbers[i]: rows for i, rows in summary.effective_rows}
    scores.outliers |= {numbers[i]: FirstOutliers(rows) for i, rows in summary.outliers}
