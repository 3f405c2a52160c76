"""The rows that are resampled: a grid's layers without their outliers, and the labels of what is left."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._activations import Activations, Origin, model_of, opened, origin_in
from layersim._compare import annotated, checked_pair, gradients_in, layers_to_compare, screen
from layersim._comparison import Comparison
from layersim._grid import Grid
from layersim._inputs import Cells, Layer, Layout, check_same_rows, lay_out
from layersim._labelling import grid_of
from layersim._measures import advice
from layersim._measures.scorer import Scorer
from layersim._measures.scores import Scores
from layersim._resampling.groups import Indices, number_labels
from layersim._scoring import ONE_PAIR, pair_summaries, score_grid
from layersim._types import Floats, Pair


class Sample(NamedTuple):
    layout: Layout
    layers: list[Layer]
    groups: Indices | None
    strata: Indices | None
    dropped: int | None  # None if no outliers were looked for
    models: tuple[str, str]
    is_pair: bool  # whether each side is one layer

    @property
    def n(self) -> int:
        return self.layers[self.layout.used[0]].n

    @property
    def sides(self) -> list[Layer]:
        """The layers of the rows and then those of the columns, even if they are the same."""
        return self.layers * 2 if self.layout.one_sided else self.layers

    def grouped(self, scorer: Scorer, options: Mapping[str, Any]) -> Scorer:
        """A measure that takes groups of its own, to hold rows out, gets those that are resampled."""
        if self.groups is None or "groups" not in scorer.measure.options:
            return scorer
        return Scorer.of(scorer.measure, {**options, "groups": self.groups})

    def scored(self, scorer: Scorer) -> Grid:
        screened, name = self.dropped is not None, scorer.measure.name
        if self.is_pair:  # a layer without a score is then an error
            scorer.check_rows(self.layers)
            comparison, scores = Comparison(self.layers, ONE_PAIR, [scorer]), Scores()
            comparison.enter(scorer, pair_summaries(comparison, scorer, advise=False)[0], scores)
            titles = [layer.title for layer in self.layers]
            advice.warn_of(titles, self.n, name, scores.without_chance(), screened=screened)
            grid: Any = grid_of(scores, self.layout, self.n, name, scorer.options)
        else:
            grid = score_grid([scorer], self.layers, self.layout, several=False, screened=screened, of_chance=False)
        named: Grid = annotated(grid, self.dropped or 0, self.models)
        return named

    def distinct_cells(self, grid: Grid) -> list[Pair]:
        """The cells with a score, less those that only mirror another."""
        distinct = ~np.isnan(grid.values)
        if self.layout.one_sided:
            distinct &= ~np.tril(grid.values == grid.values.T, -1)
        return [(i, j) for i, j in np.argwhere(distinct).tolist()]

    def spread(self, grid: Grid, cells: Sequence[Pair], figures: Floats) -> Floats:
        """A figure for each of some distinct cells, in that cell and in any that mirrors it. The rest are NaN."""
        matrix = np.full(grid.shape, np.nan)
        matrix[tuple(np.transpose(cells))] = figures
        if not self.layout.one_sided:
            return matrix
        return np.where(grid.values == grid.values.T, np.fmin(matrix, matrix.T), matrix)

    def pairs_of(self, cells: Sequence[Pair]) -> list[Pair]:
        """The cells' layers among `sides`."""
        return [(row, len(self.layout.rows) + column) for row, column in cells]


def sample_of(
    scorers: Sequence[Scorer],
    a: Any,
    b: Any,
    options: Mapping[str, Any],
    *,
    pairs: Cells = "all",
    outliers: str | None = None,
    groups: Any = None,
    strata: Any = None,
    as_grid: bool = False,
) -> Sample:
    a, b = opened(a), opened(b)
    names = [_names(a), _names(b)]
    if is_pair := not as_grid and b is not None and len(names[0]) == len(names[1]) == 1:
        layout = lay_out(map(str, names[0]), map(str, names[1]), pairs)
        gradients = [_only_layer(opened(each)) for each in gradients_in(options)]
        layers = checked_pair(scorers[0], _only_layer(a), _only_layer(b), gradients)
    else:
        # As plain dicts, captures keep their outliers until the labels have been checked against all the rows.
        plain = (dict(side) if isinstance(side, Activations) else side for side in (a, b))
        layout, (layers, *_) = layers_to_compare(scorers, next(plain), next(plain), pairs, None, options)
    origins = [origin_in(a if i < len(layout.rows) else b, name) for i, name in enumerate(layout.names)]

    used = [layers[i] for i in layout.used]
    check_same_rows(used, groups=groups, strata=strata)
    if groups is None:
        groups = _groups_of([origins[i] for i in layout.used])
    labels = [
        None if each is None else number_labels(each, name, used[0].n)
        for each, name in ((groups, "groups"), (strata, "strata"))
    ]
    layers = [_resident(layer) if i in layout.used else layer for i, layer in enumerate(layers)]
    layers, kept, dropped = screen(scorers, layers, origins, layout.used, outliers)
    groups, strata = (each if each is None or kept is None else each[kept] for each in labels)
    return Sample(layout, layers, groups, strata, dropped, (model_of(a), model_of(a if b is None else b)), is_pair)


def _is_mapping(side: Any) -> bool:
    return hasattr(side, "keys") and not hasattr(side, "shape")


def _is_list_of_layers(side: Any) -> bool:
    """A list of vectors or of lists is the rows of one layer."""
    return isinstance(side, list | tuple) and bool(side) and all(len(getattr(each, "shape", ())) > 1 for each in side)


def _names(side: Any) -> list[Any]:
    return list(side.keys() if _is_mapping(side) else range(len(side) if _is_list_of_layers(side) else 1))


def _only_layer(side: Any) -> Any:
    return side[_names(side)[0]] if (_is_mapping(side) or _is_list_of_layers(side)) and len(side) == 1 else side


def _groups_of(origins: Sequence[Origin | None]) -> Indices | None:
    return next((origin.groups for origin in origins if origin and origin.is_grouped), None)


def _resident(layer: Layer) -> Layer:
    """Read once and for all, since every resample picks from all its rows."""
    for each in filter(None, (layer, layer.gradient)):
        if each.distributed:
            raise TypeError(f"{each.title} is a Dask array, and resampling needs all its rows here: compute() it first")
    resident = layer.resident()
    resident.gradient = layer.gradient and layer.gradient.resident()
    return resident
