"""The picture that suits a result, and several of them in one file."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layersim import _grid_formats
from layersim._atomic import replacing
from layersim._errors import require
from layersim._score_table import ScoreTable
from layersim.plot._heatmap import heatmap, heatmap_size
from layersim.plot._lines import lines, lines_size
from layersim.plot._shown import Result, Shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ACROSS = 3
_OF_HEAT_MAPS = frozenset({"cmap", "annotate", "colorbar"})  # the options that lines have not


def draw(result: Result, /, **options: Any) -> Axes:
    shown = Shown.of(result)
    return _picture_for(shown, options)(shown, **options)


def _picture_for(shown: Shown, options: Iterable[str]) -> Callable[..., Axes]:
    """Lines for intervals and for a map that would be mostly grey, unless an option asks for a heat map."""
    suits_lines = shown.is_curve or shown.low is not None
    return lines if suits_lines and _OF_HEAT_MAPS.isdisjoint(options) else heatmap


def save(
    grids: Result | Mapping[Any, Result] | Iterable[Result], path: str | os.PathLike[str], /, **options: Any
) -> None:
    """Write some grids side by side to one picture, each as its `plot` method draws it. No window opens.

    Parameters
    ----------
    grids : Grid, PermutationTest or GridInterval, or a dict or list of them
        One for each panel, such as `compare` gives for several measures. A key that says more than its grid's own title
        stands above that.
    path : str or path
        Its suffix gives the format: .png, .svg, .pdf or another that Matplotlib writes.
    **options
        Passed to `heatmap` or `lines`.
    """
    given: Any = [grids] if isinstance(grids, ScoreTable) or not isinstance(grids, Iterable) else grids
    keyed = given.items() if isinstance(given, Mapping) else ((None, each) for each in given)
    panels = [(key, Shown.of(each, "each panel")) for key, each in keyed]
    if not panels:
        raise ValueError("there are no grids to draw")
    sizes = [(lines_size if _picture_for(each, options) is lines else heatmap_size)(each) for _, each in panels]
    width, height = np.max(sizes, axis=0)
    down = math.ceil(len(panels) / _MOST_ACROSS)
    across = math.ceil(len(panels) / down)
    figure = require("matplotlib.figure", "plot").Figure(figsize=(across * width, down * height), layout="compressed")
    for place, (key, shown) in enumerate(panels, start=1):
        draw(shown, ax=figure.add_subplot(down, across, place), **{"title": _panel_title(key, shown.grid), **options})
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
