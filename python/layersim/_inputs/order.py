"""The one check of labels: along axes that correspond, a label that both have must sit in the same places."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from layersim._inputs.labels import Axes, Axis, as_texts, is_fully_named

DROP_LABELS = "if they do correspond as they stand, drop the labels with numpy.asarray"


class Along(NamedTuple):
    """One axis of a labelled argument."""

    title: str
    axes: Axes
    number: int = 0

    @property
    def axis(self) -> Axis:
        return self.axes[self.number]

    def place(self, position: int) -> str:
        if self.number and len(self.axes) > 2:
            return f"position {position} of axis {self.number} of {self.title}"
        return f"{'column' if self.number else 'row'} {position} of {self.title}"


def check_order(arguments: Iterable[Along]) -> None:
    """These axes are equally long, and are about to be paired place by place."""
    # Agreeing with a third does not make two agree, so each is held against all that differ from each other.
    distinct: list[Along] = []
    for argument in arguments:
        for earlier in distinct:
            _check_dimensions(earlier, argument)
            _check_dimensions(argument, earlier)
        if not any(_have_equal_labels(earlier.axis, argument.axis) for earlier in distinct):
            for earlier in distinct:
                _check_labels(earlier, argument)
            distinct.append(argument)


def first_misplaced(ours: Sequence[str | None], theirs: Sequence[str | None]) -> tuple[str, int, int] | None:
    """A label that both have but not in the same places, with a place in each that shows it."""
    shared = set(ours).intersection(theirs)
    for place, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        if our != their:
            if our is not None and our in shared:
                return our, place, theirs.index(our)
            if their is not None and their in shared:
                return their, ours.index(their), place
    return None


def _check_dimensions(first: Along, second: Along) -> None:
    name, names = first.axis.dimension, [axis.dimension for axis in second.axes]
    # The two axes of one square matrix have different names, and rightly so.
    if first.axis.is_named and name != second.axis.dimension and name in names and first.axes is not second.axes:
        raise ValueError(
            f"the dimension {name!r} is axis {first.number} of {first.title} but axis {names.index(name)} of "
            f"{second.title}, whose axis {second.number} must correspond to it: put the dimensions in one order with "
            f".transpose, or {DROP_LABELS}"
        )


def _equal(ours: Any, theirs: Any) -> bool:
    if hasattr(ours, "equals") and hasattr(theirs, "equals"):
        return bool(ours.equals(theirs))
    return type(ours) is type(theirs) and bool(ours == theirs)


def _have_equal_labels(ours: Axis, theirs: Axis) -> bool:
    return (
        ours.dimension == theirs.dimension
        and getattr(ours.index, "names", None) == getattr(theirs.index, "names", None)
        and _equal(ours.index, theirs.index)
        and ours.coordinates.keys() == theirs.coordinates.keys()
        and all(labels.equals(theirs.coordinates[name]) for name, labels in ours.coordinates.items())
    )


def _comparable(ours: Axis, theirs: Axis) -> Iterator[tuple[Any, Any, Any]]:
    """Lists of labels that speak of the same thing, each pair with its name, or None for the whole indexes."""
    our_levels, their_levels = ours.levels, theirs.levels
    if ours.index is not None and theirs.index is not None:
        if is_fully_named(ours.index) and set(ours.index.names) == set(getattr(theirs.index, "names", ())):
            yield None, ours.index, theirs.index.reorder_levels(ours.index.names)
        else:
            yield None, ours.index, theirs.index
        # One label for each sample settles it. Other coordinates, such as a model's predictions, may then differ.
        if getattr(ours.index, "is_unique", False) and _equal(ours.index, theirs.index) and ours.index.nlevels == 1:
            return
    for name, labels in our_levels.items():
        if name in their_levels:
            yield name, labels, their_levels[name]


def _check_labels(first: Along, second: Along) -> None:
    for name, ours, theirs in _comparable(first.axis, second.axis):
        if _equal(ours, theirs) or not (found := first_misplaced(as_texts(ours), as_texts(theirs))):
            continue
        label, here, there = found
        remedy = _remedy(first, second, ours, theirs) if name is None else f"sort each by {name!r}"
        raise ValueError(
            f"the {'label' if name is None else name} {label!r} is in {first.place(here)} but in "
            f"{second.place(there)}, so the two have a different order. Keep only the labels that every argument has, "
            f"and {remedy}; or {DROP_LABELS}"
        )


def _remedy(first: Along, second: Along, ours: Any, theirs: Any) -> str:
    """Looking labels up multiplies the rows of those that repeat, and finds none that are stored as another type."""
    if not all(getattr(labels, "is_unique", False) for labels in (ours, theirs)):
        return "sort each by them, after making any that repeat unique"
    if ours.intersection(theirs).empty:
        return f"sort each by them, after giving them one type in place of {ours.dtype} and {theirs.dtype}"
    selections = dict.fromkeys(f".loc[{':, ' * along.number}shared]" for along in (first, second))
    return f"select them in one order, as with {' and '.join(selections)}, where shared is the labels' intersection"
