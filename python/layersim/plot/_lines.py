"""Scores as lines along the layers, with their intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layersim import _grid_formats
from layersim._score_table import ScoreTable
from layersim._types import Floats, Pair
from layersim.plot._axes import LINE_PLOT_SIZE, depth_colours, frame_scores, inches_of, layer_legend, legend, new_axes
from layersim.plot._shown import LEVEL, Result, Shown, heading
from layersim.plot._text import FONT_SIZE, LINE, LITERAL, axis_label, text_width, tick_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_LONG_NAME = 1.2  # inches
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_UPRIGHT: dict[str, Any] = {"rotation": 90}


class _Line(NamedTuple):
    shown: Shown
    cells: dict[int, Pair]  # by their places along the axis
    names: dict[int, str]  # of those places
    sides: tuple[int, ...]  # whose layers change along it: 0 for the rows, and 1 for the columns

    @classmethod
    def along(cls, shown: Shown, cells: Sequence[Pair], sides: tuple[int, ...]) -> _Line:
        labels = tick_labels(shown.grid.rows), tick_labels(shown.grid.columns)
        # Within one model, a pair is a step from a layer to another.
        link = " → " if shown.grid.rows == shown.grid.columns else " / "
        placed = {cell[sides[0]]: cell for cell in cells}
        names = {
            at: link.join(dict.fromkeys(labels[side][cell[side]] for side in sides)) for at, cell in placed.items()
        }
        return cls(shown, placed, names, sides)

    @property
    def places(self) -> range:
        return range(min(self.cells), max(self.cells) + 1)

    def figures(self, table: ScoreTable) -> Floats:
        """At each of its places, with NaN for a gap."""
        return np.array([table.values[self.cells[at]] if at in self.cells else np.nan for at in self.places])


def lines(
    grid: Result | Mapping[Any, Result],
    /,
    *,
    ax: Axes | None = None,
    limits: tuple[float, float] | None = None,
    level: float = LEVEL,
    title: str | None = None,
    row_label: str | None = None,
    column_label: str | None = None,
) -> Axes:
    """Draw scores as a line along the layers, with their intervals if there are any.

    Matched or adjacent layers make one line, and so does a single row or column. Otherwise each row has a line.

    Parameters
    ----------
    grid : Grid, GridInterval or PermutationTest, or a mapping of names to them
        A test's significant cells are filled, and the others hollow. A mapping gives one line each, along the same
        layers.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    limits : (float, float), optional
        The ends of the axis of scores. By default those of the scores and their intervals.
    level : float, default 0.05
        The largest p-value that is filled.
    title, row_label, column_label : str, optional
        As for `heatmap`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(grid, Mapping):
        drawn = [_only_line(Shown.of(each, f"line {name!r}"), name) for name, each in grid.items()]
    else:
        drawn = _lines_of(Shown.of(grid))
    names = _shared_names(drawn)
    first = drawn[0].shown.grid
    if ax is None:
        ax = new_axes(_size_for(names))

    by_row = len(drawn) > 1 and not isinstance(grid, Mapping)
    colours = depth_colours(len(drawn)) if by_row else [None] * len(drawn)
    artists = [_draw(ax, line, colour, level) for line, colour in zip(drawn, colours, strict=True)]
    row_label = first.models[0] if row_label is None else row_label
    column_label = first.models[1] if column_label is None else column_label
    if isinstance(grid, Mapping):
        legend(ax, artists, list(map(str, grid)), loc="best")
    elif by_row:
        layer_legend(ax, artists, tick_labels(first.rows), axis_label(row_label, first.rows))

    _name_places(ax, names)
    ax.grid(alpha=0.3)
    if limits:
        frame_scores(ax, *limits)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_title(_title([line.shown for line in drawn], title, level), fontsize=FONT_SIZE + 1, **LITERAL)
    ax.set_xlabel(_label_along(drawn[0], (row_label, column_label)), **LITERAL)
    is_one_measure = all(line.shown.grid.measure == first.measure for line in drawn)
    ax.set_ylabel(first.measure if is_one_measure else "score", **LITERAL)
    return ax


def lines_size(shown: Shown) -> tuple[float, float]:
    return _size_for(_shared_names(_lines_of(shown)))


