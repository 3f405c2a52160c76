"""What the arguments of one call must have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from layersim._inputs.labels import axes_of
from layersim._inputs.layer import Layer
from layersim._inputs.order import Along, check_order
from layersim._types import Pair


def check_same_rows(layers: Sequence[Layer], **per_row: Any) -> None:
    """The layers, their gradients and any arguments with an entry a row must have the same samples in one order."""
    first, labelled = layers[0], bool(per_row)
    for layer in layers:
        if layer.n != first.n:
            raise ValueError(_mismatch(first, layer))
        if layer.labels or layer.gradient:
            labelled = True
    if labelled:
        # An argument of the wrong length gets its error from whatever reads it.
        others = [
            Along(name, axes) for name, value in per_row.items() if (axes := axes_of(value)) and len(value) == first.n
        ]
        check_order([*_labelled_rows(layers), *others])


def check_matrix_labels(layers: Sequence[Layer], matrices: Iterable[Layer]) -> None:
    """Some of the layers are precomputed matrices, whose columns are the samples too."""
    columns = [Along(each.title, each.labels, 1) for each in matrices if each.labels and each.shape[1:] == (each.n,)]
    if columns:
        check_order([*_labelled_rows(layers), *columns])


def check_same_columns(layers: Sequence[Layer], pairs: Iterable[Pair]) -> None:
    """For a measure that multiplies two layers feature by feature. It refuses unequal widths itself."""
    for i, j in pairs:
        first, second = layers[i], layers[j]
        if i != j and first.width == second.width:
            first.columns().check(second.columns(), (first.title, second.title), one_layer=False)


def _labelled_rows(layers: Sequence[Layer]) -> list[Along]:
    everything = [*layers, *(layer.gradient for layer in layers if layer.gradient)]
    return [Along(layer.title, layer.labels) for layer in everything if layer.labels and layer.n == layers[0].n]


def _mismatch(first: Layer, second: Layer) -> str:
    message = (
        f"{first.title} has shape {first.shape} and {second.title} has shape {second.shape}, "
        "but they need the same samples in their rows"
    )
    flipped = [one.title for one, other in ((first, second), (second, first)) if one.shape[1:] == (other.n,)]
    if flipped:
        return f"{message}: if {' or '.join(flipped)} has its samples in columns, transpose it"
    if len(first.shape) == 2 and first.shape[1:] == second.shape[1:]:
        return f"{message}: if both have their samples in columns, transpose them"
    return message
