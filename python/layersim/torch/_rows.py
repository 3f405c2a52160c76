"""From one batch's outputs to rows, without the outlier tokens."""

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from layersim import _outliers
from layersim._activations import Origin
from layersim._errors import warn
from layersim._features import Recipe
from layersim._features.checks import word_numbers
from layersim._inputs.layer import coarse_float
from layersim._native import core
from layersim._outliers import Marks
from layersim._types import Floats
from layersim.torch._batches import on_host
from layersim.torch._sequences import Mask
from layersim.torch._transfer import Reducer, as_array

Indices = NDArray[np.intp]

_ENOUGH_TOKENS = 1024  # for a median


class Rows(NamedTuple):
    """What one layer gave for one batch."""

    values: NDArray[Any]
    gradients: NDArray[Any] | None
    counts: Indices  # of each sample's rows
    width: int  # before any reducer
    rounded_as: str | None  # the model's coarse float, where the values may be widened and were not averaged
    outliers: Marks | None = None
    pooled_outliers: int = 0

    def origin(self, first_sample: int) -> Origin:
        groups = np.repeat(first_sample + np.arange(len(self.counts)), self.counts)
        return Origin(groups, self.outliers, self.pooled_outliers, self.rounded_as)


@dataclasses.dataclass
class Positions:
    """A layer's output before it is pooled, which must wait until the outliers of every layer are known."""

    values: torch.Tensor  # with samples first
    how: str
    channel_axis: int | None
    mask: NDArray[Any] | None
    segments: NDArray[Any] | None
    size: int | Sequence[int] | None
    gradient: torch.Tensor | None = None
    #: Layers with the same track run along the same positions, and share their outliers. None if it is not judged.
    track: Hashable = None
    ids: NDArray[Any] | None = None
    lone: Marks | None = None  # for each sample, whether it has a single position, before any mask of the caller's
    borrowed: bool = False  # whether the values are still the model's, which may overwrite them
    reducer: Reducer | None = None

    def recipe(self, mask: NDArray[Any] | None) -> Recipe:
        return Recipe(tuple(self.values.shape), self.how, self.channel_axis, mask, self.segments, self.size)

    def rows(self, mask: NDArray[Any] | None) -> Rows:
        recipe = self.recipe(mask)
        # Autograd may give several layers the same tensor.
        gradients = None if self.gradient is None else as_array(recipe.run(self.gradient), self.gradient)
        rows = recipe.run(self.values)
        values = as_array(self.reducer(rows) if self.reducer else rows, self.values if self.borrowed else None)
        as_given = self.how != "mean" and self.segments is None and self.size is None
        widened = (as_given or self.values.ndim <= 2) and self.values.dtype != torch.float16
        rounded_as = coarse_float(self.values.dtype) if widened and not self.reducer else None
        return Rows(values, gradients, np.diff(recipe.offsets), rows.shape[1], rounded_as)

    def lengths(self) -> Floats:
        """Samples × positions. Only these leave the model's device."""
        values = self.values if self.values.dtype == torch.float64 else self.values.float()
        return on_host(torch.linalg.vector_norm(values, dim=self.channel_axis))