def _size_for(names: Mapping[int, str]) -> tuple[float, float]:
    """Long names stand upright below the axes, and need their own room."""
    width, height = LINE_PLOT_SIZE
    return width, height + max(text_width(names.values()) - _LONG_NAME, 0)


def _lines_of(shown: Shown) -> list[_Line]:
    rows, columns = shown.grid.shape
    if shown.is_curve:
        return [_Line.along(shown, [(i, j) for i, j in np.argwhere(~np.isnan(shown.grid.values)).tolist()], (0, 1))]
    if columns == 1:
        return [_Line.along(shown, [(i, 0) for i in range(rows)], (0,))]
    return [_Line.along(shown, [(i, j) for j in range(columns)], (1,)) for i in range(rows)]


def _only_line(shown: Shown, name: Any) -> _Line:
    line, *others = _lines_of(shown)
    if others:
        raise ValueError(
            f"line {name!r} is a whole grid: compute it with pairs='matched', or take one row, as grid[:1]"
        )
    return line


def _shared_names(drawn: Sequence[_Line]) -> dict[int, str]:
    if not drawn:
        raise ValueError("there are no grids to draw")
    names: dict[int, str] = {}
    for place, name in (each for line in drawn for each in line.names.items()):
        if names.setdefault(place, name) != name:
            raise ValueError(f"the lines must run along the same layers, but {names[place]!r} meets {name!r}")
    return names


def _draw(ax: Axes, line: _Line, colour: Any, level: float) -> Line2D:
    shown, places = line.shown, np.array(line.places)
    scores = line.figures(shown.grid)
    (artist,) = ax.plot(places, scores, color=colour, marker="o", markersize=4)
    colour = artist.get_color()
    if shown.low and shown.high:
        low, high = line.figures(shown.low), line.figures(shown.high)
        ax.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.vlines(places, low, high, color=colour, linewidth=1)  # a band leaves out a score between two gaps
    if shown.pvalues:
        artist.set_markersize(6)
        hollow = ~(line.figures(shown.pvalues) <= level)
        ax.scatter(places[hollow], scores[hollow], 20, color="white", linewidths=0, zorder=3)
    return artist


def _name_places(ax: Axes, names: Mapping[int, str]) -> None:
    """Name as many as fit, at even steps."""
    step = inches_of(ax)[0] / (max(names) - min(names) + 1)
    every = math.ceil(1.5 * LINE / step)
    places = [at for at in sorted(names) if (at - min(names)) % every == 0]
    labels = [names[at] for at in places]
    width = text_width(labels)
    slant = {} if width < 0.9 * every * step else _SLANTED if every == 1 and width < _LONG_NAME else _UPRIGHT
    ax.set_xticks(places, labels, fontsize=FONT_SIZE, **slant, **LITERAL)


def _label_along(line: _Line, labels: tuple[str, str]) -> str:
    """What the two sides are. One that does not change along the line is named by its layer."""
    layers = line.shown.grid.rows, line.shown.grid.columns
    parts = []
    for side, names in enumerate(layers):
        if side in line.sides:
            parts.append(axis_label(labels[side], names).replace("\n", " "))
        elif len(names) == 1 and (labels[side] or names != ("0",)):
            parts.append(" ".join(filter(None, [labels[side], *tick_labels(names)])))
        else:
            continue
        parts[-1] = parts[-1] or "layer"
    return "\nagainst ".join(dict.fromkeys(parts))


def _title(shown: Sequence[Shown], title: str | None, level: float) -> str:
    headings = {heading(each.grid, title, ", "): None for each in shown}
    if len(headings) > 1:
        # The legend tells such lines apart.
        sizes = {f"n = {each.grid.n:,}" for each in shown}
        own = sizes.pop() if title is None and len(sizes) == 1 else title or ""
        headings = dict.fromkeys([own, *(_grid_formats.caveats(each.grid) for each in shown)])
    notes = [f"{100 * each.confidence:g}% intervals" for each in shown if each.confidence]
    notes += [f"filled: {each.test_note(level)}" for each in shown if each.pvalues]
    return "\n".join(filter(None, [*headings, "; ".join(dict.fromkeys(notes))]))
