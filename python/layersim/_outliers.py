"""Which rows are outliers, and layers without them. The rule itself is in cpp/reductions/outliers.hpp."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._activations import Origin
from layersim._config import threads
from layersim._errors import unknown
from layersim._inputs import Layer
from layersim._native import core
from layersim._passes.choice import ask_core, each_part
from layersim._types import Floats

CHOICES = ("drop", "keep")
Marks = NDArray[np.bool_]


def checked(choice: Any) -> str | None:
    """None leaves out the outliers that are known, which are those of tokens."""
    if choice is not None and not (isinstance(choice, str) and choice in CHOICES):
        raise unknown("outliers", choice, CHOICES)
    return choice


def among(lengths: Floats, counts: Any) -> Marks:
    """The outliers among rows of these lengths, which lie in consecutive groups of these sizes."""
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return lengths > np.repeat([core.outlier_limit(lengths[start:stop]) for start, stop in bounds], counts)


def of_any(marks: Iterable[Marks]) -> Marks:
    """An outlier of one layer leaves them all, so that every cell has the same rows."""
    return functools.reduce(np.logical_or, marks)


class Screened(NamedTuple):
    """Layers without their outliers."""

    layers: list[Layer]
    kept: Marks | None = None  # of paired layers that lost some rows
    dropped: int | None = None  # None if nothing was judged


def screen(
    layers: Sequence[Layer], origins: Sequence[Origin | None], used: Sequence[int], choice: str | None, paired: bool
) -> Screened:
    """Leave out the outliers of the `used` layers: from them all if their rows are `paired`, or else each its own."""
    known = {i: origin for i in used if (origin := origins[i])}
    layers = [_rounded_as(layer, origin) for layer, origin in zip(layers, origins, strict=True)]
    if paired:
        _check_same_shuffle([(layers[i], origins[i]) for i in used])
        _check_same_groups([(layers[i], origin) for i, origin in known.items()])
    pooled = max((origin.pooled_outliers for origin in known.values()), default=0)
    marks = {i: origin.outliers for i, origin in known.items() if origin.outliers is not None and choice != "keep"}
    if choice == "drop":
        marks |= {i: _outliers_of(layers[i], known.get(i)) for i in used if i not in marks}
    if not marks:
        return Screened(list(layers), dropped=pooled or None)

    if paired:
        marks = dict.fromkeys(used, of_any(marks.values()))
    rest = [_without(layer, marks[i]) if i in marks else layer for i, layer in enumerate(layers)]
    dropped = max(int(each.sum()) for each in marks.values())
    return Screened(rest, ~marks[used[0]] if paired and dropped else None, dropped + pooled)


def _rounded_as(layer: Layer, origin: Origin | None) -> Layer:
    if origin and origin.rounded_as:
        layer = layer.copy()
        layer.rounded_as = origin.rounded_as
    return layer


def _check_same_shuffle(used: Sequence[tuple[Layer, Origin | None]]) -> None:
    orders = {origin and origin.shuffle: layer for layer, origin in used}
    if len(orders) > 1:
        shuffled = next(layer for order, layer in orders.items() if order is not None)
        other = next(layer for layer in orders.values() if layer is not shuffled)
        raise ValueError(
            f"{shuffled.title} was captured from a loader that shuffles, and {other.title} did not get the same "
            "batches: capture with shuffle=False, or use compare_models; if the rows do correspond, pass dict() of each"
        )


def _check_same_groups(captured: Sequence[tuple[Layer, Origin]]) -> None:
    # Rows that are whole samples may be compared with any others, such as one token of each text.
    grouped = [(layer, origin.groups) for layer, origin in captured if origin.is_grouped]
    for (first, ours), (second, theirs) in itertools.pairwise(grouped):
        # Empty samples have no rows, and may have been skipped, so the numbers themselves can differ.
        if (differs := (np.diff(ours) > 0) != (np.diff(theirs) > 0)).any():
            row = int(differs.argmax()) + 1
            raise ValueError(
                f"row {row} is from sample {ours[row]} in {first.title} but from sample {theirs[row]} in "
                f"{second.title}: capture the same samples in the same order, and where the tokens differ, pool them "
                "with segments= or features='mean'"
            )


def _outliers_of(layer: Layer, origin: Origin | None) -> Marks:
    return among(
        np.concatenate(each_part(layer, _lengths)),
        np.bincount(origin.groups) if origin and origin.is_grouped else [layer.n],
    )


def _lengths(part: Layer) -> Floats:
    try:
        return core.row_lengths(part, threads()) if part.n else np.empty(0)
    except core.Undefined:  # the layer has no score, and the measure will say why
        return np.full(part.n, np.nan)


def _without(layer: Layer, marks: Marks) -> Layer:
    return layer.take(np.flatnonzero(~marks)) if marks.any() else layer


def deciding(layers: Sequence[Layer]) -> dict[int, list[int]]:
    """The first few outliers of each layer in which they hold most of the sum of squares."""
    return {i: rows for i, layer in enumerate(layers) if (rows := ask_core(core.deciding_outliers, [layer], np.nan))}
