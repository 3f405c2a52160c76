"""Scores one pair of layers or a grid. What the direct route declines goes to `_studies`, imported only then."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from layersim import _outliers
from layersim._activations import Activations, Origin, model_of, opened, origin_in
from layersim._grid import Grid
from layersim._inputs import (
    Cells,
    Layer,
    Layout,
    as_layer,
    check_matrix_labels,
    check_same_columns,
    check_same_rows,
    lay_out,
    named_layers,
    named_sides,
)
from layersim._labelling import labelled
from layersim._measures import direct
from layersim._measures.request import Request, requests_for
from layersim._measures.table import GRADIENTS
from layersim._precomputed import prepared
from layersim._types import Pair

ONE_PAIR = [(0, 1)]


def check_pair(request: Request, layers: Sequence[Layer]) -> None:
    _check_gradients([request], layers)
    if request.measure.paired:
        check_same_rows(layers)
    _check_columns(request, layers, ONE_PAIR)
    request.check_rows(layers)


def _check_columns(request: Request, layers: Sequence[Layer], pairs: Sequence[Pair]) -> None:
    if request.measure.pairs_columns:
        check_same_columns(layers, pairs)
    if any(request.precomputed):
        used = dict.fromkeys(each for pair in pairs for each in zip(pair, request.precomputed, strict=True))
        check_matrix_labels([layers[i] for i, _ in used], [layers[i] for i, is_matrix in used if is_matrix])


def pair_layers(x: Any, y: Any, gradients: Sequence[Any] = (), titles: tuple[str, str] = ("x", "y")) -> list[Layer]:
    layers = [as_layer(x, titles[0]), as_layer(y, titles[1])]
    for i, gradient in enumerate(gradients):
        if gradient is not None:
            layers[i] = _with_gradient(layers[i], as_layer(gradient, GRADIENTS[i]))
    return layers


def gradients_in(options: Mapping[str, Any]) -> list[Any]:
    return [options.get(name) for name in GRADIENTS] if options.keys() & GRADIENTS else []


def screen(
    requests: Sequence[Request],
    layers: Sequence[Layer],
    origins: Sequence[Origin | None],
    used: Sequence[int],
    outliers: str | None,
) -> _outliers.Screened:
    """The layers without their outliers, once their rows are known to correspond."""
    if _outliers.checked(outliers) == "drop" and any(any(request.precomputed) for request in requests):
        raise ValueError("outliers are rows of a layer, and a precomputed matrix has none: drop them before making it")
    return _outliers.screen(layers, origins, used, outliers, any(request.measure.paired for request in requests))


def checked_pair(
    request: Request, x: Any, y: Any, gradients: Sequence[Any] = (), titles: tuple[str, str] = ("x", "y")
) -> list[Layer]:
    layers = prepared([request], pair_layers(x, y, gradients, titles), ONE_PAIR)
    check_pair(request, layers)
    return layers


def screened_pair(
    request: Request,
    x: Any,
    y: Any,
    outliers: str | None,
    gradients: Sequence[Any] = (),
    titles: tuple[str, str] = ("x", "y"),
) -> list[Layer]:
    layers = checked_pair(request, x, y, gradients, titles)
    return screen([request], layers, [None, None], [0, 1], outliers).layers


def score_pair(
    request: Request,
    x: Any,
    y: Any,
    gradients: Sequence[Any] = (),
    *,
    titles: tuple[str, str] = ("x", "y"),
    advise: bool = True,
    outliers: str | None = None,
) -> Any:
    """A float, or an array of them for a sequence of bandwidths."""
    if outliers is not None:
        x, y = screened_pair(request, x, y, outliers, gradients, titles)
    # The core checks neither the shapes of maps whose features must correspond, nor how coarse a layer's rounding is.
    needs_layers = (request.measure.pairs_columns and getattr(x, "ndim", 0) > 2) or (
        request.finds_ranks and min(getattr(x, "itemsize", 0), getattr(y, "itemsize", 0)) <= 2
    )
    answer = None if needs_layers else direct.of_pair(request.question, (x, y, *gradients))
    if isinstance(answer, float):
        return answer

    screened = outliers == "drop"
    if answer is None:
        layers = checked_pair(request, x, y, gradients, titles)
        titles = layers[0].title, layers[1].title
        converted = needs_layers or layers[0].data is not x or layers[1].data is not y
        answer = direct.of_layers(request.question_about(layers), layers, ONE_PAIR) if converted else None
    if answer is not None:
        if advise:
            answer.advise(titles, ONE_PAIR, request.measure.name, screened=screened)
        return answer.values[0]
    from layersim import _studies

    values = _studies.pair_values(request, layers, advise=advise, screened=screened)
    return np.array(values) if request.varied else values[0]


@overload
def compare(
    a: Any, b: Any = None, /, *, measure: str = "cka", pairs: Cells = "all", outliers: str | None = None, **options: Any
) -> Grid: ...
@overload
def compare(
    a: Any,
    b: Any = None,
    /,
    *,
    measure: list[str] | tuple[str, ...],
    pairs: Cells = "all",
    outliers: str | None = None,
    **options: Any,
) -> dict[str, Grid]: ...
def compare(
    a: Any, b: Any = None, /, *, measure: Any = "cka", pairs: Cells = "all", outliers: str | None = None, **options: Any
) -> Any:
    """Score every layer of `a` against every layer of `b`.

    Parameters
    ----------
    a, b : mapping of names to layers, list or tuple of layers, one layer, or the folder of a saved capture
        Each layer has the same samples in its rows. Without `b`, `a` is compared with itself.
    measure : str or list of str
        The name of a function of this package. "cca" and "svcca" give the mean correlation, and "cca_r2" and
        "svcca_r2" the mean squared one. The measures of a list share their passes over the data.
    pairs : "all", "matched" or list of (row, column)
        The cells to compute. "matched" pairs layers by name if both sides have the same names, and else by position.
    outliers : {"drop", "keep"}, optional
        By default a capture's outlier tokens are left out, and plain arrays are scored as given. "drop" also leaves out
        their rows that are over 3 times the median length in any compared layer. `Grid.dropped` says how many.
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
    a, b = opened(a), opened(b)
    layout, rest = layers_to_compare(requests, a, b, pairs, outliers, options)
    several = isinstance(measure, (list, tuple))
    grids = score_grid(requests, rest.layers, layout, several=several, screened=rest.dropped is not None)
    return annotated(grids, rest.dropped or 0, (model_of(a), model_of(a if b is None else b)))


