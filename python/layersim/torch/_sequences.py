"""A batch of sequences, and where ids that come without a mask are padded."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

IGNORED_LABEL = -100
# One token alone may be the text's own, where the same id pads, begins and ends a text.
_SUREST_RUN = 2


@dataclasses.dataclass
class Sequences:
    """One sequence for each sample: the model's main input, or its decoder's."""

    mask: Mask  # samples × positions, true where there is no padding
    ids: NDArray[Any] | None  # if they are of tokens
    stated: bool  # whether the batch or the model says that they are sequences, and not rows of categories
    has_other_mask: bool = False  # whether the batch's own mask is of a form that says nothing of padding
    order: NDArray[np.intp] | None = None  # where each position was before the padding was moved to the end

    def aligned(self, values: NDArray[Any] | None) -> NDArray[Any] | None:
        """Values for the positions of the batch as it came, put where the model saw them."""
        if values is None or self.order is None or values.shape[1:] != self.order.shape[1:]:
            return values
        return np.take_along_axis(values, self.order, 1) if len(values) in (1, len(self.order)) else values

    @property
    def is_padded_at_the_end(self) -> bool:
        return bool((self.mask[:, 1:] <= self.mask[:, :-1]).all())


def _leading(marks: Mask) -> Mask:
    return np.logical_and.accumulate(marks, axis=1)


def _trailing(marks: Mask) -> Mask:
    return _leading(marks[:, ::-1])[:, ::-1]


def marks_of_padding(ids: NDArray[Any], pad: Any, ends: list[Any]) -> Mask:
    """Where the ids are the padding id, unless that is plainly an ordinary token, as it is in random ids."""
    marks = np.asarray(ids == pad)
    inside = (marks & ~_leading(marks) & ~_trailing(marks)).any()
    by_chance = len(ids) == 1 and marks[:, 1:].sum() < _SUREST_RUN
    return np.zeros_like(marks) if pad not in ends and (inside or by_chance) else marks


def unpadded_ids(ids: NDArray[Any], others: Iterable[NDArray[Any]], pad: Any, ends: list[Any]) -> Mask:
    """Padding shows in another of the batch's arrays, or in runs of the padding id. `ends` are the ids that begin or
    end a text, of which the first stands in for a padding id."""
    for other in others:
        if other.shape == ids.shape and np.isin(other, (0, 1)).all() and other.any(axis=1).all():
            padding = other == 0
            at_the_ends = (padding == _leading(padding) | _trailing(padding)).all()
            if at_the_ends and padding.sum() >= _SUREST_RUN and np.ptp(ids[padding]) == 0:
                return np.asarray(~padding)
    pad = next(iter(ends), None) if pad is None else pad
    marks, mask = marks_of_padding(ids, pad, ends), np.ones(ids.shape, bool)
    for step in (1, -1):
        runs = _leading(marks[:, ::step]).sum(axis=1)
        if pad in ends:
            runs -= runs.min(initial=_SUREST_RUN) == 1  # each text has one of its own
            runs *= runs.max(initial=0) >= _SUREST_RUN
        mask[:, ::step] &= np.arange(ids.shape[1]) >= runs[:, None]
    return mask


def unpadded_labels(labels: NDArray[Any], pad: Any, ends: list[Any]) -> Mask:
    """A collator pads labels with −100, and a tokeniser with the padding id, which may also be what ends them."""
    if (labels == IGNORED_LABEL).any():
        return np.asarray(labels != IGNORED_LABEL)
    marks = marks_of_padding(labels, pad, ends)
    padding = _leading(marks) | _trailing(marks)
    if pad in ends:
        padding[:, 1:] &= padding[:, :-1] | (labels[:, 1:] != pad)
    mask: Mask = ~padding
    return mask


def up_to_the_last(counts: Mask) -> Mask:
    """Ignored labels before the last that counts are a prompt, and a decoder may start from the padding id."""
    mask = ~_trailing(~counts)
    mask[:, :1] = True
    return mask
