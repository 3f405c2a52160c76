"""Undoing padding: each token gets the position that it would have without any, and a sample can be run alone."""

import copy
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import torch
from torch import nn

from layersim.torch import _batches
from layersim.torch._input import Input
from layersim.torch._sequences import IGNORED_LABEL, Sequences

# These masks of torch's transformers have an axis for the attending positions and one for the attended: whether each
# is the decoder's.
_SQUARE_MASKS = {
    "mask": (False, False),
    "src_mask": (False, False),
    "tgt_mask": (True, True),
    "memory_mask": (True, False),
}


def align(given: Input, *, may_move: bool) -> None:
    """Move the padding to the end if the model is known to expect it there, and otherwise number the positions."""
    model, source = given.model, given.source
    if source and not source.mask.all():
        _state_mask(given, source)
    if not isinstance(given.given, MutableMapping):
        return
    # XLNet's head reads the last position, so its padding belongs at the start. So may a wrapper's.
    movable = given.inner is model and getattr(given.config, "summary_type", None) != "last"
    for argument, sequences in _distinct(given).items():
        if sequences.is_padded_at_the_end:
            continue
        if may_move and movable:
            _move_padding(given, sequences)
        elif argument not in given.entries and _numbers_positions_from_zero(model, argument):
            positions = np.maximum(sequences.mask.cumsum(1) - 1, 0)
            given.replace(argument, torch.as_tensor(positions, device=given.main.data.device))
    if given.target and given.inner is model and "labels" in given.entries and not _batches.takes(model, "labels"):
        _decode_labels(given)


def most_padded(given: Input) -> tuple[int, int]:
    """The sample with the most padding, of those that are not all padding, and how much that is."""
    padding, whole = np.zeros(given.samples, int), np.ones(given.samples, bool)
    for sequences in _distinct(given).values():
        padding, whole = padding + (~sequences.mask).sum(1), whole & sequences.mask.any(1)
    sample = int((padding * whole).argmax())
    return sample, int(padding[sample] * whole[sample])


def alone(given: Input, sample: int) -> Any:
    """One sample without its padding, of input that is given by name."""
    arguments, is_torchs = copy.copy(given.given), not given.entries.keys().isdisjoint(("src", "tgt"))

    def cut(values: torch.Tensor, axis: int, sequences: Sequences | None) -> torch.Tensor:
        if sequences is None or values.shape[axis] != sequences.mask.shape[1]:
            return values
        return values.index_select(axis, torch.as_tensor(np.flatnonzero(sequences.mask[sample]), device=values.device))

    for key, values in given.entries.items():
        sequences, sample_axis = given.sequences_of(key), given.sample_axis_of(key)
        if is_torchs and key in _SQUARE_MASKS and values.ndim == 2:
            for axis, of_decoder in enumerate(_SQUARE_MASKS[key]):
                values = cut(values, axis, given.target if of_decoder else given.source)
        elif values.shape[sample_axis] == given.samples:
            # Whisper takes spectrograms of one length only, so their padding is part of the sample.
            if sequences and given.time_axis_of(key, sequences) == 1 - sample_axis:
                values = cut(values, 1 - sample_axis, sequences)
            values = values.narrow(sample_axis, sample, 1)
        arguments[key] = values
    return arguments


def _distinct(given: Input) -> dict[str, Sequences]:
    """Each under the name of the argument that numbers its positions."""
    both = {"position_ids": given.source, "decoder_position_ids": given.target is not given.source and given.target}
    return {argument: sequences for argument, sequences in both.items() if sequences}


def _state_mask(given: Input, source: Sequences) -> None:
    """Tell the model of padding that the batch only shows."""
    if isinstance(given.given, torch.Tensor) and isinstance(
        named := _batches.by_name(given.model, (given.given,)), dict
    ):
        given.given, given.entries = named, dict(named)
    unstated = isinstance(given.given, MutableMapping) and "attention_mask" not in given.entries
    if unstated and _batches.takes(given.model, "attention_mask"):
        given.replace("attention_mask", torch.tensor(source.mask, device=given.main.data.device).long())


def _move_padding(given: Input, sequences: Sequences) -> None:
    order = sequences.order = np.argsort(~sequences.mask, axis=1, kind="stable")
    for key, values in given.entries.items():
        if given.sequences_of(key) is sequences and (axis := given.time_axis_of(key, sequences)):
            shape = [len(order), *(-1 if each == axis else 1 for each in range(1, values.ndim))]
            given.replace(key, values.take_along_dim(torch.as_tensor(order, device=values.device).reshape(shape), axis))
    sequences.mask, sequences.ids = np.take_along_axis(sequences.mask, order, 1), sequences.aligned(sequences.ids)


def _decode_labels(given: Input) -> None:
    """A model without a head takes no labels, so its decoder gets them as one with a head would give them."""
    labels, start = given.entries["labels"], getattr(given.config, "decoder_start_token_id", None)
    if labels.ndim == 2 and start is not None and "decoder_input_ids" not in given.entries:
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        given.replace("decoder_input_ids", shifted.masked_fill(shifted == IGNORED_LABEL, start))


def _numbers_positions_from_zero(model: nn.Module, argument: str) -> bool:
    """RoBERTa and its kin count from their padding index, and skip the padding by themselves."""
    counts_by_itself = any(
        name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None
        for name, module in model.named_modules()
    )
    return _batches.takes(model, argument) and not counts_by_itself
