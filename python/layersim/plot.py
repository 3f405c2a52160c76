"""Pictures of grids, of similarity across checkpoints and of canonical correlations.

Each function draws on `ax`, or on a new pyplot figure of a fitting size, and returns the axes. They need the ``plot``
extra.
"""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from layersim import _grid_formats
from layersim._atomic import replacing
from layersim._errors import require
from layersim._measures.table import MEASURES
from layersim._score_table import ScoreTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage
    from matplotlib.lines import Line2D

__all__ = ["checkpoints", "correlations", "heatmap", "save"]

# Matplotlib would otherwise typeset a name such as $x$, or fail on one such as $\x$.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_FONT_SIZE = 9
_LONGEST_NAME = 64
_LEGEND_ROWS = 16
_NO_SCORE_COLOUR = "0.8"
_LINE_PLOT_SIZE = (6.8, 4.2)

# Lengths in inches, at the font size above.
_CHARACTER = 0.075
_LINE = 0.17
_CELL = 0.5
_SMALLEST_NUMBERED_CELL = 0.33
_SMALLEST_MAP, _LARGEST_MAP = 1.6, 8.0


class _Correlated(Protocol):
    @property
    def correlations(self) -> NDArray[np.float64]: ...


def heatmap(
    grid: ScoreTable,
    /,
    *,
    ax: Axes | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str | None = None,
    annotate: bool | None = None,
    colorbar: bool = True,
    title: str | None = None,
    row_label: str | None = None,
    column_label: str | None = None,
) -> Axes:
    """Draw a grid as a labelled heat map, laid out like its table. Cells without a score are grey.

    Parameters
    ----------
    grid : Grid
        The scores.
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
    if ax is None:
        ax = _new_axes(_heatmap_size(grid))
    low, high = limits or _score_range([grid])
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
    if annotate or (annotate is None and min(cell) >= _SMALLEST_NUMBERED_CELL):
        _write_scores(ax, image, grid.values)
    if colorbar:
        ax.figure.colorbar(
            image, cax=ax.inset_axes((1 + 0.12 / width, 0, 0.15 / width, 1)), extend=_overflow(grid.values, low, high)
        ).ax.tick_params(labelsize=_FONT_SIZE)
    ax.set_title(_heading(grid, title), fontsize=_FONT_SIZE + 1, **_LITERAL)
    ax.set_ylabel(_axis_label(grid.models[0] if row_label is None else row_label, grid.rows), **_LITERAL)
    ax.set_xlabel(_axis_label(grid.models[1] if column_label is None else column_label, grid.columns), **_LITERAL)
    return ax


def checkpoints(
    grids: Mapping[Any, ScoreTable] | Sequence[ScoreTable], /, *, ax: Axes | None = None, label: str = "step"
) -> Axes:
    """Draw one line a layer: its score with its counterpart, from checkpoint to checkpoint.

    Parameters
    ----------
    grids : mapping or sequence of Grid
        One grid a checkpoint, such as ``compare(checkpoint, final, pairs="matched")``. Numeric keys place the
        checkpoints on the axis; other keys label them.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    label : str, default "step"
        What the keys count.

    Returns
    -------
    matplotlib.axes.Axes
    """
    by_step = dict(grids) if isinstance(grids, Mapping) else dict(enumerate(grids))
    first = _check_alike(by_step)
    if ax is None:
        ax = _new_axes(_LINE_PLOT_SIZE)
    if all(isinstance(step, numbers.Real) for step in by_step):
        positions = steps = sorted(by_step)
    else:
        steps, positions = list(by_step), list(range(len(by_step)))
        ax.set_xticks(positions, _short(map(str, steps)), rotation=45, ha="right", rotation_mode="anchor", **_LITERAL)
    by_layer = np.transpose([by_step[step].diagonal() for step in steps])
    # Colours run with depth, so that the order of the layers can be read without the legend.
    colours = require("matplotlib", "plot").colormaps["viridis"](np.linspace(0, 0.9, len(by_layer)))
    lines = [
        ax.plot(positions, scores, color=colour, marker="o", markersize=3)[0]
        for scores, colour in zip(by_layer, colours, strict=True)
    ]
    every = math.ceil(len(lines) / _LEGEND_ROWS)
    _legend(
        ax,
        lines[::every],
        _tick_labels(first.rows)[: len(lines) : every],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        title=_axis_label("", first.rows),
    )
    low, high = _score_range(by_step.values())
    _frame_scores(ax, min(low, np.nanmin(by_layer, initial=low)), high)
    ax.set_title(_grid_formats.title(first), fontsize=_FONT_SIZE + 1, **_LITERAL)
    ax.set_xlabel(label, **_LITERAL)
    ax.set_ylabel(first.measure, **_LITERAL)
    return ax


def correlations(results: _Correlated | Mapping[str, _Correlated], /, *, ax: Axes | None = None) -> Axes:
    """Draw canonical correlations, from the largest to the smallest.

    Parameters
    ----------
    results : CCA, or mapping of names to CCA
        What `cca` or `svcca` returned. A mapping gives one line each, such as a result beside its shuffled control.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    named = results if isinstance(results, Mapping) else {"": results}
    if ax is None:
        ax = _new_axes(_LINE_PLOT_SIZE)
    lines, names = [], []
    for name, result in named.items():
        rho = result.correlations
        lines += ax.plot(np.arange(1, len(rho) + 1), rho, marker="o" if len(rho) <= 64 else "", markersize=3)
        names.append(f"{name}: mean {rho.mean():.3f}" if name else f"mean {rho.mean():.3f}")
    _legend(ax, lines, names, loc="best")
    _frame_scores(ax, 0, 1)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel("canonical pair")
    ax.set_ylabel("canonical correlation")
    return ax


