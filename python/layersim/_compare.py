"""Scores pairs of layers, for one pair or a grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from layersim._errors import UndefinedScoreWarning, warn
from layersim._grid import Grid
from layersim._inputs import Cells, Layer, Layout, Undefined, as_layer, check_same_rows, lay_out, named_layers
from layersim._measures import advice, direct
from layersim._measures.request import Request, requests_for
from layersim._measures.study import Scores, Study
from layersim._measures.table import GRADIENTS
from layersim._memory import TooLarge
from layersim._types import Pair

# Makes the study of some of the layers, given their numbers and the pairs among them, renumbered.
StudyOf = Callable[[Sequence[int], Sequence[Pair]], Study]

ONE_PAIR = [(0, 1)]


def check_pair(request: Request, layers: Sequence[Layer]) -> None:
    _check_gradients([request], layers)
    if request.measure.paired:
        check_same_rows(layers)
    request.check_rows(layers)


def conclude(study: Study, request: Request, results: Sequence[Scores], *, advise: bool = True) -> list[float]:
    """The values of a study of one pair. Raises if it is undefined, and warns if it would mislead."""
    for scores in results:
        for i, cause in scores.undefined.items():
            raise Undefined(study.layers[i], cause)
    if advise:
        for scores in results:
            advice.add_linear_chance(study, request, scores)
        advice.warn_of([layer.title for layer in study.layers], study.n, request.measure.name, *results)
    return [scores.values[0, 1] for scores in results]


def pair_layers(x: Any, y: Any, gradients: Sequence[Any] = (), titles: tuple[str, str] = ("x", "y")) -> list[Layer]:
    layers = [as_layer(x, titles[0]), as_layer(y, titles[1])]
    for i, gradient in enumerate(gradients):
        if gradient is not None:
            layers[i] = _with_gradient(layers[i], as_layer(gradient, GRADIENTS[i]))
    return layers


def gradients_in(options: Mapping[str, Any]) -> list[Any]:
    return [options.get(name) for name in GRADIENTS] if options.keys() & GRADIENTS else []


def score_pair(
    request: Request,
    x: Any,
    y: Any,
    gradients: Sequence[Any] = (),
    *,
    titles: tuple[str, str] = ("x", "y"),
    advise: bool = True,
) -> Any:
    """A float, or an array of them for a sequence of bandwidths."""
    answer = direct.of_pair(request.question, (x, y, *gradients))
    if isinstance(answer, float):
        return answer
    if answer is None:
        layers = pair_layers(x, y, gradients, titles)
        check_pair(request, layers)
        if layers[0].data is not x or layers[1].data is not y:  # the core could not read them as they came
            answer = direct.of_layers(request.question, layers, ONE_PAIR)
            titles = layers[0].title, layers[1].title
    if answer is not None:
        if advise and answer.misleads:
            advice.warn_of(titles, answer.n, request.measure.name, answer.scores(ONE_PAIR))
        return answer.values[0]
    study = Study(layers, ONE_PAIR)
    values = conclude(study, request, request.score(study), advise=advise)
    return np.array(values) if request.varied else values[0]


@overload
def compare(a: Any, b: Any = None, /, *, measure: str = "cka", pairs: Cells = "all", **options: Any) -> Grid: ...
@overload
def compare(
    a: Any, b: Any = None, /, *, measure: list[str] | tuple[str, ...], pairs: Cells = "all", **options: Any
) -> dict[str, Grid]: ...
def compare(a: Any, b: Any = None, /, *, measure: Any = "cka", pairs: Cells = "all", **options: Any) -> Any:
    """Score every layer of `a` against every layer of `b`.

    Parameters
    ----------
    a, b : mapping of names to layers, list or tuple of layers, or one layer
        Each layer has the same samples in its rows. Without `b`, `a` is compared with itself.
    measure : str or list of str
        The name of a function of this package. "cca" and "svcca" give the mean correlation, and "cca_r2" and
        "svcca_r2" the mean squared one. The measures of a list share their passes over the data.
    pairs : "all", "matched" or list of (row, column)
        The cells to compute. "matched" pairs layers by name if both sides have the same names, and else by position.
    **options
        Those of the measures' functions. For "gradient_cka", `grad_x` and `grad_y` have the forms of `a` and `b`.

    Returns
    -------
    Grid, or a dict of them for a list of measures or a sequence of bandwidths
        The cells of a layer that has no score are NaN, and `Grid.undefined` gives the cause.

    Examples
    --------
    >>> grid = compare({"early": x0, "late": x1}, {"early": y0, "late": y1})
    >>> grid["late", "early"]
    """
    requests = requests_for(measure, options)
    sides = [named_layers(a, "a")] if b is None else [named_layers(a, "a"), named_layers(b, "b")]
    layout = lay_out(sides[0], None if b is None else sides[1], pairs)
    for side, name in zip(sides, GRADIENTS, strict=False) if options else ():
        if options.get(name) is not None:
            gradients = named_layers(options[name], name)
            if set(gradients) != set(side):
                raise ValueError(f"{name} must hold the layers {list(side)}, but it holds {list(gradients)}")
            side.update({key: _with_gradient(layer, gradients[key]) for key, layer in side.items()})

    layers = [layer for side in sides for layer in side.values()]
    used = [layers[i] for i in layout.used]
    if any(request.measure.paired for request in requests):
        check_same_rows(used)
    several = isinstance(measure, (list, tuple))
    if len(requests) == 1 and (answer := direct.of_layers(requests[0].question, layers, layout.pairs)):
        return answered(answer, [layer.title for layer in layers], layout, requests[0], several=several)
    _check_gradients(requests, used)

    def study_of(chosen: Sequence[int], among: Sequence[Pair]) -> Study:
        return Study([layers[i] for i in chosen], among, [request.measure.needs for request in requests])

    return grids(layers, layout, requests, study_of, several=several)


def _with_gradient(layer: Layer, gradient: Layer) -> Layer:
    layer = layer.copy()
    layer.gradient = gradient
    return layer


def _check_gradients(requests: Sequence[Request], layers: Sequence[Layer]) -> None:
    for request in requests:
        for layer in layers if GRADIENTS[0] in request.measure.options else ():
            if layer.gradient is None:
                raise TypeError(f"gradient_cka needs the gradients of {layer.title}: pass grad_x and grad_y")


def answered(
    answer: direct.Answer, titles: Sequence[str], layout: Layout, request: Request, *, several: bool
) -> Grid | dict[str, Grid]:
    """As `grids`, for the direct route."""
    name, ranks = request.measure.name, None
    if answer.misleads:
        advice.warn_of(titles, answer.n, name, answer.scores(layout.pairs))
    if answer.ranks:
        found = [rank or None for rank in answer.ranks]
        of_rows = [None] * len(layout.rows) if name == "regression_r2" else found[: len(layout.rows)]
        ranks = tuple(of_rows), tuple(found[layout.first_column :])
    grid = Grid(
        values=layout.matrix(answer.values),
        rows=layout.rows,
        columns=layout.columns,
        chance=layout.matrix(answer.chance),
        ranks=ranks,
        n=answer.n,
        measure=name,
        options=dict(request.options),
    )
    return {name: grid} if several else grid


def grids(
    layers: Sequence[Layer], layout: Layout, requests: Sequence[Request], study_of: StudyOf, *, several: bool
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
            results[key] = labelled(scores, layout, n, request.measure.name, options)
            concerns += advice.concerns(titles, n, key, scores)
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
        work, key=lambda each: (each[0].measure.needs != "blocks", each[0].measure.name != "hsic")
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
                advice.add_linear_chance(study, request, scores)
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
    for name in ("undefined", "effective_rows"):
        getattr(total, name).update({chosen[i]: value for i, value in getattr(part, name).items()})
    if part.ranks is not None:
        total.ranks = total.ranks or ({}, {})
        for whole, ranks in zip(total.ranks, part.ranks, strict=True):
            whole.update({chosen[i]: rank for i, rank in ranks.items()})


def labelled(scores: Scores, layout: Layout, n: int, measure: str, options: dict[str, Any]) -> Grid:
    height, width, first = len(layout.rows), len(layout.columns), layout.first_column
    values, chance = (
        layout.matrix([found.get(pair, math.nan) for pair in layout.pairs]) for found in (scores.values, scores.chance)
    )
    undefined: dict[str, str] = {}
    for i, cause in sorted(scores.undefined.items()):
        name = layout.names[i]
        if layout.names.count(name) > 1:
            cause = f"in {'a' if i < first else 'b'}, it {cause}"
        undefined[name] = f"{undefined[name]}; {cause}" if name in undefined else cause
    ranks = scores.ranks and (
        tuple(map(scores.ranks[0].get, range(height))),
        tuple(map(scores.ranks[1].get, range(first, first + width))),
    )
    return Grid(
        values=values,
        rows=layout.rows,
        columns=layout.columns,
        chance=chance,
        ranks=ranks,
        undefined=undefined,
        n=n,
        measure=measure,
        options=dict(options),
    )
