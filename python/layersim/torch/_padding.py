"""The sequences in a model's input: where they are padded, their tokens, and which of them each layer runs along."""

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from layersim.torch import _batches
from layersim.torch._layers import ancestors

Mask = NDArray[np.bool_]

IGNORED_LABEL = -100
_MEDIA = ("pixel_values", "input_features", "input_values")
# The masks of torch's own transformers are true at the padding.
_KEY_PADDING = ("src_key_padding_mask", "key_padding_mask", "memory_key_padding_mask")
_DECODER_KEYS = ("labels", "tgt", "tgt_key_padding_mask")
# Their other masks have an axis for the attending positions and one for the attended: whether each is the decoder's.
_SQUARE_MASKS = {
    "mask": (False, False),
    "src_mask": (False, False),
    "tgt_mask": (True, True),
    "memory_mask": (True, False),
}


@dataclasses.dataclass
class Sequences:
    """One sequence for each sample: the model's main input, or its decoder's."""

    mask: Mask  # samples × positions, true where there is no padding
    ids: NDArray[Any] | None  # if they are of tokens
    stated: bool  # whether the batch says where the padding is
    order: NDArray[np.intp] | None = None  # where each position was before the padding was moved to the end

    def aligned(self, values: NDArray[Any] | None) -> NDArray[Any] | None:
        """Values for the positions of the batch as it came, put where the model saw them."""
        if values is None or self.order is None or values.shape[1:] != self.order.shape[1:]:
            return values
        return np.take_along_axis(values, self.order, 1) if len(values) in (1, len(self.order)) else values

    @property
    def is_padded_at_the_end(self) -> bool:
        return bool((self.mask[:, 1:] <= self.mask[:, :-1]).all())


