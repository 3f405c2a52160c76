"""Scores pairs of layers by the general routes: in studies, without undefined layers, and in parts if need be."""

import math
from collections.abc import Callable, Sequence

from layersim._errors import UndefinedScoreWarning, warn
from layersim._grid import Grid
from layersim._inputs import Layer, Layout, Undefined
from layersim._labelling import grid_of
from layersim._measures import advice
from layersim._measures.request import Request
from layersim._measures.scores import Scores
from layersim._measures.study import Study
from layersim._memory import TooLarge
from layersim._types import Pair

# Makes the study of some of the layers, given their numbers and the pairs among them, renumbered.
StudyOf = Callable[[Sequence[int], Sequence[Pair]], Study]


def pair_values(request: Request, layers: Sequence[Layer], *, advise: bool, screened: bool) -> list[float]:
    study = Study(layers, [(0, 1)])
    return conclude(study, request, request.score(study), advise=advise, screened=screened)


def conclude(
    study: Study, request: Request, results: Sequence[Scores], *, advise: bool = True, screened: bool = False
) -> list[float]:
    """The values of a study of one pair. Raises if it is undefined, and warns if it would mislead."""
    for scores in results:
        for i, cause in scores.undefined.items():
            raise Undefined(study.layers[i], cause)
    if advise:
        for scores in results:
            _add_caveats(study, request, scores)
        titles = [layer.title for layer in study.layers]
        advice.warn_of(titles, study.n, request.measure.name, *results, screened=screened)
    return [scores.values[0, 1] for scores in results]


def of_layers(
    layers: Sequence[Layer], layout: Layout, requests: Sequence[Request], *, several: bool, screened: bool
) -> Grid | dict[str, Grid]:
    def study_of(chosen: Sequence[int], among: Sequence[Pair]) -> Study:
        return Study([layers[i] for i in chosen], among, [request.measure.needs for request in requests])

    return grids(layers, layout, requests, study_of, several=several, screened=screened)


def grids(
    layers: Sequence[Layer],
    layout: Layout,
    requests: Sequence[Request],
    study_of: StudyOf,
    *,
    several: bool,
    screened: bool = False,
) -> Grid | dict[str, Grid]:
    """Score the layout's cells, warn once, and label the results."""
    used = [layers[i] for i in layout.used]
    for request in requests:
        request.check_rows(used)
    titles, n = [layer.title for layer in layers], used[0].n
    totals = [[Scores() for _ in request.variants()] for request in requests]
    _fill(layers, layout.pairs, list(zip(requests, totals, strict=True)), study_of)

    results: dict[str, Grid] = {}
    concerns: list[str] = []
    undefined: dict[str, None] = {}
    for request, variants in zip(requests, totals, strict=True):
        for (key, options), scores in zip(request.variants(), variants, strict=True):
            results[key] = grid_of(scores, layout, n, request.measure.name, options)
            concerns += advice.concerns(titles, n, key, scores, screened)
            undefined |= {f"{titles[i]} {cause}": None for i, cause in sorted(scores.undefined.items())}
    if undefined:
        warn(f"some cells are NaN, because {'; and '.join(undefined)}", UndefinedScoreWarning)
    if concerns:
        warn("; and ".join(dict.fromkeys(concerns)))
    return results if several or requests[0].varied else next(iter(results.values()))


def _fill(
    layers: Sequence[Layer], pairs: Sequence[Pair], work: Sequence[tuple[Request, list[Scores]]], study_of: StudyOf
) -> None:
    """Add these pairs' scores to each request's totals, leaving out undefined layers, and in parts if need be."""
    if not pairs:
        return
    chosen = sorted({i for pair in pairs for i in pair})
    places = {i: place for place, i in enumerate(chosen)}
    study = study_of(chosen, [(places[i], places[j]) for i, j in pairs])
    # Each measure may reuse the sums of a more demanding one.
    for request, totals in sorted(
        work, key=lambda each: (each[0].measure.needs != "blocks", each[0].measure.normalised)
    ):
        try:
            results = request.score(study)
        except Undefined as error:
            causes = {i: error.cause for i in chosen if layers[i].title == error.title}
            if not causes:
                raise
            causes |= _not_finite(layers, [i for i in chosen if i not in causes])
            for total in totals:
                total.undefined |= causes
            parts = [[pair for pair in pairs if not causes.keys() & pair]]
        except TooLarge:
            if len(pairs) == 1 or not study.rereadable:
                raise
            parts = _halves(pairs)
        else:
            for total, scores in zip(totals, results, strict=True):
                _add_caveats(study, request, scores)
                _add(total, scores, chosen)
            continue
        # What is too large for this measure is likely so for the rest, which can share their passes in each part.
        rest = [each for each in work if each[1] is totals or (len(parts) > 1 and not each[1][0].values.keys() & pairs)]
        study.cache.clear()
        for part in parts:
            _fill(layers, part, rest, study_of)
        if len(parts) > 1:
            return


def _not_finite(layers: Sequence[Layer], chosen: Sequence[int]) -> dict[int, str]:
    """NaN spreads through a network, so once one layer is bad it pays to check them all."""
    causes = {}
    for i in chosen:
        try:
            layers[i].require_finite()
        except Undefined as error:
            causes[i] = error.cause
    return causes


def _halves(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Cuts across the longer side, so that each half has as few layers as it can."""
    side = max((0, 1), key=lambda axis: len({pair[axis] for pair in pairs}))
    values = sorted({pair[side] for pair in pairs})
    middle = values[len(values) // 2]
    return [[pair for pair in pairs if pair[side] < middle], [pair for pair in pairs if pair[side] >= middle]]


def _add(total: Scores, part: Scores, chosen: Sequence[int]) -> None:
    for name in ("values", "chance", "linear_chance"):
        getattr(total, name).update({(chosen[i], chosen[j]): value for (i, j), value in getattr(part, name).items()})
    for name in ("undefined", "effective_rows", "outliers"):
        getattr(total, name).update({chosen[i]: value for i, value in getattr(part, name).items()})
    if part.ranks is not None:
        total.ranks = total.ranks or ({}, {})
        for whole, ranks in zip(total.ranks, part.ranks, strict=True):
            whole.update({chosen[i]: rank for i, rank in ranks.items()})


def _add_caveats(study: Study, request: Request, scores: Scores) -> None:
    """Add what the advice needs to know."""
    _add_linear_chance(study, request, scores)
    if request.weighs_by_length:
        scores.outliers = study.outliers(scores.effective_rows)


def _add_linear_chance(study: Study, request: Request, scores: Scores) -> None:
    """Give linear CKA's chance level to the pairs that have none of their own, where it could be high."""
    if len(scores.chance) == len(scores.values) or scores.linear_chance or not request.measure.inflates:
        return
    if request.options.get("debiased"):
        return
    widths = [layer.width for layer in study.layers]
    pairs = [
        (i, j)
        for i, j in scores.values
        if (i, j) not in scores.chance and math.sqrt(widths[i] * widths[j]) > advice.HIGH_CHANCE * (study.n - 1)
    ]
    if pairs:
        scores.linear_chance = study.linear_chance(pairs)
