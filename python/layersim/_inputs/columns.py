"""What is known of a layer's columns, for work in which they must correspond to those of another."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from layersim._inputs.labels import Axes, Axis
from layersim._inputs.order import DROP_LABELS, first_misplaced

Names = tuple[str, ...] | None


class FeatureAxis(NamedTuple):
    size: int
    dimension: str | None
    names: Names


class Conflict(NamedTuple):
    cause: str
    remedy: str


class Columns(NamedTuple):
    """Plain text and numbers, so that a stream can save them. Whatever one side does not say fits any other."""

    names: Names = None  # of a layer with one axis of features
    axes: tuple[FeatureAxis, ...] = ()  # of a layer with several

    @classmethod
    def of(cls, shape: tuple[int, ...], labels: Axes) -> Columns:
        axes = list(zip(shape[1:], labels[1:] or [Axis()] * (len(shape) - 1), strict=True))
        if len(axes) > 1:
            # An axis of length 1 does not change the order of the flattened features.
            axes = [(size, axis) for size, axis in axes if size > 1]
        if len(axes) < 2:
            return cls(axes[0][1].texts() if axes else None)
        return cls(
            axes=tuple(
                FeatureAxis(size, None if axis.dimension is None else str(axis.dimension), axis.texts())
                for size, axis in axes
            )
        )

    @classmethod
    def from_json(cls, saved: Any) -> Columns:
        def texts(names: Any) -> Names:
            return None if names is None else tuple(map(str, names))

        names, axes = saved
        return cls(texts(names), tuple(FeatureAxis(int(size), name, texts(each)) for size, name, each in axes))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample, if that has several axes."""
        return tuple([axis.size for axis in self.axes])

    def fits(self, width: int) -> bool:
        lengths = [(self.names, width), *((axis.names, axis.size) for axis in self.axes)]
        has_width = not self.axes or math.prod(self.shape) == width
        return has_width and all(names is None or len(names) == size for names, size in lengths)

    def conflict(self, other: Columns, titles: tuple[str, str], *, one_layer: bool = True) -> Conflict | None:
        """Why equally many columns do not correspond.

        Two different layers, unlike two parts of `one_layer`, may differ in all their names or in their number of axes.
        """
        pairs = [(self.names, other.names)]
        if self.axes and other.axes and (one_layer or len(self.axes) == len(other.axes)):
            if found := _shape_conflict(self, other, titles):
                return found
            pairs += [(ours.names, theirs.names) for ours, theirs in zip(self.axes, other.axes, strict=True)]
        for ours, theirs in pairs:
            if ours and theirs and ours != theirs and (found := _name_conflict(ours, theirs, titles, one_layer)):
                return found
        return None

    def check(self, other: Columns, titles: tuple[str, str], *, one_layer: bool = True) -> None:
        if self != other and (found := self.conflict(other, titles, one_layer=one_layer)):
            raise ValueError(f"{found.cause}: {found.remedy}")

    def joined(self, other: Columns) -> Columns:
        """All that either knows, given that they have no conflict."""
        if self == other:
            return self
        axes = self.axes or other.axes
        if self.axes and other.axes:
            axes = tuple(
                FeatureAxis(ours.size, ours.dimension or theirs.dimension, _more_telling(ours.names, theirs.names))
                for ours, theirs in zip(self.axes, other.axes, strict=True)
            )
        return Columns(_more_telling(self.names, other.names), axes)


UNKNOWN = Columns()


def _only_counts(names: Sequence[str]) -> bool:
    """Whether they are 0, 1, 2, …, as pandas names columns that were given no names."""
    return all(name == str(place) for place, name in enumerate(names))


def _more_telling(ours: Names, theirs: Names) -> Names:
    return theirs if ours is None or (theirs and _only_counts(ours)) else ours


def _shape_conflict(ours: Columns, theirs: Columns, titles: tuple[str, str]) -> Conflict | None:
    if ours.shape != theirs.shape:
        verb = "transpose" if sorted(ours.shape) == sorted(theirs.shape) else "reshape"
        return Conflict(
            f"a sample has shape {ours.shape} in {titles[0]} but {theirs.shape} in {titles[1]}, so their features do "
            "not correspond",
            f"{verb} it to {ours.shape}",
        )
    first, second = ([axis.dimension for axis in columns.axes] for columns in (ours, theirs))
    if first_misplaced(first, second):
        return Conflict(
            f"a sample has the dimensions {tuple(first)} in {titles[0]} but {tuple(second)} in {titles[1]}",
            f"put them in one order with .transpose, or {DROP_LABELS}",
        )
    return None


def _name_conflict(
    ours: Sequence[str], theirs: Sequence[str], titles: tuple[str, str], one_layer: bool
) -> Conflict | None:
    if misplaced := first_misplaced(ours, theirs):
        name, here, there = misplaced
        cause = f"the feature {name!r} is number {here} in {titles[0]} but number {there} in {titles[1]}"
    elif set(ours).isdisjoint(theirs) and (not one_layer or _only_counts(ours) or _only_counts(theirs)):
        return None
    else:
        place = next(place for place, name in enumerate(ours) if name != theirs[place])
        cause = f"feature {place} is named {ours[place]!r} in {titles[0]} but {theirs[place]!r} in {titles[1]}"
    if sorted(ours) == sorted(theirs):
        return Conflict(cause, f"put the columns in one order, or {DROP_LABELS}")
    return Conflict(cause, f"give both the same columns in one order, or {DROP_LABELS}")
