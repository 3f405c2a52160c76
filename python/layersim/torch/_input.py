"""The sequences in a model's input: where they are padded, their tokens, and which of them each layer runs along."""

import copy
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from layersim.torch import _batches
from layersim.torch._blocks import configured_part
from layersim.torch._layers import ancestors
from layersim.torch._sequences import (
    Mask,
    Sequences,
    marks_of_padding,
    unpadded_ids,
    unpadded_labels,
    up_to_the_last,
)

_MEDIA = ("pixel_values", "input_features", "input_values")
# The masks of torch's own transformers are true at the padding.
_KEY_PADDING = ("src_key_padding_mask", "key_padding_mask", "memory_key_padding_mask")
_DECODER_KEYS = ("labels", "tgt", "tgt_key_padding_mask")


class Input:
    """What one model is given for one batch."""

    def __init__(self, model: nn.Module, batch: Any, sample_axis: int) -> None:
        self.model, self.inner, self.sample_axis = model, configured_part(model), sample_axis
        self.config = getattr(self.inner, "config", None)
        given = _batches.by_name(model, _batches.input_of(batch))
        self.given = copy.copy(given) if isinstance(given, MutableMapping) else given
        entries = given.items() if isinstance(given, Mapping) else ()
        self.entries = {key: item for key, item in entries if isinstance(item, torch.Tensor) and item.ndim}
        named = (getattr(model, "main_input_name", None), "input_ids", "inputs_embeds", "src", "tgt")
        self.main = next(_batches.tensors_in([*map(self.entries.get, named), given]))
        if isinstance(self.main, PackedSequence):
            self.samples = int(self.main.batch_sizes[0])
        else:
            self.samples = self.main.shape[sample_axis if self.main.ndim > 1 else 0]
        self.is_empty = not self.samples or (self.main.data.ndim > 1 and 0 in self.main.data.shape[:2])
        self.has_decoder = getattr(self.config, "is_encoder_decoder", False) or any(
            key == "tgt" or key.startswith("decoder_") for key in self.entries
        )
        self._in_part: Sequences | None = None
        self.source = self._source(batch)
        self.target = self._target() if self.has_decoder else None

    def _source(self, batch: Any) -> Sequences | None:
        ids = self._tokens(self.entries.get("input_ids", self.main))
        if (mask := self.entries.get("attention_mask")) is not None:
            return self._stated(_batches.on_host(mask), ids)
        for key in _KEY_PADDING:
            if key in self.entries:
                return self._stated(_batches.on_host(self.entries[key]) == 0, ids)
        if ids is None:
            return None
        alike = (each for each in _batches.tensors_in(batch) if each.data.shape == self.main.data.shape)
        others = (_batches.on_host(each.data.movedim(self.sample_axis, 0)) for each in alike)
        return Sequences(unpadded_ids(ids, others, *self._special_ids()), ids, stated=self.config is not None)

    def _target(self) -> Sequences | None:
        entries, (pad, ends) = self.entries, self._special_ids()
        ids = self._tokens(entries.get("decoder_input_ids", entries.get("tgt")))
        labels = self._tokens(entries.get("labels"))
        if "tgt" in entries:
            padding = entries.get("tgt_key_padding_mask")
            return None if padding is None else self._stated(_batches.on_host(padding) == 0, ids)
        if "decoder_attention_mask" in entries:
            return self._stated(_batches.on_host(entries["decoder_attention_mask"]), labels if ids is None else ids)
        if ids is None:  # without labels either, BART decodes its own input
            return self.source if labels is None else Sequences(unpadded_labels(labels, pad, ends), labels, stated=True)
        labelled = labels is not None and labels.shape == ids.shape
        counts = (
            unpadded_labels(labels, pad, ends) if labels is not None and labelled else ~marks_of_padding(ids, pad, ends)
        )
        return Sequences(up_to_the_last(counts), ids, stated=True)

    def _special_ids(self) -> tuple[Any, list[Any]]:
        """The id that pads, if it is known, and those that end or begin a text."""
        if self.config is None:
            embeddings = (each for each in self.model.modules() if isinstance(each, nn.Embedding))
            return next((each.padding_idx for each in embeddings), None), []
        pad, *ends = (getattr(self.config, f"{name}_token_id", None) for name in ("pad", "eos", "bos"))
        return pad, [each for end in ends if end is not None for each in np.ravel(end).tolist()]

    def _tokens(self, values: Any) -> NDArray[Any] | None:
        if not isinstance(values, torch.Tensor) or values.ndim != 2 or values.dtype not in (torch.int32, torch.int64):
            return None
        return _batches.on_host(values.movedim(self.sample_axis, 0))

    def _stated(self, mask: NDArray[Any], ids: NDArray[Any] | None) -> Sequences:
        if mask.ndim != 2 or len(mask) not in (1, self.samples) or mask.min(initial=0) < 0:
            whole = np.ones((self.samples, 0) if ids is None else ids.shape, bool)
            return Sequences(whole, ids, stated=True, has_other_mask=True)
        mask = np.broadcast_to(mask != 0, (self.samples, mask.shape[1]))
        return Sequences(mask, ids if ids is not None and ids.shape == mask.shape else None, stated=True)

    def replace(self, key: str, values: torch.Tensor) -> None:
        if self.entries.get(key) is self.main:
            self.main = values
        self.given[key] = self.entries[key] = values

    def sequences_of(self, key: str) -> Sequences | None:
        """Those that an entry would run along."""
        return self.target if self.has_decoder and (key.startswith("decoder_") or key in _DECODER_KEYS) else self.source

    def sample_axis_of(self, key: str) -> int:
        return 0 if key.endswith("mask") or self.entries[key].ndim == 1 else self.sample_axis

    def time_axis_of(self, key: str, sequences: Sequences) -> int | None:
        values, sample_axis, (samples, length) = self.entries[key], self.sample_axis_of(key), sequences.mask.shape
        if values.ndim < 2 or values.shape[sample_axis] != samples or key.startswith("pixel_"):
            return None
        axes = (1, values.ndim - 1) if key == "input_features" else (1 - sample_axis,)  # a spectrogram has time last
        return next((axis for axis in axes if values.shape[axis] == length), None)

    def sequences_for(self, name: str, after_encoder: bool) -> Sequences | None:
        """Those that a layer runs along, if any."""
        if self.has_decoder and (after_encoder or "decoder" in name.split(".")):
            return self.target
        if self._in_part:
            return self._in_part
        if self.source and not self.entries.keys().isdisjoint(_MEDIA) and "input_ids" in self.entries:
            # Of a model with a tower for text and one for images or sound, only the first goes by the mask.
            for part in map(self.model.get_submodule, (name, *ancestors(name), "")):
                if _batches.takes(part, "input_ids"):
                    break
                if any(_batches.takes(part, key) for key in _MEDIA):
                    return None
        return self.source

    def follow(self, part: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """A forward pre-hook for a wrapped model, which may be given another text, as in a Siamese one."""
        named = _batches.by_name(part, arguments)
        named = {**named, **keywords} if isinstance(named, dict) else keywords
        mask, self._in_part = named.get("attention_mask"), None
        if isinstance(mask, torch.Tensor) and mask.ndim == 2 and len(mask) == self.samples:
            own = self._stated(_batches.on_host(mask), self._tokens(named.get("input_ids")))
            if self.source is None or not np.array_equal(own.mask, self.source.mask):
                if not own.is_padded_at_the_end:
                    raise ValueError("a part of the model is given padding that is not at the end: pad on the right")
                self._in_part = own

    def is_padded(self, sequences: Sequences | None) -> bool:
        """Whether the batch came with a mask, or shows padding."""
        return any(key.endswith("mask") for key in self.entries) or not (sequences is None or sequences.mask.all())

    def mask_for(self, sequences: Sequences, length: int) -> Mask | None:
        """For a layer with so many positions, or for its first ones if the model has added padding of its own."""
        given = sequences.mask.shape[1]
        pads_to_windows = any(hasattr(self.config, name) for name in ("attention_window", "num_random_blocks"))
        if length == given or (length > given > 0 and pads_to_windows):
            return sequences.mask
        # A speech model has fewer frames than its input has steps, and knows how many.
        frames_of = getattr(self.inner, "_get_feat_extract_output_lengths", None)
        if frames_of is None or not sequences.is_padded_at_the_end:
            return None
        # An adapter after the blocks shortens them again.
        for options in [{}, {"add_adapter": False}] if getattr(self.config, "add_adapter", False) else [{}]:
            *frames, most = frames_of(torch.tensor([*sequences.mask.sum(1), given]), **options).tolist()
            if most == length:
                mask: Mask = np.arange(length) < np.array(frames)[:, None]
                return mask
        return None


def encoder_of(model: nn.Module) -> nn.Module | None:
    """The half of an encoder-decoder that runs first."""
    inner: Any = configured_part(model)
    if inner is not None and getattr(inner.config, "is_encoder_decoder", False) and hasattr(inner, "get_encoder"):
        encoder: nn.Module = inner.get_encoder()
        return encoder
    return next((module for module in model.modules() if isinstance(module, nn.TransformerEncoder)), None)
