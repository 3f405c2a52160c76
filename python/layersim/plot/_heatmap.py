"""A grid as a heat map."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim._score_table import ScoreTable
from layersim.plot._axes import inches_of, new_axes
from layersim.plot._shown import LEVEL, Result, Shown, heading, score_range
from layersim.plot._text import FONT_SIZE, LINE, LITERAL, axis_label, text_width, tick_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_NO_SCORE_COLOUR = "0.8"

# In inches.
_CELL = 0.5
_SMALLEST_NUMBERED_CELL = 0.33
_SMALLEST_MAP, _LARGEST_MAP = 1.6, 8.0
_LARGEST_STAR = 0.1


def heatmap(
    grid: Result,
    /,
    *,
    ax: Axes | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str | None = None,
    annotate: bool | None = None,
    colorbar: bool = True,
    level: float = LEVEL,
    title: str | None = None,
    row_label: str | None = None,
    column_label: str | None = None,
) -> Axes:
    """Draw a grid as a labelled heat map, laid out like its table. Cells without a score are grey.

    Parameters
    ----------
    grid : Grid or PermutationTest
        The scores. A test's significant cells get a star.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    limits : (float, float), optional
        The ends of the colour scale. By default the measure's whole range, so that two pictures can be compared; an
        unbounded measure runs up to the largest score.
    cmap : str, optional
        A Matplotlib colour map. By default a diverging one for a signed measure, and otherwise "magma".
    annotate : bool, optional
        Whether to write each score in its cell. By default, when the cells are large enough.
    colorbar : bool, default True
        Whether to draw the colour scale.
    level : float, default 0.05
        The largest p-value that gets a star.
    title : str, optional
        Replaces the measure and the number of samples. Outliers that were left out, and a large chance level, are
        stated below it in either case.
    row_label, column_label : str, optional
        What the rows and the columns are. By default the models' names, where the grid has them. The path that all
        of an axis's layers share, such as ``encoder.layer.``, moves from their labels to this one.

    Returns
    -------
    matplotlib.axes.Axes
    """
    shown = Shown.of(grid)
    grid, significant = shown.grid, shown.significant(level)
    if ax is None:
        ax = new_axes(heatmap_size(shown))
    low, high = limits or score_range([grid])
    colours = require("matplotlib", "plot").colormaps[cmap or ("RdBu_r" if low == -high else "magma")]
    width, height = _map_size(grid)
    image = ax.imshow(
        grid.values,
        cmap=colours.with_extremes(bad=_NO_SCORE_COLOUR),
        vmin=low,
        vmax=high,
        origin="upper",
        interpolation="nearest",
        aspect=(height / len(grid.rows)) / (width / len(grid.columns)),
    )
    cell = _cell_size(ax, grid)
    _name_layers(ax, grid, cell)
    if is_numbered := bool(annotate or (annotate is None and min(cell) >= _SMALLEST_NUMBERED_CELL)):
        _write_scores(ax, image, grid.values)
    if significant is not None:
        _star(ax, image, grid.values, significant, min(cell), is_numbered)
    if colorbar:
        ax.figure.colorbar(
            image, cax=ax.inset_axes((1 + 0.12 / width, 0, 0.15 / width, 1)), extend=_overflow(grid.values, low, high)
        ).ax.tick_params(labelsize=FONT_SIZE)
    ax.set_title(_title(shown, title, level), fontsize=FONT_SIZE + 1, **LITERAL)
    ax.set_ylabel(axis_label(grid.models[0] if row_label is None else row_label, grid.rows), **LITERAL)
    ax.set_xlabel(axis_label(grid.models[1] if column_label is None else column_label, grid.columns), **LITERAL)
    return ax


def _title(shown: Shown, title: str | None, level: float) -> str:
    note = "" if shown.pvalues is None else f"★ {shown.test_note(level)}"
    return "\n".join(filter(None, [heading(shown.grid, title), note]))


def _overflow(scores: NDArray[np.float64], low: float, high: float) -> str:
    """Which ends of the colour bar get an arrow, for scores beyond them."""
    return ("neither", "min", "max", "both")[int(np.any(scores < low)) + 2 * int(np.any(scores > high))]


def _map_size(grid: ScoreTable) -> tuple[float, float]:
    """Cells are square, unless that would leave a side too short for the title or the colour bar."""
    cell = min(_CELL, _LARGEST_MAP / max(grid.shape))
    return max(_SMALLEST_MAP, cell * len(grid.columns)), max(_SMALLEST_MAP, cell * len(grid.rows))


def heatmap_size(shown: Shown) -> tuple[float, float]:
    grid = shown.grid
    width, height = _map_size(grid)
    widest_line = text_width(_title(shown, None, LEVEL).splitlines())
    beside = text_width(tick_labels(grid.rows))
    below = text_width(tick_labels(grid.columns))
    return max(width, widest_line) + beside + 1.6, height + below + 1.4


def _cell_size(ax: Axes, grid: ScoreTable) -> tuple[float, float]:
    """The width and height of a cell in inches."""
    width, height = _map_size(grid)
    across, down = inches_of(ax)
    scale = min(across / width, down / height, 1.0)
    return scale * width / len(grid.columns), scale * height / len(grid.rows)


def _name_layers(ax: Axes, grid: ScoreTable, cell: tuple[float, float]) -> None:
    """Name as many of the layers as fit, at even steps."""
    across, down = (math.ceil(LINE / size) for size in cell)
    columns = tick_labels(grid.columns)[::across]
    rotation = 90 if text_width(columns) > 0.9 * across * cell[0] else 0
    ax.set_xticks(range(0, len(grid.columns), across), columns, fontsize=FONT_SIZE, rotation=rotation, **LITERAL)
    ax.set_yticks(range(0, len(grid.rows), down), tick_labels(grid.rows)[::down], fontsize=FONT_SIZE, **LITERAL)
    ax.grid(False)


def _inks(image: AxesImage, scores: NDArray[np.float64]) -> NDArray[np.str_]:
    """The colour that stands out on each cell."""
    brightness = image.to_rgba(scores)[..., :3] @ (0.299, 0.587, 0.114)
    return np.where(brightness > 0.5, "black", "white")


def _write_scores(ax: Axes, image: AxesImage, scores: NDArray[np.float64]) -> None:
    inks = _inks(image, scores)
    decimals = np.abs(scores[np.isfinite(scores)]).max(initial=0) < 10 and image.get_clim()[1] >= 0.1
    for i, j in np.argwhere(~np.isnan(scores)):
        text = f"{scores[i, j]:.2f}" if decimals else f"{scores[i, j]:.2g}".replace("e+0", "e").replace("e-0", "e-")
        ax.text(int(j), int(i), text, color=str(inks[i, j]), ha="center", va="center", fontsize=FONT_SIZE - 1)


def _star(
    ax: Axes, image: AxesImage, scores: NDArray[np.float64], starred: NDArray[np.bool_], cell: float, is_numbered: bool
) -> None:
    """In the middle of a cell, or above its number."""
    points_an_inch, above_a_number = 72, 0.3
    rows, columns = np.nonzero(starred)
    size = points_an_inch * min(_LARGEST_STAR, 0.7 * cell)
    colours = _inks(image, scores)[starred].tolist()
    ax.scatter(columns, rows - above_a_number * is_numbered, size**2, color=colours, marker="*", linewidths=0)
