"""What the pictures' axes have in common."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from layersim._errors import require
from layersim.plot._text import FONT_SIZE, LITERAL, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

LINE_PLOT_SIZE = (6.8, 4.2)
_LEGEND_ROWS = 16


def new_axes(size: tuple[float, float]) -> Axes:
    ax: Axes = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="compressed").add_subplot()
    return ax


def inches_of(ax: Axes) -> tuple[float, float]:
    """The width and height, as the axes stand before the layout is settled."""
    room = ax.bbox.transformed(ax.figure.dpi_scale_trans.inverted())
    return room.width, room.height


def depth_colours(count: int) -> Any:
    """They run with depth, so that the order of the layers can be read without the legend."""
    return require("matplotlib", "plot").colormaps["viridis"](np.linspace(0, 0.9, count))


def legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str], **placement: Any) -> None:
    # The names go in afterwards, because a legend drops a label that starts with an underscore.
    drawn = ax.legend(lines, ["-"] * len(lines), fontsize=FONT_SIZE, frameon=False, **placement)
    for text, name in zip(drawn.get_texts(), short(names), strict=True):
        text.set(text=name, **LITERAL)
    drawn.get_title().set(fontsize=FONT_SIZE, **LITERAL)


def layer_legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[str], title: str) -> None:
    """Beside the axes, with as many of the layers as fit, at even steps."""
    every = math.ceil(len(lines) / _LEGEND_ROWS)
    legend(ax, lines[::every], names[: len(lines) : every], loc="upper left", bbox_to_anchor=(1, 1), title=title)


def frame_scores(ax: Axes, low: float, high: float) -> None:
    margin = 0.03 * (high - low)
    ax.set_ylim(low - margin, high + margin)
    ax.grid(alpha=0.3)
