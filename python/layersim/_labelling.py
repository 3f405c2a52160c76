"""From the scores of numbered pairs of layers to a grid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layersim._grid import Grid
from layersim._inputs import Layout
from layersim._measures.scores import Scores
from layersim._measures.table import MEASURES
from layersim._types import Floats


def grid_of(scores: Scores, layout: Layout, n: int, measure: str, options: Mapping[str, Any]) -> Grid:
    values, chance = ([each.get(pair, math.nan) for pair in layout.pairs] for each in (scores.values, scores.chance))
    return labelled(layout, values, chance, scores.ranks, scores.undefined, n, measure, options)


def labelled(
    layout: Layout,
    values: Sequence[float],
    chance: Sequence[float],
    ranks: tuple[Mapping[int, int], Mapping[int, int]] | None,
    undefined: Mapping[int, str],
    n: int,
    measure: str,
    options: Mapping[str, Any],
) -> Grid:
    """The figures are in the order of the layout's pairs. `ranks` are of the layers as rows, and as columns."""
    matrix, first = layout.matrix(values), layout.first_column
    if layout.one_sided and measure in MEASURES:
        _restore_symmetry(matrix, measure, options)
    causes: dict[str, str] = {}
    for i, cause in sorted(undefined.items()):
        name = layout.names[i]
        if layout.names.count(name) > 1:
            cause = f"in {'a' if i < first else 'b'}, it {cause}"
        causes[name] = f"{causes[name]}; {cause}" if name in causes else cause
    rows, columns = range(len(layout.rows)), range(first, first + len(layout.columns))
    return Grid(
        values=matrix,
        rows=layout.rows,
        columns=layout.columns,
        chance=layout.matrix(chance),
        ranks=ranks and (tuple(map(ranks[0].get, rows)), tuple(map(ranks[1].get, columns))),
        undefined=causes,
        n=n,
        measure=measure,
        options=dict(options),
    )


def _restore_symmetry(matrix: Floats, measure: str, options: Mapping[str, Any]) -> None:
    """Rounding may part a cell from its mirror image, or the diagonal from 1, and SciPy takes no such distances."""
    entry, metric = MEASURES[measure], options.get("metric")
    if isinstance(metric, list) and metric[0] != metric[1]:
        return
    if entry.symmetric:
        np.copyto(matrix, np.minimum(matrix, matrix.T), where=~np.isnan(matrix.T))
    if entry.own_score is not None and not options.get("ridge"):
        np.fill_diagonal(matrix, np.where(np.isnan(matrix.diagonal()), np.nan, entry.own_score))
