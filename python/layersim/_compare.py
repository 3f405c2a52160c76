"""The way in for one pair of layers and for a grid: their forms, their checks and their outliers."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from layersim import _outliers
from layersim._activations import Activations, Origin, model_of, opened, origin_in
from layersim._comparison import Comparison, note_caveats
from layersim._config import settings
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
from layersim._measures import advice
from layersim._measures.scorer import Scorer, scorers_for
from layersim._measures.scores import Scores
from layersim._measures.table import GRADIENTS
from layersim._native import core
from layersim._precomputed import prepared
from layersim._scoring import ONE_PAIR, pair_summaries, score_grid
from layersim._types import Pair


def check_pair(scorer: Scorer, layers: Sequence[Layer]) -> None:
    _check_gradients([scorer], layers)
    if scorer.measure.paired:
        check_same_rows(layers)
    _check_columns(scorer, layers, ONE_PAIR)
    scorer.check_rows(layers)


def _check_columns(scorer: Scorer, layers: Sequence[Layer], pairs: Sequence[Pair]) -> None:
    if scorer.measure.pairs_columns:
        check_same_columns(layers, pairs)
    if any(scorer.precomputed):
        used = dict.fromkeys(each for pair in pairs for each in zip(pair, scorer.precomputed, strict=True))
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
    scorers: Sequence[Scorer],
    layers: Sequence[Layer],
    origins: Sequence[Origin | None],
    used: Sequence[int],
    outliers: str | None,
) -> _outliers.Screened:
    """The layers without their outliers, once their rows are known to correspond."""
    if _outliers.checked(outliers) == "drop" and any(any(scorer.precomputed) for scorer in scorers):
        raise ValueError("outliers are rows of a layer, and a precomputed matrix has none: drop them before making it")
    return _outliers.screen(layers, origins, used, outliers, any(scorer.measure.paired for scorer in scorers))


def checked_pair(
    scorer: Scorer, x: Any, y: Any, gradients: Sequence[Any] = (), titles: tuple[str, str] = ("x", "y")
) -> list[Layer]:
    layers = prepared([scorer], pair_layers(x, y, gradients, titles), ONE_PAIR)
    check_pair(scorer, layers)
    return layers


def screened_pair(
    scorer: Scorer,
    x: Any,
    y: Any,
    outliers: str | None,
    gradients: Sequence[Any] = (),
    titles: tuple[str, str] = ("x", "y"),
) -> list[Layer]:
    layers = checked_pair(scorer, x, y, gradients, titles)
    return layers if outliers is None else screen([scorer], layers, [None, None], [0, 1], outliers).layers


def score_pair(
    scorer: Scorer,
    x: Any,
    y: Any,
    gradients: Sequence[Any] = (),
    *,
    titles: tuple[str, str] = ("x", "y"),
    advise: bool = True,
    outliers: str | None = None,
) -> Any:
    """A float, or an array of them for a sequence of bandwidths."""
    formula = scorer.measure.formula
    # Plain arrays go to the core as they are, unless they are matrices or maps, whose entries it does not check.
    if outliers is None and not (scorer.matrix_kind or (scorer.measure.pairs_columns and getattr(x, "ndim", 0) > 2)):
        answer = core.summarise_arrays(scorer.query, (x, y, *gradients), settings())
        if type(answer) is list:
            if (values := _plain_values(scorer, answer, titles if advise else None, len(x))) is not None:
                return np.array(values) if scorer.varied else values[0]
        elif answer is not None and (value := formula(answer)) != math.inf:
            return np.array([value]) if scorer.varied else value

    layers = screened_pair(scorer, x, y, outliers, gradients, titles)
    summaries = pair_summaries(
        Comparison(layers, ONE_PAIR, [scorer]), scorer, advise=advise, screened=outliers == "drop"
    )
    values = [formula(summary.cells[0]) for summary in summaries]
    return np.array(values) if scorer.varied else values[0]


def _plain_values(
    scorer: Scorer, summaries: Sequence[core.Summary], titles: Sequence[str] | None, n: int
) -> list[float] | None:
    """Warns if they would mislead and there are titles. It gives nothing if there is an error to explain."""
    if any(summary.undefined for summary in summaries):
        return None
    values = [scorer.measure.formula(summary.cells[0]) for summary in summaries]
    if math.inf in values:
        return None
    if titles:
        results = [Scores() for _ in summaries]
        for summary, scores in zip(summaries, results, strict=True):
            note_caveats(scorer, summary, ONE_PAIR, (0, 1), scores)
        advice.warn_of(titles, n, scorer.measure.name, *results)
    return values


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
    pairs : "all", "matched", "adjacent" or list of (row, column)
        The cells to compute. "matched" pairs layers by name if both sides have the same names, and else by position.
        "adjacent" pairs each layer with the next.
    outliers : {"drop", "keep"}, optional
        By default a capture's outlier tokens are left out, and plain arrays are scored as given. "drop" also leaves out
        their rows that are over 3 times the median length in any compared layer. `Grid.dropped` says how many.
    **options
        Those of the measures' functions. For "gradient_cka", `grad_x` and `grad_y` have the forms of `a` and `b`.
        Every measure but "imd" takes `tolerance` and `seed`, as `cka` does, and `Grid.error` is then at most that.

    Returns
    -------
    Grid, or a dict of them for a list of measures or a sequence of bandwidths
        The cells of a layer that has no score are NaN, and `Grid.undefined` gives the cause.

    Examples
    --------
    >>> grid = compare({"early": x0, "late": x1}, {"early": y0, "late": y1})
    >>> grid["late", "early"]
    """
    scorers = scorers_for(measure, options)
    a, b = opened(a), opened(b)
    layout, rest = layers_to_compare(scorers, a, b, pairs, outliers, options)
    scorers = [scorer.for_rows(rest.kept) for scorer in scorers]
    several = isinstance(measure, (list, tuple))
    grids = score_grid(scorers, rest.layers, layout, several=several, screened=rest.dropped is not None)
    return annotated(grids, rest.dropped or 0, (model_of(a), model_of(a if b is None else b)))


def layers_to_compare(
    scorers: Sequence[Scorer], a: Any, b: Any, pairs: Cells, outliers: str | None, options: Mapping[str, Any]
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

    layers = prepared(scorers, [layer for side in sides for layer in side.values()], layout.pairs)
    used = [layers[i] for i in layout.used]
    _check_gradients(scorers, used)
    if any(scorer.measure.paired for scorer in scorers):
        check_same_rows(used)
    for scorer in scorers:
        _check_columns(scorer, layers, layout.pairs)
    if outliers is None and not (isinstance(a, Activations) or isinstance(b, Activations)):
        return layout, _outliers.Screened(layers)
    origins = [origin_in(given, name) for given, side in zip((a, b), sides, strict=False) for name in side]
    return layout, screen(scorers, layers, origins, layout.used, outliers)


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


def _check_gradients(scorers: Sequence[Scorer], layers: Sequence[Layer]) -> None:
    if any(scorer.measure.needs_gradients for scorer in scorers):
        for layer in layers:
            if layer.gradient is None:
                raise TypeError(f"gradient_cka needs the gradients of {layer.title}: pass grad_x and grad_y")
            if (layer.gradient.n, layer.gradient.width) != (layer.n, layer.width):
                raise ValueError(
                    f"{layer.gradient.title} has shape {layer.gradient.shape}, but it must match {layer.title}, which "
                    f"has shape {layer.shape}: row i is the gradient of sample i's loss with respect to the layer"
                )
