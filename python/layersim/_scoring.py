"""Scores a pair, or a grid without its undefined layers and in parts if need be, and warns once."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from layersim._comparison import Comparison
from layersim._config import settings, threads
from layersim._cost import Forecast
from layersim._errors import UndefinedScoreWarning, warn
from layersim._grid import Grid
from layersim._inputs import Layer, Layout, Undefined
from layersim._labelling import grid_of
from layersim._measures import advice
from layersim._measures.scorer import Scorer
from layersim._measures.scores import Scores
from layersim._memory import TooLarge
from layersim._native import core
from layersim._passes.choice import each_part
from layersim._progress import close_bar, open_bar
from layersim._types import Pair

ONE_PAIR = [(0, 1)]
_FEW_ROWS = 1000  # are scored too soon to be worth a forecast

type Opener = Callable[[Sequence[Layer], Sequence[Pair], Sequence[Scorer]], Comparison]


def pair_summaries(
    comparison: Comparison, scorer: Scorer, *, advise: bool = True, screened: bool = False
) -> list[core.Summary]:
    """Of a comparison of one pair. Raises if it is undefined, and warns if it would mislead."""
    summaries = comparison.summaries(scorer)
    results = [Scores() for _ in summaries]
    for summary, scores in zip(summaries, results, strict=True):
        comparison.enter(scorer, summary, scores)
        for i, cause in scores.undefined.items():
            raise Undefined(comparison.layers[i], cause)
    if advise:
        titles = [layer.title for layer in comparison.layers]
        advice.warn_of(titles, comparison.layers[0].n, scorer.measure.name, *results, screened=screened)
    return summaries


def score_grid(
    scorers: Sequence[Scorer],
    layers: Sequence[Layer],
    layout: Layout,
    *,
    several: bool,
    screened: bool = False,
    of_chance: bool = True,
    opener: Opener = Comparison,
) -> Grid | dict[str, Grid]:
    used = [layers[i] for i in layout.used]
    for scorer in scorers:
        scorer.check_rows(used)
    totals = [[Scores() for _ in scorer.variants] for scorer in scorers]
    work = list(zip(scorers, totals, strict=True))
    # Each measure may reuse the sums of a more demanding one.
    in_order = sorted(work, key=lambda each: (each[0].needs != "blocks", each[0].measure.normalised))
    if opener is Comparison and used[0].n > _FEW_ROWS:
        widths, narrow = [layer.width for layer in used], all(layer.narrow for layer in used)
        with _one_bar(forecast(scorers, used[0].n, widths, narrow, layout)):
            _fill(layers, layout.pairs, in_order, opener)
    else:
        _fill(layers, layout.pairs, in_order, opener)

    titles, n = [layer.title for layer in layers], used[0].n
    results: dict[str, Grid] = {}
    concerns: list[str] = []
    undefined: list[str] = []
    for scorer, variants in work:
        for (key, options), scores in zip(scorer.variants, variants, strict=True):
            results[key] = grid_of(scores, layout, n, scorer.measure.name, options)
            concerns += advice.concerns(titles, n, key, scores if of_chance else scores.without_chance(), screened)
            undefined += [f"{titles[i]} {cause}" for i, cause in sorted(scores.undefined.items())]
    if undefined:
        warn(f"some cells are NaN, because {'; and '.join(dict.fromkeys(undefined))}", UndefinedScoreWarning)
    if concerns:
        warn("; and ".join(dict.fromkeys(concerns)))
    return results if several or scorers[0].varied else next(iter(results.values()))


def forecast(scorers: Sequence[Scorer], n: int, widths: list[int], narrow: bool, layout: Layout) -> Forecast:
    """For a grid whose used layers have these widths."""
    places = {i: place for place, i in enumerate(layout.used)}
    pairs = [(places[i], places[j]) for i, j in layout.pairs]
    in_double = not narrow or settings().precision == "double"
    parts = [
        (
            each.needs,
            Forecast(
                *core.forecast(each.query, n, widths * (1 + each.measure.needs_gradients), pairs, in_double, threads())
            ),
        )
        for each in scorers
    ]
    # The measures of second moments share one pass.
    shared = sorted(part for needs, part in parts if needs != "samples")[-1:]
    return Forecast.of_all(shared + [part for needs, part in parts if needs == "samples"])


@contextlib.contextmanager
def _one_bar(expected: Forecast) -> Iterator[None]:
    """For all the measures of a grid, and all its parts."""
    with contextlib.ExitStack() as stack:
        if expected.terms > core.long_work:
            open_bar(expected, "scores")
            stack.callback(close_bar)
        yield


def _fill(
    layers: Sequence[Layer], pairs: Sequence[Pair], work: Sequence[tuple[Scorer, list[Scores]]], opener: Opener
) -> None:
    """Add these pairs' scores to each scorer's totals."""
    if not pairs:
        return
    comparison = opener(layers, pairs, [scorer for scorer, _ in work])
    for done, (scorer, totals) in enumerate(work):
        try:
            summaries = comparison.summaries(scorer)
        except Undefined as error:
            if not (causes := _causes(error, layers, comparison.numbers)):
                raise
            for total in totals:
                total.undefined |= causes
            _fill(layers, [pair for pair in pairs if causes.keys().isdisjoint(pair)], [(scorer, totals)], opener)
        except TooLarge:
            if len(pairs) == 1 or not comparison.rereadable:
                raise
            # What is too large for this measure is likely so for the rest, which can share their passes in each part.
            del comparison
            for part in halves(pairs):
                _fill(layers, part, work[done:], opener)
            return
        else:
            for summary, total in zip(summaries, totals, strict=True):
                comparison.enter(scorer, summary, total)


def _causes(error: Undefined, layers: Sequence[Layer], used: Sequence[int]) -> dict[int, str]:
    """NaN spreads through a network, so once one layer is bad it pays to check them all."""
    causes = {i: error.cause for i in used if layers[i].title == error.title}
    for i in [i for i in used if causes and i not in causes]:
        try:
            each_part(layers[i], Layer.require_finite)
        except Undefined as other:
            causes[i] = other.cause
    return causes


def halves(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Cuts across the longer side, so that each half has as few layers as it can."""
    side = max((0, 1), key=lambda axis: len({pair[axis] for pair in pairs}))
    values = sorted({pair[side] for pair in pairs})
    middle = values[len(values) // 2]
    return [[pair for pair in pairs if pair[side] < middle], [pair for pair in pairs if pair[side] >= middle]]
