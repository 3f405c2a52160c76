"""Scores over all batches in bounded memory: from a stream, from rows in memory, or from rows on disk."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layersim._compare import annotated, layers_to_compare
from layersim._config import config, settings
from layersim._cost import Forecast, announce_spill, announce_time
from layersim._grid import Grid
from layersim._inputs import Layout
from layersim._measures.scorer import Scorer
from layersim._measures.table import GRADIENTS
from layersim._memory import TooLarge, planned_limit, within_budget, workspace
from layersim._native import core
from layersim._passes.totals import block_bytes
from layersim._scoring import forecast, score_grid
from layersim._stream.compressor import most_exact_bytes, plan_for
from layersim._stream.stream import Stream, leave_projection_to_caller
from layersim._system import format_size
from layersim.torch._projection import Projection
from layersim.torch._store import FileStore, MemoryStore, Part, size_of

#: Rows by the number that a layout gives their layer. Its gradients, if any, are under the number's complement, ~i.
type Numbered = dict[int, Part]

_ALWAYS_HELD = 32 * 2**20  # a stream's own buffer is as large
# An update holds the old totals, the new ones and pending rows, and the first also the rows held until then.
_STREAM_COPIES = 3.5


def title(layout: Layout, i: int) -> str:
    return f"layer {layout.names[i]!r} of {'model_a' if i < len(layout.rows) else 'model_b'}"


class Plan(NamedTuple):
    layout: Layout
    scorers: Sequence[Scorer]
    options: Mapping[str, Any]
    screened: bool  # whether the batches come without their outliers
    screens: bool  # whether outliers are to be found among all the rows
    open_ended: bool  # whether the number of batches is unknown
    rounded_as: Sequence[str | None]  # for each layer


class ExactScores:
    """Keeps the rows while they are smaller than their moments, or while the measures or the memory allow no stream."""

    def __init__(self, plan: Plan, spill_dir: str | os.PathLike[str] | None, cleanup: ExitStack) -> None:
        self._plan, self._layout, self._scorers = plan, plan.layout, plan.scorers
        self._spill_dir, self._cleanup = spill_dir, cleanup
        self._limit, self._tolerance = planned_limit(), plan.scorers[0].tolerance
        self._kept: MemoryStore[int] | FileStore[int] | Stream = MemoryStore()
        self._is_projected = self._told_of_spill = False
        self._seen = self._rows = 0  # in bytes, and of the longest layer
        self._forecast = Forecast(0)

    def add(self, layers: Numbered, batches_ahead: int) -> None:
        ahead, rows = size_of(layers) * batches_ahead, max(map(len, layers.values()))
        total, self._seen = self._seen + ahead, self._seen + size_of(layers)
        if not isinstance(self._kept, Stream):
            self._admit(layers, self._rows + rows * batches_ahead)
        is_first, self._rows = not self._rows, self._rows + rows
        can_hold = within_budget(2 * total) and 2 * total <= self._limit
        if not isinstance(self._kept, Stream) and (stream := self._stream_that_pays(layers, total, can_hold)):
            self._move_to(stream, 0)
        elif isinstance(self._kept, MemoryStore) and not can_hold:
            self._move_to(self._files(layers), total)
        if isinstance(self._kept, FileStore) and not self._told_of_spill:
            self._told_of_spill = self._announce_spill(layers, total)
        if is_first and rows * batches_ahead > 1:
            self._announce_time(layers, rows * batches_ahead)
        self._keep(layers, ahead)

    @property
    def scoring_seconds(self) -> float:
        """Roughly, after the last batch. A stream does its work as they come."""
        return 0 if isinstance(self._kept, Stream) else self._forecast.seconds

    def projections(self) -> dict[int, Projection]:
        """Those that later batches must have gone through. They come once, when a stream has chosen its sketches."""
        if self._is_projected or not isinstance(self._kept, Stream):
            return {}
        sketches = leave_projection_to_caller(self._kept)
        self._is_projected = bool(sketches)
        return {i: Projection(sketch) for i, sketch in sketches.items()}

    def grids(self) -> dict[str, Grid]:
        if isinstance(self._kept, Stream):
            return self._kept.compare([each.measure.name for each in self._scorers], **self._plan.options)
        in_memory, layers = isinstance(self._kept, MemoryStore), self._kept.finish()
        if not in_memory:
            return self._scored(layers)
        allowed = settings().memory
        with suppress(TooLarge), config(memory=allowed and allowed - self._seen):
            return self._scored(layers)
        # The work needs the room that the rows take.
        self._kept = self._files(layers)
        self._kept.append(layers, self._seen)
        del layers
        return self._scored(self._kept.finish())

    def _scored(self, layers: Numbered) -> dict[str, Grid]:
        gradients = {~i: rows for i, rows in layers.items() if i < 0}
        options = dict(zip(GRADIENTS, self._sides(gradients, "the gradient of ") if gradients else (), strict=False))
        a, b, *_ = *self._sides(layers), None
        outliers = "drop" if self._plan.screens else None
        layout, rest = layers_to_compare(self._scorers, a, b, self._cells(), outliers, options)
        screened = self._plan.screened or self._plan.screens
        grids = score_grid(self._scorers, rest.layers, layout, several=True, screened=screened)
        annotations: dict[str, Grid] = annotated(grids, rest.dropped or 0)
        return annotations

    def _admit(self, layers: Numbered, rows: int) -> None:
        """Refuse now what could not be scored after the last batch, even one pair at a time."""
        widths = max(
            ((layers[i].width, layers[j].width) for i, j in self._layout.pairs),
            key=lambda pair: (max(pair), min(pair)),
        )
        for scorer in self._scorers:
            core.admit(scorer.query, rows, widths, self._plan.open_ended, settings())

    def _stream_that_pays(self, layers: Numbered, total: int, can_hold: bool) -> Stream | None:
        if self._plan.screens or any(each.needs_samples or each.measure.rereads for each in self._scorers):
            return None

        def pays(size: int) -> bool:
            return total > max(size, workspace(_ALWAYS_HELD)) and _STREAM_COPIES * size <= self._limit

        if all(each.needs == "angles" for each in self._scorers):
            return Stream(self._scorers[0].measure.name, pairs=self._cells()) if pays(0) else None
        if self._tolerance and (size := self._sketched_bytes(layers, self._tolerance.tolerance)):
            # Rows that are held can be read again, until the tolerance is sure to be met.
            return Stream(pairs=self._cells(), **self._tolerance._asdict()) if pays(size) and not can_hold else None
        if not pays(block_bytes(self._widths(layers), core.blocks_of(self._layout.pairs))):
            return None
        if all(each.takes_quick_totals for each in self._scorers):
            return Stream("cka", pairs=self._cells())
        rough = self._tolerance._asdict() if self._tolerance and self._are_linear() else {}
        return Stream(pairs=self._cells(), **rough)

    def _are_linear(self) -> bool:
        return all(each.query.serves_sketches for each in self._scorers)

    def _widths(self, layers: Numbered) -> list[int]:
        return [layers[i].width if i in layers else 0 for i in range(len(self._layout.names))]

    def _sketched_bytes(self, layers: Numbered, tolerance: float) -> int:
        """Of the totals and the directions of a stream with this tolerance, or 0 if it would be of no use."""
        widths, blocks = self._widths(layers), core.blocks_of(self._layout.pairs)
        if not (self._are_linear() and (plan := plan_for(widths, blocks, tolerance, most_exact_bytes()))):
            return 0
        directions = sum(4 * ours * theirs for ours, theirs in zip(plan.widths, widths, strict=True) if ours < theirs)
        return block_bytes(plan.widths, blocks) + directions

    def _announce_spill(self, layers: Numbered, total: int) -> bool:
        could_stream = not (self._tolerance or self._plan.screens)
        size = _STREAM_COPIES * self._sketched_bytes(layers, core.usual_tolerance) if could_stream else 0
        other_way = f"with tolerance={core.usual_tolerance} they need no disk, and about {format_size(size)} of memory"
        folder = self._spill_dir or tempfile.gettempdir()
        return announce_spill(total, "the activations", folder, other_way if 0 < size <= self._limit else "")

    def _announce_time(self, layers: Numbered, rows: int) -> None:
        widths = [layers[i].width for i in self._layout.used]
        narrow = all(each.values.itemsize <= 4 for each in layers.values())
        self._forecast = forecast(self._scorers, rows, widths, narrow, self._layout)
        announce_time(self._forecast, "scoring the activations")

    def _files(self, layers: Numbered) -> FileStore[int]:
        # Windows cannot delete a file that is mapped, as it still is while an exception holds the arrays.
        folder = tempfile.TemporaryDirectory(prefix="layersim-", dir=self._spill_dir, ignore_cleanup_errors=True)
        path = Path(self._cleanup.enter_context(folder))
        return FileStore(
            {i: path / f"{i}.npy" for i in layers},
            remedy=f"pass spill_dir= on a larger disk or, for linear CKA, tolerance={core.usual_tolerance}",
        )

    def _move_to(self, place: FileStore[int] | Stream, expected: int) -> None:
        assert not isinstance(self._kept, Stream)
        earlier, self._kept = self._kept.finish(), place
        if earlier:
            self._keep(earlier, expected)

    def _keep(self, layers: Numbered, expected: int) -> None:
        if isinstance(self._kept, Stream):
            self._kept.update(*self._sides(layers))
        elif isinstance(self._kept, FileStore):
            self._kept.append(layers, expected)
        else:
            self._kept.append(layers)

    def _cells(self) -> list[tuple[str, str]]:
        return [(self._layout.rows[row], self._layout.columns[column]) for row, column in self._layout.cells]

    def _sides(self, layers: Numbered, prefix: str = "") -> list[dict[str, Any]]:
        """The arguments of `compare`. A layer that no cell uses has no rows, and is there for its name alone."""
        layout, unused = self._layout, Part(np.empty((0, 1), np.float32))
        named = [(name, layers.get(i, unused).layer(prefix + title(layout, i))) for i, name in enumerate(layout.names)]
        for (_, layer), rounded_as in zip(named, self._plan.rounded_as, strict=True):
            layer.rounded_as = layer.rounded_as or rounded_as
        return [dict(side) for side in (named[: len(layout.rows)], named[len(layout.rows) :]) if side]
