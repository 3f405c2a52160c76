"""Lines across checkpoints, and across canonical pairs."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from layersim import _grid_formats
from layersim._score_table import ScoreTable
from layersim.plot._axes import LINE_PLOT_SIZE, depth_colours, frame_scores, layer_legend, legend, new_axes
from layersim.plot._shown import Result, Shown, score_range
from layersim.plot._text import FONT_SIZE, LITERAL, axis_label, short, tick_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Steps get a log axis if the last is so many times the first, and the widest gap so many times the first gap.
_LOG_SPAN, _LOG_GROWTH = 20, 8


class _Correlated(Protocol):
    @property
    def correlations(self) -> NDArray[np.float64]: ...


def checkpoints(
    grids: Mapping[Any, Result] | Sequence[Result],
    /,
    *,
    ax: Axes | None = None,
    label: str = "step",
    log: bool | None = None,
) -> Axes:
    """Draw one line a layer: its score with its counterpart, from checkpoint to checkpoint.

    Parameters
    ----------
    grids : mapping or sequence of Grid or GridInterval
        One grid a checkpoint, such as ``compare(checkpoint, final, pairs="matched")``. Numeric keys place the
        checkpoints on the axis; other keys label them.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    label : str, default "step"
        What the keys count.
    log : bool, optional
        Whether the axis is logarithmic, with room for step 0. By default it is if the steps span a wide range and
        start far closer together than they end, as 1, 2, 4, ... 1000 do.

    Returns
    -------
    matplotlib.axes.Axes
    """
    given = grids.items() if isinstance(grids, Mapping) else enumerate(grids)
    by_step = {step: Shown.of(grid, f"checkpoint {step!r}") for step, grid in given}
    first = _check_alike({step: shown.grid for step, shown in by_step.items()})
    is_numeric = all(isinstance(step, numbers.Real) for step in by_step)
    steps = sorted(by_step) if is_numeric else list(by_step)
    if log and not (is_numeric and steps[0] >= 0 and steps[-1] > 0):
        raise ValueError(f"log=True needs steps that are numbers from 0 up, but they are {steps[0]!r} to {steps[-1]!r}")
    if ax is None:
        ax = new_axes(LINE_PLOT_SIZE)
    positions = steps if is_numeric else list(range(len(steps)))
    if not is_numeric:
        ax.set_xticks(positions, short(map(str, steps)), rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    elif log or (log is None and _call_for_log(steps)):
        _make_log(ax, steps)

    def by_layer(field: str) -> NDArray[np.float64]:
        return np.transpose([(getattr(by_step[step], field) or by_step[step].grid).diagonal() for step in steps])

    scores, lows, highs = map(by_layer, ("grid", "low", "high"))
    lines = []
    for own, low, high, colour in zip(scores, lows, highs, depth_colours(len(scores)), strict=True):
        lines += ax.plot(positions, own, color=colour, marker="o", markersize=3)
        if (low < high).any():
            ax.fill_between(positions, low, high, color=colour, alpha=0.2, linewidth=0)
    layer_legend(ax, lines, tick_labels(first.rows), axis_label("", first.rows))
    least, most = score_range(shown.grid for shown in by_step.values())
    frame_scores(ax, np.nanmin(lows, initial=least), np.nanmax(highs, initial=most))
    ax.set_title(_grid_formats.title(first), fontsize=FONT_SIZE + 1, **LITERAL)
    ax.set_xlabel(label, **LITERAL)
    ax.set_ylabel(first.measure, **LITERAL)
    return ax


def _call_for_log(steps: Sequence[float]) -> bool:
    positive = [step for step in steps if step > 0]
    if steps[0] < 0 or len(positive) < 3:
        return False
    gaps = np.diff(positive)
    return bool(positive[-1] >= _LOG_SPAN * positive[0] and gaps.max() >= _LOG_GROWTH * gaps[0])


def _make_log(ax: Axes, steps: Sequence[float]) -> None:
    if steps[0] > 0:
        ax.set_xscale("log")
    else:
        # Linear up to a power of ten, so that no tick crowds that of 0.
        ax.set_xscale("symlog", linthresh=10.0 ** math.floor(math.log10(steps[1])), linscale=0.5)


def _check_alike(by_step: Mapping[Any, ScoreTable]) -> ScoreTable:
    """The first grid, once it is known that the others hold the same measure of the same layers."""
    if not by_step:
        raise ValueError("there are no grids to draw")
    first = next(iter(by_step.values()))
    for step, grid in by_step.items():
        for what in ("measure", "options", "rows", "columns"):
            found, expected = getattr(grid, what), getattr(first, what)
            if found != expected:
                raise ValueError(f"checkpoint {step!r} has {what} {found!r}, but the first has {expected!r}")
    return first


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
        ax = new_axes(LINE_PLOT_SIZE)
    lines, names = [], []
    for name, result in named.items():
        rho = result.correlations
        lines += ax.plot(np.arange(1, len(rho) + 1), rho, marker="o" if len(rho) <= 64 else "", markersize=3)
        names.append(f"{name}: mean {rho.mean():.3f}" if name else f"mean {rho.mean():.3f}")
    legend(ax, lines, names, loc="best")
    frame_scores(ax, 0, 1)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel("canonical pair")
    ax.set_ylabel("canonical correlation")
    return ax
