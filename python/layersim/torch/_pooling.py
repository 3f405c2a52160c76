"""Which positions of each layer count, and how they are pooled."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from layersim.torch._batches import on_host
from layersim.torch._blocks import is_block
from layersim.torch._choices import Choices
from layersim.torch._input import Input
from layersim.torch._rows import LoneTokens, Positions, Record, Rows
from layersim.torch._running import Call
from layersim.torch._sequences import Mask, Sequences
from layersim.torch._transfer import Reducer


@contextmanager
def blaming(model: str, layer: str | None = None) -> Iterator[None]:
    """Say which model or layer a refusal is about."""
    culprit = model if layer is None else f"{model}, layer {layer!r}"
    try:
        yield
    except (ValueError, TypeError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"{culprit}: {error}") from error


@dataclasses.dataclass
class Seen:
    """One call of one layer. It keeps a copy of the output, or its rows if nothing later can change them."""

    call: Call
    module: nn.Module
    output: torch.Tensor
    candidates: list[int]
    axis: int | None  # of the samples, once it is known
    sequences: Sequences | None
    packed: PackedSequence | None = None
    probe: torch.Tensor | None = None
    gradient: torch.Tensor | None = None
    padding: Mask | None = None  # true at the positions that are none
    positions: Positions | None = None
    rows: Rows | None = None

    def samples_first(self, values: torch.Tensor) -> torch.Tensor:
        return values.movedim(self.axis or 0, 0)

    @property
    def gives_positions(self) -> bool:
        return self.positions is not None and self.positions.how == "positions"

    @property
    def is_head(self) -> bool:
        """Whether it is beside the point where other layers give positions. Another tower's blocks are not."""
        return not self.gives_positions and (self.output.ndim <= 2 or not is_block(self.module))

    def beside(self, alone: torch.Tensor, sample: int) -> tuple[torch.Tensor, torch.Tensor]:
        """One sample's positions without its padding: from this output, and from that of the sample alone."""
        assert self.padding is not None
        assert self.positions is not None
        channels, kept = self.positions.channel_axis or -1, np.flatnonzero(self.padding[sample])
        ours, theirs = self.positions.values.movedim(channels, -1), self.samples_first(alone).movedim(channels, -1)
        return ours[sample, torch.as_tensor(kept, device=ours.device)], theirs[0, : len(kept)]


