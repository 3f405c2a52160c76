"""A batch's wide layers reduced to a few columns inside their hooks, for minibatch CKA, so that they are never copied.

Narrowed rows keep only their products with each other. A batch that must lose some rows, or be joined to another, is
therefore run again whole, and so are all the later ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from layersim._native import core
from layersim._passes.choice import ask_core
from layersim._progress import BatchBar
from layersim.torch import _batches
from layersim.torch._minibatch import LEAST_ROWS
from layersim.torch._recorder import Recorder
from layersim.torch._rows import Rows
from layersim.torch._store import Part
from layersim.torch._transfer import as_array

type Sides = list[dict[str, Rows]]

# Beside a smaller layer, decomposing its products would take longer than a copy does.
_LEAST_WIDTH, _COLUMNS_A_ROW = 8192, 128


def results(
    run: Callable[[Any], Sides | None], recorders: Sequence[Recorder], batches: Iterable[Any], bar: BatchBar
) -> Iterator[tuple[Sides, int]]:
    """As `_batches.results`. A narrowed batch waits until the next shows that it can stand alone."""

    def with_input(batch: Any) -> tuple[Sides, Any] | None:
        own = _batches.prepared(batch, None, None)  # since a loader may reuse its tensors
        return (sides, own) if (sides := run(batch)) else None

    def whole(sides: Sides, batch: Any) -> Sides:
        return (run(batch) or sides) if _is_narrowed(sides) else sides

    for recorder in recorders:
        recorder.reduce_with({}, others=_narrowed)
    waiting: list[tuple[Sides, Any]] = []
    for (sides, batch), _ in _batches.results(with_input, batches, bar):
        if all(map(_stands_alone, _layers(sides))):
            yield from ((each, 1) for each, _ in waiting)
            waiting = [(sides, batch)]
            if _is_narrowed(sides):
                continue
        else:
            for recorder in recorders:
                recorder.reduce_with({})
            waiting.append((sides, batch))
        yield from ((whole(*each), 1) for each in waiting)
        waiting = []
    yield from ((each, 1) for each, _ in waiting)


def _narrowed(rows: torch.Tensor) -> torch.Tensor:
    n, width = rows.shape
    if n < LEAST_ROWS or width < max(_LEAST_WIDTH, _COLUMNS_A_ROW * n):
        return rows
    narrow = ask_core(core.narrowed_rows, [Part(as_array(rows, None)).layer("the layer")])
    return rows if narrow is None else torch.from_numpy(narrow)


def _layers(sides: Sides) -> Iterator[Rows]:
    return (rows for side in sides for rows in side.values())


def _is_narrowed(sides: Sides) -> bool:
    return any(rows.values.shape[1] != rows.width for rows in _layers(sides))


def _stands_alone(rows: Rows) -> bool:
    return len(rows.values) >= LEAST_ROWS and (rows.outliers is None or not rows.outliers.any())
