"""--split: a stack of precomputed dissimilarities, such as one for each subject, as a layer for each."""

from pathlib import Path
from typing import Any

import numpy as np

from layersim._precomputed import stack_axes


def split_stacks(layers: dict[str, Any], split: Any, path: Path) -> dict[str, Any]:
    """A lone vector or matrix stays as it is, so that a file may hold both."""
    parts = {}
    for name, layer in layers.items():
        shape, title = tuple(layer.shape), f"layer {name!r} of {path}"
        possible = stack_axes(shape)
        if not possible:
            parts[name] = layer
            continue
        axes = _checked_axes(split, possible, f"{title} has shape {shape}", len(shape))
        stack = layer if hasattr(layer, "iloc") else layer[:]
        for place in np.ndindex(*(shape[axis] for axis in axes)):
            key = tuple(dict(zip(axes, place, strict=True)).get(axis, slice(None)) for axis in range(len(shape)))
            parts["/".join([name, *map(str, place)])] = getattr(stack, "iloc", stack)[key]
    return parts


def _checked_axes(split: Any, possible: list[tuple[int, ...]], what: str, ndim: int) -> tuple[int, ...]:
    given = split if isinstance(split, tuple) else (split,)
    if all(isinstance(axis, int) and -ndim <= axis < ndim for axis in given):
        axes = tuple(sorted(axis % ndim for axis in given))
        if axes in possible:
            return axes
    options = " or ".join(f"--split {','.join(map(str, axes))}" for axes in possible)
    raise ValueError(
        f"{what}, but precomputed dissimilarities must be square, or a vector of n(n - 1)/2: "
        f"if it is a stack of them, pass {options}"
    )