class Pooling:
    """For one model and one batch."""

    def __init__(
        self, choices: Choices, label: str, given: Input, batch: Any, reducer_of: Callable[[Call], Reducer | None]
    ) -> None:
        self._choices, self._label, self._given, self._reducer_of = choices, label, given, reducer_of
        self._mask = on_host(choices.mask(batch)) if choices.mask else None
        self._segments = on_host(choices.segments(batch)) if choices.segments else None

    def lay_out(self, layers: Sequence[Seen]) -> None:
        waiting = [seen for seen in layers if seen.positions is None]
        # Whole numbers that come without a mask may be a table of categories, unless the blocks run along them.
        telling = [seen for seen in layers if is_block(seen.module)] or layers
        tokens_are_rows = all(self._fitting_mask(seen) is not None for seen in telling)
        for seen in waiting:
            with blaming(self._label, seen.call[0]):
                self._lay_out(seen, tokens_are_rows)

    def finish(self, seen: Seen) -> None:
        """Turn an output into rows at once, which spares a copy of it. No other layer may have a say in them."""
        self._lay_out(seen, tokens_are_rows=False)
        assert seen.positions is not None
        seen.positions.borrowed, seen.positions.reducer = True, self._reducer_of(seen.call)
        seen.rows = seen.positions.rows(seen.positions.mask)
        seen.output = seen.positions.values = seen.output.to("meta")

    def _fitting_mask(self, seen: Seen) -> Mask | None:
        if seen.packed:
            lengths = on_host(pad_packed_sequence(seen.packed._replace(data=seen.packed.data[:, :1]))[1])
            mask: Mask = np.arange(lengths.max()) < lengths[:, None]
            return mask
        has_channels_first = isinstance(seen.module, nn.Conv1d | nn.BatchNorm1d) and self._position_axis == 1
        if seen.sequences is None or has_channels_first:
            return None
        return self._given.mask_for(seen.sequences, seen.samples_first(seen.output).shape[self._position_axis])

    @property
    def _position_axis(self) -> int:
        """Of an output with three axes."""
        return 2 if self._choices.channel_axis in (1, -2) else 1

    def _lay_out(self, seen: Seen, tokens_are_rows: bool) -> None:
        choices, sequences, mask, segments = self._choices, seen.sequences, self._mask, self._segments
        values = seen.samples_first(seen.output)
        gradient = None if seen.gradient is None else seen.samples_first(seen.gradient)
        if values.ndim <= 2:  # already one row a sample, which only a mask of samples can affect
            mask = mask if mask is not None and mask.ndim < 2 else None
            seen.positions = Positions(
                values, "flatten" if mask is None else "positions", -1, mask, None, None, gradient
            )
            return

        fitting = self._fitting_mask(seen)
        stated = bool(seen.packed or (sequences and sequences.stated))
        is_known = fitting is not None and not (sequences and sequences.has_other_mask)
        if (
            not is_known
            and stated
            and choices.mask is None
            and (fitting is not None or self._given.is_padded(sequences))
        ):
            raise ValueError(
                f"its output has shape {tuple(values.shape)}, which the batch's attention mask does not fit: pass "
                "mask= with a function that gives this layer's own, or mask=False if the batches have no padding"
            )
        if sequences and fitting is not None:
            mask, segments = sequences.aligned(mask), sequences.aligned(segments)
        asked = choices.features is not None or mask is not None or segments is not None
        if fitting is not None and (stated or asked or tokens_are_rows):
            length = fitting.shape[1]
            if seen.packed:  # which has lost the positions that are padding in every sample
                mask, segments = (
                    each if each is None or each.ndim != 2 else each[:, :length] for each in (mask, segments)
                )
            values = values.narrow(self._position_axis, 0, length)
            gradient = None if gradient is None else gradient.narrow(self._position_axis, 0, length)
            if choices.mask is not False:
                seen.padding = fitting
                mask = fitting if mask is None else mask * fitting if mask.shape[1:] == (length,) else mask
        else:
            fitting = None

        marked = mask is not None or segments is not None
        how = choices.features or ("positions" if marked else "flatten")
        is_sequence = values.ndim == 3 and (marked or fitting is not None)
        axis = -1 if choices.channel_axis is None and is_sequence else choices.channel_axis
        ids = sequences.ids if sequences and fitting is not None else None
        ids = None if ids is None else ids[:, : values.shape[self._position_axis]]
        seen.positions = Positions(values, how, axis, mask, segments, choices.size, gradient, ids=ids)
        seen.positions.lone = None if fitting is None else fitting.sum(axis=1) == 1
        seen.positions.recipe(mask)  # refuses now, under the layer's name
        is_judged = choices.outliers == "drop" or (choices.outliers is None and ids is not None)
        # A class token is often an outlier within its text, and the next token must not stand in for it.
        if is_judged and axis is not None and how != "first":
            seen.positions.track = id(sequences), values.movedim(axis, -1).shape[:-1]

    def record(self, layers: Mapping[str, Seen], lone_tokens: LoneTokens) -> Record:
        parts: dict[str, Rows | Positions] = {}
        for name, seen in layers.items():
            assert seen.positions is not None
            if self._choices.loss is not None and seen.gradient is None:
                raise ValueError(
                    f"{self._label}: the loss does not depend on layer {name!r}, so leave it out of layers="
                )
            seen.positions.reducer = self._reducer_of(seen.call)
            parts[name] = seen.rows or seen.positions
        return Record(parts, self._tokens(next(iter(parts.values()))), lone_tokens)

    def _tokens(self, layer: Rows | Positions) -> NDArray[Any] | None:
        if not isinstance(layer, Positions) or layer.ids is None or layer.mask is None:
            return None
        if self._choices.features is not None or layer.segments is not None or layer.size is not None:
            return None
        tokens: NDArray[Any] = layer.ids[np.broadcast_to(layer.mask != 0, layer.ids.shape)]
        return tokens
