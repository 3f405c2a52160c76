"""Pooling a block of samples, with channels last. Tensors stay tensors, so that only pooled values leave a GPU."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.arrays import is_tensor


def bin_sums(block: Any, size: tuple[int, ...]) -> Any:
    for axis, bins in enumerate(size, start=1):
        length, before = block.shape[axis], (slice(None),) * axis
        spans = (slice(i * length // bins, -(-(i + 1) * length // bins)) for i in range(bins))
        sums = [block[(*before, span)].sum(axis, dtype=widest_dtype(block)) for span in spans]
        block = namespace(block).stack(sums, axis)
    return block


def word_means(tokens: Any, words: NDArray[np.intp], most_words: int) -> Any:
    samples, _, channels = tokens.shape
    used = words >= 0
    slots = (words + most_words * np.arange(samples)[:, None])[used]
    values = namespace(tokens).asarray(tokens[beside(tokens, used)], dtype=widest_dtype(tokens))
    counts = np.bincount(slots, minlength=samples * most_words)
    if is_tensor(values):
        sums = values.new_zeros(len(counts), channels).index_add_(0, beside(values, slots), values)
    else:
        sums = np.zeros((len(counts), channels))
        np.add.at(sums.reshape(-1), (slots[:, None] * channels + np.arange(channels)).ravel(), values.ravel())
    return divided(sums, counts).reshape(samples, most_words, channels)


def divided(sums: Any, counts: NDArray[Any]) -> Any:
    return sums / beside(sums, np.maximum(counts, 1).astype(np.int64)[..., None])


def flattened(block: Any) -> Any:
    return block.reshape(len(block), math.prod(block.shape[1:]))


def as_sequences(block: Any) -> Any:
    return block.reshape(len(block), math.prod(block.shape[1:-1]), block.shape[-1])


# Where NumPy and torch differ


def namespace(block: Any) -> Any:
    return sys.modules["torch"] if is_tensor(block) else np


def beside(block: Any, array: NDArray[Any]) -> Any:
    """The array in a form that can index `block` or combine with it."""
    return namespace(block).tensor(np.ascontiguousarray(array), device=block.device) if is_tensor(block) else array


def widest_dtype(block: Any) -> Any:
    xp = namespace(block)
    return xp.float32 if is_tensor(block) and block.is_mps else xp.float64  # Apple's GPUs have no float64


def averaged_dtype(block: Any) -> Any:
    floating = block.is_floating_point() if is_tensor(block) else block.dtype.kind == "f"
    return widest_dtype(block) if block.dtype.itemsize > (4 if floating else 2) else namespace(block).float32