def save(
    grids: ScoreTable | Mapping[Any, ScoreTable] | Iterable[ScoreTable], path: str | os.PathLike[str], /, **options: Any
) -> None:
    """Write the heat maps of some grids, side by side, to one picture. No window opens.

    Parameters
    ----------
    grids : Grid, or a dict or list of them
        One for each panel, such as `compare` gives for several measures. A key that says more than its grid's own title
        stands above that.
    path : str or path
        Its suffix gives the format: .png, .svg, .pdf or another that Matplotlib writes.
    **options
        Passed to `heatmap`.
    """
    grids = [grids] if isinstance(grids, ScoreTable) else grids
    panels = list(grids.items()) if isinstance(grids, Mapping) else [(None, grid) for grid in grids]
    if not panels:
        raise ValueError("there are no grids to draw")
    for _, grid in panels:
        if not isinstance(grid, ScoreTable):
            raise TypeError(f"each panel must be a Grid, not {type(grid).__name__}")
    width, height = np.max([_heatmap_size(grid) for _, grid in panels], axis=0)
    down = math.ceil(len(panels) / 3)
    across = math.ceil(len(panels) / down)
    figure = require("matplotlib.figure", "plot").Figure(figsize=(across * width, down * height), layout="compressed")
    for place, (key, grid) in enumerate(panels, start=1):
        heatmap(grid, ax=figure.add_subplot(down, across, place), **{"title": _panel_title(key, grid), **options})
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=150, bbox_inches="tight")


def _panel_title(key: Any, grid: ScoreTable) -> str | None:
    if key is None or str(key).partition("[")[0] == grid.measure:
        return None
    return "\n".join(
        [
            _grid_formats.printable(str(key)),
            _grid_formats.title(dataclasses.replace(grid, dropped=0, error=np.zeros(grid.shape)), separator="\n"),
        ]
    )


def _new_axes(size: tuple[float, float]) -> Axes:
    ax: Axes = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="compressed").add_subplot()
    return ax


def _score_range(grids: Iterable[ScoreTable]) -> tuple[float, float]:
    """The measure's bounds, or the scores' own where it has none."""
    grids = list(grids)
    scores = np.concatenate([grid.values[np.isfinite(grid.values)] for grid in grids])
    largest = float(scores.max(initial=0)) or 1.0
    if grids[0].measure not in MEASURES:
        return 0.0, max(1.0, largest)
    low, high = MEASURES[grids[0].measure].bounds
    return low, largest if high is None else high


def _overflow(scores: NDArray[np.float64], low: float, high: float) -> str:
    """Which ends of the colour bar get an arrow, for scores beyond them."""
    return ("neither", "min", "max", "both")[int(np.any(scores < low)) + 2 * int(np.any(scores > high))]


def _heading(grid: ScoreTable, title: str | None) -> str:
    own = "\n".join(filter(None, [title, _grid_formats.caveats(grid)]))
    heading = _grid_formats.title(grid, separator="\n") if title is None else own
    chance = np.nanmax(grid.chance[~np.isnan(grid.values)], initial=0)
    return f"{heading}\nchance level up to {chance:.2f}" if chance > _grid_formats.LARGE_CHANCE else heading


def _map_size(grid: ScoreTable) -> tuple[float, float]:
    """Cells are square, unless that would leave a side too short for the title or the colour bar."""
    cell = min(_CELL, _LARGEST_MAP / max(grid.shape))
    return max(_SMALLEST_MAP, cell * len(grid.columns)), max(_SMALLEST_MAP, cell * len(grid.rows))


