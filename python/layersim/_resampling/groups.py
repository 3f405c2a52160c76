"""Which rows move together, and the random orders that respect that."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layersim._errors import warn
from layersim._inputs.classes import class_numbers

Indices = NDArray[np.intp]

# With fewer distinct shuffles than this, no p-value can reach 0.05.
_ENOUGH_ARRANGEMENTS = 20


def number_labels(labels: ArrayLike | None, name: str, n: int) -> Indices:
    """Number a label for each row from 0, in order of first appearance. Without labels, each row has its own."""
    return np.arange(n) if labels is None else class_numbers(labels, name, n)


def _remedy(sizes: Indices, strata: Indices) -> str:
    """What would let more groups move, given the size and the stratum of each."""
    if len(sizes) == 1:
        return "split the rows into several groups"
    if len(np.unique(sizes)) == 1:
        return "use fewer strata"
    is_alone = np.bincount(strata)[strata] == 1
    return f"{'use fewer strata, and ' if is_alone.any() else ''}cut the groups to a common length"


class Shuffler:
    """Draws row orders that swap whole groups of the same size and stratum, keeping the order inside each group."""

    def __init__(self, n: int, groups: ArrayLike | None, strata: ArrayLike | None) -> None:
        self._group = number_labels(groups, "groups", n)
        sizes = np.bincount(self._group)
        self._members = np.argsort(self._group, kind="stable")
        self._starts = np.cumsum(sizes) - sizes
        self._offset = np.argsort(self._members) - self._starts[self._group]

        row_stratum = np.zeros(n, np.intp) if strata is None else number_labels(strata, "strata", n)
        stratum = row_stratum[self._members[self._starts]]
        if (astray := row_stratum != stratum[self._group]).any():
            raise ValueError(
                f"each group must lie inside one stratum, but row {astray.argmax()} is in another than the first row "
                "of its group; to shuffle rows within groups, pass them as strata alone"
            )
        _, self._kind, counts = np.unique(stratum * (n + 1) + sizes, return_inverse=True, return_counts=True)
        self._by_kind = np.argsort(self._kind, kind="stable")
        self._check_freedom(counts, int(sizes[counts[self._kind] == 1].sum()), _remedy(sizes, stratum))

    def _check_freedom(self, counts: Indices, fixed_rows: int, remedy: str) -> None:
        n = len(self._group)
        rule = "only groups of the same size and stratum can swap places"
        if fixed_rows == n:
            raise ValueError(f"nothing can be shuffled: {rule}, and no two are; {remedy}")
        arrangements = math.prod(math.factorial(min(count, 4)) for count in counts[counts > 1][:5])
        if arrangements < _ENOUGH_ARRANGEMENTS:
            warn(
                f"there are only {arrangements} different shuffles, so the p-value stays near 1/{arrangements} or above"
            )
        elif fixed_rows > n / 2:
            warn(f"{fixed_rows} of {n} rows never move, since {rule}; {remedy} for more power")

    def orders(self, count: int, rng: np.random.Generator) -> Iterator[Indices]:
        """Yield the rows' own order, then `count` shuffles of it."""
        n, groups = len(self._group), len(self._kind)
        yield np.arange(n)
        is_free = groups == n and not self._kind.any()
        for _ in range(count):
            shuffled = rng.permutation(groups)
            if is_free:
                yield shuffled
                continue
            partner = np.empty(groups, np.intp)
            partner[self._by_kind] = shuffled[np.argsort(self._kind[shuffled], kind="stable")]
            yield self._members[self._starts[partner][self._group] + self._offset]