class LoneTokens:
    """A text of one token is its own median, so it is judged beside the tokens of the first longer texts."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._others: dict[str, Floats] = {}
        self._longest_unjudged: dict[str, float] = {}

    def outliers(self, layer: str, lengths: Floats, lone: Marks) -> Marks:
        others = self._others.get(layer, np.empty(0))
        if len(others) < _ENOUGH_TOKENS:
            others = self._others[layer] = np.concatenate([others, lengths[~lone][: _ENOUGH_TOKENS - len(others)]])
        if not len(others):
            self._longest_unjudged[layer] = lengths.max(initial=self._longest_unjudged.get(layer, 0.0))
        limit = core.outlier_limit(others) if lone.any() or self._longest_unjudged else np.inf
        if len(others) and self._longest_unjudged.pop(layer, 0.0) > limit:
            self._longest_unjudged.clear()
            warn(
                f"{self._label}: the first batches held only texts of one token, which were kept, and in layer "
                f"{layer!r} they are outliers beside the later texts: put a longer text first"
            )
        return lone & (lengths > limit)


class Track:
    """The positions that some layers share, in the order of their samples and without the masked ones."""

    def __init__(self, layers: Mapping[str, Positions], lone_tokens: LoneTokens) -> None:
        first, lengths = next(iter(layers.values())), [layer.lengths() for layer in layers.values()]
        mask = first.recipe(first.mask).mask  # which is checked by then
        self._mask: Mask = np.ones(lengths[0].shape, bool) if mask is None else mask
        self.counts = self._mask.reshape(len(self._mask), -1).sum(1)
        self.ids = None if first.ids is None else first.ids[self._mask]
        self.outliers = _outliers.of_any(_outliers.among(each[self._mask], self.counts) for each in lengths)
        if first.lone is not None:
            lone = np.repeat(first.lone, self.counts)
            for name, each in zip(layers, lengths, strict=True):
                self.outliers |= lone_tokens.outliers(name, each[self._mask], lone)

        self._samples = np.repeat(np.arange(len(self.counts)), self.counts)
        self.words: Indices | None = None  # each position's, through the batch; -1 if it is in none
        if first.segments is not None:
            numbers = word_numbers(np.broadcast_to(first.segments, self._mask.shape), self._mask)
            self.word_counts = numbers.max(axis=1, initial=-1) + 1
            starts = np.cumsum(self.word_counts) - self.word_counts
            self.words = np.where(numbers < 0, -1, numbers + starts[:, None])[self._mask.reshape(numbers.shape)]

    def share_with(self, other: Track) -> None:
        """The same tokens have the same outliers in both models. Of other tokens, only whole words correspond."""
        if np.array_equal(self.counts, other.counts) and np.array_equal(self.ids, other.ids):  # type: ignore[arg-type]
            self.outliers = other.outliers = self.outliers | other.outliers
        elif self.words is not None and other.words is not None and np.array_equal(self.word_counts, other.word_counts):
            total = int(self.word_counts.sum())
            lost = self._lost(self.words, total) | other._lost(other.words, total)
            for track, words in ((self, self.words), (other, other.words)):
                track.outliers = track.outliers | np.append(lost, False)[words]

    def _lost(self, owners: Indices, count: int) -> Marks:
        """Which of the words or texts that own the positions have outliers, and nothing else."""
        inside = owners >= 0
        outliers, others = (
            np.bincount(owners[inside & each], minlength=count) for each in (self.outliers, ~self.outliers)
        )
        lost: Marks = (outliers > 0) & (others == 0)
        return lost

    def rows(self, layer: Positions) -> Rows:
        """Outliers are left out of the rows that they would be pooled into. A row that has nothing else is marked."""
        if layer.how != "positions":
            owners = self._samples if self.words is None else np.where(self.words < 0, -1, self._samples)
            lost = self._lost(owners, len(self.counts))
        elif self.words is not None:
            owners, lost = self.words, self._lost(self.words, int(self.word_counts.sum()))
        elif layer.size is None:
            return layer.rows(layer.mask)._replace(outliers=self.outliers)
        else:
            rows = layer.rows(self._without(self.outliers))
            return rows._replace(outliers=np.zeros(len(rows.values), bool), pooled_outliers=int(self.outliers.sum()))
        left_out = self.outliers & ~np.append(lost, True)[owners]
        pooled = 0 if layer.how == "positions" else int(left_out.sum())
        return layer.rows(self._without(left_out))._replace(outliers=lost, pooled_outliers=pooled)

    def _without(self, positions: Marks) -> Mask:
        mask = self._mask.copy()
        mask[self._mask] = ~positions
        return mask


class Record:
    """What one model gave for one batch."""

    def __init__(
        self, layers: Mapping[str, Rows | Positions], tokens: NDArray[Any] | None, lone_tokens: LoneTokens
    ) -> None:
        self._layers = dict(layers)
        #: The token that each row stands for, when the rows are tokens by default.
        self.tokens = tokens
        tracks: dict[Hashable, dict[str, Positions]] = {}
        for name, layer in layers.items():
            if isinstance(layer, Positions) and layer.track is not None:
                tracks.setdefault(layer.track, {})[name] = layer
        self._tracks = {key: Track(members, lone_tokens) for key, members in tracks.items()}

    def share_outliers_with(self, other: Record) -> None:
        for ours, theirs in itertools.product(self._tracks.values(), other._tracks.values()):
            ours.share_with(theirs)

    def take_rows(self) -> dict[str, Rows]:
        """Each layer's output is freed before the next is pooled."""
        rows = {}
        for name in list(self._layers):
            layer = self._layers.pop(name)
            if isinstance(layer, Positions):
                layer = layer.rows(layer.mask) if layer.track is None else self._tracks[layer.track].rows(layer)
            rows[name] = layer
        return rows