def layers_to_compare(
    requests: Sequence[Request], a: Any, b: Any, pairs: Cells, outliers: str | None, options: Mapping[str, Any]
) -> tuple[Layout, _outliers.Screened]:
    """The cells of a grid, and its layers as they are to be scored."""
    sides = named_sides(a, b)
    layout = lay_out(sides[0], None if b is None else sides[1], pairs)
    for side, name in zip(sides, GRADIENTS, strict=False):
        if options.get(name) is not None:
            gradients = named_layers(options[name], name)
            if set(gradients) != set(side):
                raise ValueError(f"{name} must hold the layers {list(side)}, but it holds {list(gradients)}")
            side.update({key: _with_gradient(layer, gradients[key]) for key, layer in side.items()})

    layers = prepared(requests, [layer for side in sides for layer in side.values()], layout.pairs)
    used = [layers[i] for i in layout.used]
    _check_gradients(requests, used)
    if any(request.measure.paired for request in requests):
        check_same_rows(used)
    for request in requests:
        _check_columns(request, layers, layout.pairs)
    if outliers is None and not (isinstance(a, Activations) or isinstance(b, Activations)):
        return layout, _outliers.Screened(layers)
    origins = [origin_in(given, name) for given, side in zip((a, b), sides, strict=False) for name in side]
    return layout, screen(requests, layers, origins, layout.used, outliers)


def score_grid(
    requests: Sequence[Request], layers: Sequence[Layer], layout: Layout, *, several: bool, screened: bool
) -> Grid | dict[str, Grid]:
    if len(requests) == 1 and (answer := direct.of_layers(requests[0].question_about(layers), layers, layout.pairs)):
        titles = [layer.title for layer in layers]
        return answered(answer, titles, layout, requests[0], several=several, screened=screened)
    from layersim import _studies

    return _studies.of_layers(layers, layout, requests, several=several, screened=screened)


def annotated(grids: Grid | dict[str, Grid], dropped: int, models: tuple[str, str] = ("", "")) -> Any:
    """The grids, with the number of outliers that were left out and the names of the two models."""
    if not (dropped or any(models)):
        return grids
    if isinstance(grids, dict):
        return {key: annotated(grid, dropped, models) for key, grid in grids.items()}
    return dataclasses.replace(grids, dropped=dropped, models=models)


def _with_gradient(layer: Layer, gradient: Layer) -> Layer:
    layer = layer.copy()
    layer.gradient = gradient
    return layer


def _check_gradients(requests: Sequence[Request], layers: Sequence[Layer]) -> None:
    if any(request.measure.needs_gradients for request in requests):
        for layer in layers:
            if layer.gradient is None:
                raise TypeError(f"gradient_cka needs the gradients of {layer.title}: pass grad_x and grad_y")
            if (layer.gradient.n, layer.gradient.width) != (layer.n, layer.width):
                raise ValueError(
                    f"{layer.gradient.title} has shape {layer.gradient.shape}, but it must match {layer.title}, which "
                    f"has shape {layer.shape}: row i is the gradient of sample i's loss with respect to the layer"
                )


def answered(
    answer: direct.Answer,
    titles: Sequence[str],
    layout: Layout,
    request: Request,
    *,
    several: bool,
    screened: bool = False,
) -> Grid | dict[str, Grid]:
    """Warn if the direct route's answer would mislead, and label it."""
    name, ranks = request.measure.name, None
    answer.advise(titles, layout.pairs, name, screened=screened)
    if answer.ranks:
        found = {i: rank for i, rank in enumerate(answer.ranks) if rank}
        ranks = found if request.measure.reduces_first else {}, found
    grid = labelled(layout, answer.values, answer.chance, ranks, {}, answer.n, name, request.options)
    return {name: grid} if several else grid
