"""From the scores of numbered pairs of layers to a grid."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from layersim._grid import Grid
from layersim._inputs import Layout
from layersim._measures.scores import Scores
from layersim._measures.table import MEASURES, Measure
from layersim._types import Pair


def grid_of(scores: Scores, layout: Layout, n: int, measure: str, options: Mapping[str, Any]) -> Grid:
    values, chance = ([each.get(pair, math.nan) for pair in layout.pairs] for each in (scores.values, scores.chance))
    first, ranks = layout.first_column, scores.ranks
    if layout.one_sided and measure in MEASURES:
        values = _symmetric(dict(zip(layout.pairs, values, strict=True)), MEASURES[measure], options)
    causes: dict[str, str] = {}
    for i, cause in sorted(scores.undefined.items()):
        name = layout.names[i]
        if layout.names.count(name) > 1:
            cause = f"in {'a' if i < first else 'b'}, it {cause}"
        causes[name] = f"{causes[name]}; {cause}" if name in causes else cause
    rows, columns = range(len(layout.rows)), range(first, first + len(layout.columns))
    errors = [scores.errors.get(pair, math.nan) for pair in layout.pairs] if scores.errors else None
    return Grid(
        values=layout.matrix(values),
        rows=layout.rows,
        columns=layout.columns,
        chance=layout.matrix(chance),
        error=layout.matrix(errors) if errors else np.zeros((len(rows), len(columns))),
        ranks=ranks and (tuple(map(ranks[0].get, rows)), tuple(map(ranks[1].get, columns))),
        undefined=causes,
        n=n,
        measure=measure,
        options=dict(options),
    )


def _symmetric(values: Mapping[Pair, float], measure: Measure, options: Mapping[str, Any]) -> list[float]:
    """Rounding may part a cell from its mirror image, or the diagonal from 1, and SciPy takes no such distances."""
    metric = options.get("metric")
    if isinstance(metric, list) and metric[0] != metric[1]:
        return list(values.values())
    own = None if options.get("ridge") or options.get("method") == "kendall" else measure.own_score

    def restored(i: int, j: int, value: float) -> float:
        if i == j:
            return value if own is None or math.isnan(value) else own
        return values.get((j, i), value) if measure.symmetric and i > j else value

    return [restored(i, j, value) for (i, j), value in values.items()]