def _heatmap_size(grid: ScoreTable) -> tuple[float, float]:
    width, height = _map_size(grid)
    widest_line = _text_width(_heading(grid, None).splitlines())
    beside = _text_width(_tick_labels(grid.rows))
    below = _text_width(_tick_labels(grid.columns))
    return max(width, widest_line) + beside + 1.6, height + below + 1.4


def _cell_size(ax: Axes, grid: ScoreTable) -> tuple[float, float]:
    """The width and height of a cell in inches, as the axes stand before the layout is settled."""
    width, height = _map_size(grid)
    room = ax.bbox.transformed(ax.figure.dpi_scale_trans.inverted())
    scale = min(room.width / width, room.height / height, 1.0)
    return scale * width / len(grid.columns), scale * height / len(grid.rows)


def _name_layers(ax: Axes, grid: ScoreTable, cell: tuple[float, float]) -> None:
    """Name as many of the layers as fit, at even steps."""
    across, down = (math.ceil(_LINE / size) for size in cell)
    columns = _tick_labels(grid.columns)[::across]
    rotation = 90 if _text_width(columns) > 0.9 * across * cell[0] else 0
    ax.set_xticks(range(0, len(grid.columns), across), columns, fontsize=_FONT_SIZE, rotation=rotation, **_LITERAL)
    ax.set_yticks(range(0, len(grid.rows), down), _tick_labels(grid.rows)[::down], fontsize=_FONT_SIZE, **_LITERAL)
    ax.grid(False)


def _write_scores(ax: Axes, image: AxesImage, scores: NDArray[np.float64]) -> None:
    brightness = image.to_rgba(scores)[..., :3] @ (0.299, 0.587, 0.114)
    decimals = np.abs(scores[np.isfinite(scores)]).max(initial=0) < 10 and image.get_clim()[1] >= 0.1
    for i, j in np.argwhere(~np.isnan(scores)):
        text = f"{scores[i, j]:.2f}" if decimals else f"{scores[i, j]:.2g}".replace("e+0", "e").replace("e-0", "e-")
        colour = "black" if brightness[i, j] > 0.5 else "white"
        ax.text(int(j), int(i), text, color=colour, ha="center", va="center", fontsize=_FONT_SIZE - 1)


def _check_alike(by_step: Mapping[Any, ScoreTable]) -> ScoreTable:
    """The first grid, once it is known that the others hold the same measure of the same layers."""
    if not by_step:
        raise ValueError("there are no grids to draw")
    first = next(iter(by_step.values()))
    for step, grid in by_step.items():
        if not isinstance(grid, ScoreTable):
            raise TypeError(f"checkpoint {step!r} must be a Grid, not {type(grid).__name__}")
        for what in ("measure", "options", "rows", "columns"):
            found, expected = getattr(grid, what), getattr(first, what)
            if found != expected:
                raise ValueError(f"checkpoint {step!r} has {what} {found!r}, but the first has {expected!r}")
    return first


def _legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str], **placement: Any) -> None:
    # The names go in afterwards, because a legend drops a label that starts with an underscore.
    legend = ax.legend(lines, ["-"] * len(lines), fontsize=_FONT_SIZE, frameon=False, **placement)
    for text, name in zip(legend.get_texts(), _short(names), strict=True):
        text.set(text=name, **_LITERAL)
    legend.get_title().set(fontsize=_FONT_SIZE, **_LITERAL)


def _frame_scores(ax: Axes, low: float, high: float) -> None:
    margin = 0.03 * (high - low)
    ax.set_ylim(low - margin, high + margin)
    ax.grid(alpha=0.3)


def _shared_path(names: Sequence[str]) -> str:
    """The leading parts that several names share, up to a dot or a slash, and never a whole name."""
    shared = os.path.commonprefix([name[:-1] for name in names]) if len(names) > 1 else ""  # noqa: RUF071
    return shared[: max(shared.rfind("."), shared.rfind("/")) + 1]


def _tick_labels(names: Sequence[str]) -> list[str]:
    start = len(_shared_path(names))
    return _short(name[start:] for name in names)


def _axis_label(label: str, names: Sequence[str]) -> str:
    path = _shared_path(names)
    return "\n".join(filter(None, [label, _grid_formats.printable(f"{path}*") if path else ""]))


def _short(names: Iterable[str]) -> list[str]:
    """Long names lose their middle: module paths differ at their ends."""
    half = _LONGEST_NAME // 2
    shown = map(_grid_formats.layer_label, names)
    return [name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}" for name in shown]


def _text_width(lines: Iterable[str]) -> float:
    return _CHARACTER * max(map(len, lines))