class Input:
    """What one model is given for one batch."""

    def __init__(self, model: nn.Module, given: Any, sample_axis: int) -> None:
        self._model, self._config, self.sample_axis = model, getattr(model, "config", None), sample_axis
        self.given = copy.copy(given) if isinstance(given, MutableMapping) else given
        entries = given.items() if isinstance(given, Mapping) else ()
        self._entries = {key: item for key, item in entries if isinstance(item, torch.Tensor) and item.ndim}
        named = (getattr(model, "main_input_name", None), "input_ids", "inputs_embeds", "src", "tgt")
        self.main = next(_batches.tensors_in([*map(self._entries.get, named), given]))
        if isinstance(self.main, PackedSequence):
            self.samples = int(self.main.batch_sizes[0])
        else:
            self.samples = self.main.shape[sample_axis if self.main.ndim > 1 else 0]
        self.has_decoder = getattr(self._config, "is_encoder_decoder", False) or "tgt" in self._entries
        self.source = self._source()
        self.target = self._target() if self.has_decoder else None

    def _source(self) -> Sequences | None:
        ids = self._tokens(self._entries.get("input_ids", self.main))
        if (mask := self._entries.get("attention_mask")) is not None:
            return self._stated(_batches.on_host(mask), ids)
        for key in _KEY_PADDING:
            if key in self._entries:
                return self._stated(_batches.on_host(self._entries[key]) == 0, ids)
        return None if ids is None else Sequences(np.ones(ids.shape, bool), ids, stated=False)

    def _target(self) -> Sequences | None:
        entries = self._entries
        ids = self._tokens(entries.get("decoder_input_ids", entries.get("tgt")))
        labels = self._tokens(entries.get("labels"))
        if "tgt" in entries:
            padding = entries.get("tgt_key_padding_mask")
            return None if padding is None else self._stated(_batches.on_host(padding) == 0, ids)
        if "decoder_attention_mask" in entries:
            return self._stated(_batches.on_host(entries["decoder_attention_mask"]), labels if ids is None else ids)
        if ids is None:  # without labels either, BART decodes its own input
            return self.source if labels is None else Sequences(labels != IGNORED_LABEL, labels, stated=True)
        # Ignored labels before the last that counts are a prompt, and a decoder may start from the padding token.
        labelled = labels is not None and labels.shape == ids.shape
        values, filler = (labels, IGNORED_LABEL) if labelled else (ids, getattr(self._config, "pad_token_id", None))
        counts = np.asarray(values != filler)
        mask = np.logical_or.accumulate(counts[:, ::-1], axis=1)[:, ::-1] | (np.arange(ids.shape[1]) == 0)
        return Sequences(mask, ids, stated=labelled or bool(self.source and self.source.stated))

    def _tokens(self, values: Any) -> NDArray[Any] | None:
        if not isinstance(values, torch.Tensor) or values.ndim != 2 or values.dtype not in (torch.int32, torch.int64):
            return None
        return _batches.on_host(values.movedim(self.sample_axis, 0))

    def _stated(self, mask: NDArray[Any], ids: NDArray[Any] | None) -> Sequences:
        if mask.ndim != 2 or len(mask) not in (1, self.samples) or mask.min(initial=0) < 0:
            return Sequences(np.zeros((self.samples, 0), bool), None, stated=True)  # which fits no layer
        mask = np.broadcast_to(mask != 0, (self.samples, mask.shape[1]))
        return Sequences(mask, ids if ids is not None and ids.shape == mask.shape else None, stated=True)

    # Giving each token the position that it would have without padding

    def align(self, *, may_move: bool) -> None:
        """Move the padding to the end if the model is known to expect it there, and otherwise number the positions."""
        if not isinstance(self.given, MutableMapping):
            return
        # XLNet's head reads the last position, so its padding belongs at the start.
        movable = hasattr(self._config, "model_type") and getattr(self._config, "summary_type", None) != "last"
        for sequences, argument in self._distinct():
            if sequences.is_padded_at_the_end:
                continue
            if may_move and movable:
                self._move_padding(sequences)
            elif argument not in self._entries and _numbers_positions_from_zero(self._model, argument):
                positions = np.maximum(sequences.mask.cumsum(1) - 1, 0)
                self._set(argument, torch.as_tensor(positions, device=self.main.data.device))
        if self.target and "labels" in self._entries and not _batches.takes(self._model, "labels"):
            self._decode_labels()

    def _distinct(self) -> list[tuple[Sequences, str]]:
        """Each with the name of the argument that numbers its positions."""
        both = [
            (self.source, "position_ids"),
            (None if self.target is self.source else self.target, "decoder_position_ids"),
        ]
        return [(sequences, argument) for sequences, argument in both if sequences]

    def _set(self, key: str, values: torch.Tensor) -> None:
        self.given[key] = self._entries[key] = values

    def _move_padding(self, sequences: Sequences) -> None:
        order = sequences.order = np.argsort(~sequences.mask, axis=1, kind="stable")
        for key, values in self._entries.items():
            if self._sequences_of(key) is sequences and (axis := self._time_axis(key, sequences)):
                shape = [len(order), *(-1 if each == axis else 1 for each in range(1, values.ndim))]
                self._set(key, values.take_along_dim(torch.as_tensor(order, device=values.device).reshape(shape), axis))
        sequences.mask, sequences.ids = np.take_along_axis(sequences.mask, order, 1), sequences.aligned(sequences.ids)

    def _decode_labels(self) -> None:
        """A model without a head takes no labels, so its decoder gets them as one with a head would give them."""
        labels, start = self._entries["labels"], getattr(self._config, "decoder_start_token_id", None)
        if labels.ndim == 2 and start is not None and "decoder_input_ids" not in self._entries:
            shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=start)
            self._set("decoder_input_ids", shifted.masked_fill(shifted == IGNORED_LABEL, start))

    def _sequences_of(self, key: str) -> Sequences | None:
        return self.target if self.has_decoder and (key.startswith("decoder_") or key in _DECODER_KEYS) else self.source

    def _sample_axis_of(self, key: str) -> int:
        return 0 if key.endswith("mask") or self._entries[key].ndim == 1 else self.sample_axis

    def _time_axis(self, key: str, sequences: Sequences) -> int | None:
        values, sample_axis, (samples, length) = self._entries[key], self._sample_axis_of(key), sequences.mask.shape
        if values.ndim < 2 or values.shape[sample_axis] != samples or key.startswith("pixel_"):
            return None
        axes = (1, values.ndim - 1) if key == "input_features" else (1 - sample_axis,)  # a spectrogram has time last
        return next((axis for axis in axes if values.shape[axis] == length), None)

    # One sample without its padding

    def most_padded(self) -> tuple[int, int]:
        """The sample with the most padding, of those that are not all padding, and how much that is."""
        padding, whole = np.zeros(self.samples, int), np.ones(self.samples, bool)
        for sequences, _ in self._distinct():
            padding, whole = padding + (~sequences.mask).sum(1), whole & sequences.mask.any(1)
        sample = int((padding * whole).argmax())
        return sample, int(padding[sample] * whole[sample])

    def alone(self, sample: int) -> Any:
        given = copy.copy(self.given)

        def cut(values: torch.Tensor, axis: int, sequences: Sequences | None) -> torch.Tensor:
            if sequences is None or values.shape[axis] != sequences.mask.shape[1]:
                return values
            kept = np.flatnonzero(sequences.mask[sample])
            return values.index_select(axis, torch.as_tensor(kept, device=values.device))

        for key, values in self._entries.items():
            sequences, sample_axis = self._sequences_of(key), self._sample_axis_of(key)
            if key in _SQUARE_MASKS and values.ndim == 2:
                for axis, of_decoder in enumerate(_SQUARE_MASKS[key]):
                    values = cut(values, axis, self.target if of_decoder else self.source)
            elif values.shape[sample_axis] == self.samples:
                # Whisper takes spectrograms of one length only, so their padding is part of the sample.
                if sequences and self._time_axis(key, sequences) == 1 - sample_axis:
                    values = cut(values, 1 - sample_axis, sequences)
                values = values.narrow(sample_axis, sample, 1)
            given[key] = values
        return given

    # The mask that fits a layer

    def sequences_for(self, name: str, after_encoder: bool) -> Sequences | None:
        """Those that a layer runs along, if any."""
        if self.has_decoder and (after_encoder or "decoder" in name.split(".")):
            return self.target
        if self.source and not self._entries.keys().isdisjoint(_MEDIA) and "input_ids" in self._entries:
            # Of a model with a tower for text and one for images or sound, only the first goes by the mask.
            for part in map(self._model.get_submodule, (name, *ancestors(name), "")):
                if _batches.takes(part, "input_ids"):
                    break
                if any(_batches.takes(part, key) for key in _MEDIA):
                    return None
        return self.source

    def mask_for(self, sequences: Sequences, length: int) -> Mask | None:
        """For a layer with so many positions, or for its first ones if the model has added padding of its own."""
        given = sequences.mask.shape[1]
        pads_to_windows = any(hasattr(self._config, name) for name in ("attention_window", "num_random_blocks"))
        if length == given or (length > given > 0 and pads_to_windows):
            return sequences.mask
        # A speech model has fewer frames than its input has steps, and knows how many.
        frames = getattr(self._model, "_get_feat_extract_output_lengths", None)
        if frames is None or not sequences.is_padded_at_the_end or int(frames(torch.tensor(given))) != length:
            return None
        mask: Mask = np.arange(length) < _batches.on_host(frames(torch.as_tensor(sequences.mask.sum(1))))[:, None]
        return mask


def encoder_of(model: nn.Module) -> nn.Module | None:
    """The half of an encoder-decoder that runs first."""
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False) and hasattr(model, "get_encoder"):
        encoder: nn.Module = model.get_encoder()  # type: ignore[operator]
        return encoder
    return next((module for module in model.modules() if isinstance(module, nn.TransformerEncoder)), None)


def _numbers_positions_from_zero(model: nn.Module, argument: str) -> bool:
    """RoBERTa and its kin count from their padding index, and skip the padding by themselves."""
    counts_by_itself = any(
        name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None
        for name, module in model.named_modules()
    )
    return _batches.takes(model, argument) and not counts_by_itself
