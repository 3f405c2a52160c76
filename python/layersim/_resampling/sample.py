"""The rows that are resampled: two layers without their outliers, and the labels of what is left."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from layersim import _outliers
from layersim._activations import Origin, opened, origin_in
from layersim._compare import checked_pair, gradients_in, screen
from layersim._inputs import Layer, check_same_rows
from layersim._measures import advice
from layersim._measures.scorer import Scorer
from layersim._measures.scores import FirstOutliers, Scores
from layersim._resampling.groups import Indices, number_labels


class Sample(NamedTuple):
    layers: list[Layer]
    groups: Indices | None
    strata: Indices | None


def sample_of(
    scorer: Scorer, x: Any, y: Any, options: Mapping[str, Any], outliers: str | None, groups: Any, strata: Any = None
) -> Sample:
    (x, x_origin), (y, y_origin) = _only_layer(x, "x"), _only_layer(y, "y")
    gradients = [_only_layer(each, "a gradient")[0] for each in gradients_in(options)]
    layers = checked_pair(scorer, x, y, gradients)
    check_same_rows(layers, groups=groups, strata=strata)
    if groups is None:
        groups = next((origin.groups for origin in (x_origin, y_origin) if origin and origin.is_grouped), None)
    labels = [
        None if each is None else number_labels(each, name, layers[0].n)
        for each, name in ((groups, "groups"), (strata, "strata"))
    ]

    layers, kept, dropped = screen([scorer], _resident(layers), [x_origin, y_origin], [0, 1], outliers)
    scorer.check_rows(layers)
    if scorer.weighs_by_length and dropped is None:
        first = {i: FirstOutliers(rows) for i, rows in _outliers.deciding(layers).items()}
        advice.warn_of(
            [layer.title for layer in layers], layers[0].n, scorer.measure.name, Scores(misleads=True, outliers=first)
        )
    groups, strata = (each if each is None or kept is None else each[kept] for each in labels)
    return Sample(layers, groups, strata)


def _only_layer(side: Any, title: str) -> tuple[Any, Origin | None]:
    side = opened(side)
    if not isinstance(side, dict):
        return side, None
    if len(side) != 1:
        raise ValueError(
            f"{title} holds {len(side)} layers, and resampling takes one: choose it with .select(name) of a capture, "
            "which keeps its groups and outliers, or with [name] of a plain dict"
        )
    return next(iter(side.values())), origin_in(side, next(iter(side)))


def _resident(layers: list[Layer]) -> list[Layer]:
    """Read once and for all, since every resample picks from all their rows."""
    for layer in (*layers, *(layer.gradient for layer in layers if layer.gradient)):
        if layer.distributed:
            raise TypeError(
                f"{layer.title} is a Dask array, and resampling needs all its rows here: compute() it first"
            )
    resident = [layer.resident() for layer in layers]
    for given, layer in zip(layers, resident, strict=True):
        layer.gradient = given.gradient and given.gradient.resident()
    return resident
