"""Measures of the angles between rows, and of the shapes of whole layers. They take layers as `_functions` does."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from layersim._compare import checked_pair, pair_layers, score_pair
from layersim._comparison import check_widths
from layersim._inputs import Layer
from layersim._inputs.layer import block_rows
from layersim._measures import options
from layersim._measures.scorer import scorer_for
from layersim._native import core
from layersim._passes.choice import ON_DISK, ask_core, passes_for
from layersim._types import Floats

_MOST_VALUES = 2**18  # that are compared at a time
_FIRST_ROWS = 64  # that are fetched from a cluster


@overload
def row_cosine(x: Any, y: Any, /, *, per_sample: Literal[False] = ...) -> float: ...
@overload
def row_cosine(x: Any, y: Any, /, *, per_sample: Literal[True]) -> Floats: ...
def row_cosine(x: Any, y: Any, /, *, per_sample: bool = False) -> Any:
    """The mean cosine between each sample's row in `x` and its row in `y`, not centred.

    Between a block's input and its output, 1 minus this is the block influence of ShortGPT (Men et al. 2024).

    Parameters
    ----------
    x, y : array-like
        With equally many features, and no row of zeros.
    per_sample : bool
        Return each sample's cosine, in place of their mean.

    Examples
    --------
    >>> row_cosine([[1, 0], [0, 2]], [[3, 0], [1, 0]], per_sample=True)
    array([1., 0.])
    """
    scorer = scorer_for("row_cosine")
    if not options.flag("per_sample", per_sample):
        return score_pair(scorer, x, y)
    layers = checked_pair(scorer, x, y)
    check_widths(scorer.measure.name, *layers)
    cosines, zero_rows = zip(*(passes_for(layers) or ON_DISK).each_joint_part(layers, _cosines), strict=True)
    for layer, count in zip(layers, np.sum(zero_rows, axis=0).tolist(), strict=True):
        if count:
            raise layer.undefined("zero_rows", count, layer.n)
    return np.concatenate(cosines)


def _cosines(part: Sequence[Layer]) -> tuple[Floats, list[int]]:
    return ask_core(core.row_cosines, part)


def angular_distance(x: Any, y: Any, /) -> float:
    """The mean angle between each sample's row in `x` and its row in `y`, as a share of π (Gromov et al. 2024).

    It is 0 for rows of one direction, and keeps its digits there. The layers are as for `row_cosine`.
    """
    return float(score_pair(scorer_for("angular_distance"), x, y))


def shape_distance(x: Any, y: Any, /, *, outliers: str | None = None) -> float:
    """The angle between the centred layers after the best rotation, in radians (Williams et al. 2021).

    It is the arccosine of `procrustes`, and a metric. It keeps its digits near 0, and swapping the layers changes no
    bit of it. `outliers` is as in `cka`.
    """
    scorer, layers = scorer_for("shape_distance"), pair_layers(x, y)
    if type(x) is not np.ndarray or type(y) is not np.ndarray:
        x, y = layers
    if _comes_before(layers[1], layers[0]):
        return float(score_pair(scorer, y, x, titles=("y", "x"), outliers=outliers))
    return float(score_pair(scorer, x, y, outliers=outliers))


def _comes_before(first: Layer, second: Layer) -> bool:
    """An order of layers that depends only on their values. It reads as far as their first difference."""
    if first.n != second.n or first.width != second.width:
        return first.n == second.n and first.width < second.width
    if (first.distributed or second.distributed) and (cluster := passes_for([first, second])):
        return cluster.sample(first, _FIRST_ROWS).tobytes() < cluster.sample(second, _FIRST_ROWS).tobytes()
    start, step = 0, 1
    while start < first.n:
        ours, theirs = (layer.block(start, start + step).values().tobytes() for layer in (first, second))
        if ours != theirs:
            return ours < theirs
        start, step = start + step, min(2 * step, block_rows([first, second]), _MOST_VALUES // first.width + 1)
    return False


def gulp(x: Any, y: Any, /, *, ridge: float = 0.0, rtol: float = 1e-6) -> float:
    """The GULP distance (Boix-Adserà et al. 2022): how far ridge regressions from the two layers can differ.

    It is a metric, and keeps its digits near 0. The published code gives its square.

    Parameters
    ----------
    x, y : array-like
    ridge : float
        The regression's λ, as a share of each layer's total variance. Without it, only the layers' spans count, and a
        layer of rank n − 1 has no score.
    rtol : float
        As in `cca`, where there is no ridge.
    """
    return float(score_pair(scorer_for("gulp", ridge=ridge, rtol=rtol), x, y))


def eigenspace_overlap(x: Any, y: Any, /, *, rtol: float = 1e-6) -> float:
    """How many dimensions the spans of the uncentred layers share, over the larger width (May et al. 2019).

    `rtol` is as in `cca`, for columns that are not centred. A layer of rank n has no score.
    """
    return float(score_pair(scorer_for("eigenspace_overlap", rtol=rtol), x, y))
