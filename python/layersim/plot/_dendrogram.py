"""Many layers or models as a tree, in which the most alike join first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from layersim._measures.table import MEASURES
from layersim._score_table import ScoreTable
from layersim._types import Floats
from layersim.plot._axes import new_axes
from layersim.plot._shown import Result, Shown, heading
from layersim.plot._text import FONT_SIZE, LINE, LITERAL, axis_label, text_width, tick_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In inches.
_TREE_WIDTH, _LEAF, _MARGINS = 4.5, 1.3 * LINE, 1.4


def dendrogram(grid: Result, /, *, ax: Axes | None = None, title: str | None = None) -> Axes:
    """Draw a tree of the layers that were compared with each other, such as one from each of many models.

    The two most alike clusters join first, at the mean score between their members (average linkage). A layer without a
    score is left out.

    Parameters
    ----------
    grid : Grid
        Every cell of one side against itself, as ``compare(layers)`` gives. For a measure that is not symmetric, the
        two directions are averaged.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    title : str, optional
        As for `heatmap`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    grid = Shown.of(grid).grid
    names, scores = _scores_between(grid)
    perfect, sign = _perfect_score(grid, scores)
    joins = list(_joins(sign * scores))
    labels = tick_labels(names)
    if ax is None:
        ax = new_axes((_TREE_WIDTH + text_width(labels) + _MARGINS / 2, _LEAF * len(names) + _MARGINS))

    members = {leaf: [leaf] for leaf in range(len(names))}
    for first, second, _ in joins:
        members[first] += members.pop(second)
    (order,) = members.values()
    tips = {leaf: (perfect, float(place)) for place, leaf in enumerate(order)}
    for first, second, likeness in joins:
        (upper_x, upper_y), (lower_x, lower_y), x = tips[first], tips.pop(second), sign * likeness
        ax.plot([upper_x, x, x, lower_x], [upper_y, upper_y, lower_y, lower_y], color="C0", linewidth=1.3)
        tips[first] = x, (upper_y + lower_y) / 2

    reach = (sign * joins[-1][2] - perfect) or -sign
    ax.set_xlim(perfect, perfect + 1.05 * reach)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_yticks(range(len(names)), [labels[leaf] for leaf in order], fontsize=FONT_SIZE, **LITERAL)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(axis="x", alpha=0.3)
    ax.set_title(heading(grid, title, ", "), fontsize=FONT_SIZE + 1, **LITERAL)
    ax.set_xlabel(f"mean {grid.measure} between clusters", **LITERAL)
    ax.set_ylabel(axis_label(grid.models[0], names), **LITERAL)
    return ax


def _scores_between(grid: ScoreTable) -> tuple[list[str], Floats]:
    """The layers that have scores, and a symmetric matrix of those."""
    if grid.rows != grid.columns:
        raise ValueError(
            "a dendrogram needs one side against itself, but the rows and the columns differ: "
            "put all the layers in one mapping, and call compare with that alone"
        )
    kept = [i for i, name in enumerate(grid.rows) if name not in grid.undefined]
    if len(kept) < 2:
        raise ValueError(f"a dendrogram needs at least 2 layers with a score, but there are {len(kept)}")
    values = grid.values[np.ix_(kept, kept)]
    scores = (np.fmin(values, values.T) + np.fmax(values, values.T)) / 2
    names = [grid.rows[i] for i in kept]
    for i, j in np.argwhere(np.triu(np.isnan(scores), 1))[:1]:
        raise ValueError(
            f"a dendrogram needs every pair, but {names[i]!r} and {names[j]!r} have no score: use pairs='all'"
        )
    return names, scores


def _perfect_score(grid: ScoreTable, scores: Floats) -> tuple[float, int]:
    """Where the leaves stand, and −1 if lower is more alike or else 1."""
    if (measure := MEASURES.get(grid.measure)) is None:
        return float(np.nanmax(scores, initial=1)), 1
    if measure.lower_is_alike:
        return measure.bounds[0], -1
    if measure.bounds[1] is None:
        raise ValueError(f"{grid.measure} grows with the layers' scales, so it makes no tree: use a bounded measure")
    return measure.bounds[1], 1


def _joins(likeness: Floats) -> Iterator[tuple[int, int, float]]:
    """Two clusters, each known by its first member, and their mean likeness; from the most alike on."""
    likeness, sizes = likeness.copy(), np.ones(len(likeness))
    np.fill_diagonal(likeness, -np.inf)
    for _ in range(len(sizes) - 1):
        i, j = divmod(int(likeness.argmax()), len(sizes))
        yield i, j, float(likeness[i, j])
        likeness[i] = likeness[:, i] = np.average(likeness[[i, j]], axis=0, weights=sizes[[i, j]])
        likeness[j] = likeness[:, j] = -np.inf
        sizes[i] += sizes[j]
