"""Neighbourhood overlap under shuffles and resamples, from lists of neighbours that are found once."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer
from layersim._memory import within_budget
from layersim._native import core
from layersim._resampling.groups import Indices
from layersim._resampling.jackknife import Blocks, Kept
from layersim._routes import neighbors
from layersim._types import Floats

Lists = NDArray[np.int32]

# Picking among more candidates than this is no quicker than searching again.
_MOST_CANDIDATES = 2048


def shuffled(x: Layer, y: Layer, orders: Iterable[Indices], k: int, metric: str) -> Iterator[float]:
    fixed, lists = neighbors.find(x, k, metric).indices, _lists_in_order(y, k, metric)
    return (int(core.shared_neighbors(fixed, lists(order)).sum()) / fixed.size for order in orders)


def _lists_in_order(layer: Layer, k: int, metric: str) -> Callable[[Indices], Lists]:
    """A function that gives the neighbours of `layer.take(order)`.

    Renumbering the lists is not enough where samples tie at the k-th place. Both layers give ties to low indices, and
    shuffles that lost that agreement would make unrelated layers look alike.
    """

    def searched(order: Indices) -> Lists:
        return neighbors.find(layer.take(order), k, metric).indices

    def renumbered(order: Indices) -> Lists:
        place = np.empty(n, np.int32)
        place[order] = np.arange(n)
        lists = place[found.indices]
        if len(tied):
            lists[tied] = np.partition(place[candidates] + n * standing, k - 1)[:, :k] % n
        return lists[order]

    n, found = layer.n, neighbors.find(layer, k, metric)
    tied = np.empty(0, np.intp)
    if not found.ties:
        return renumbered

    # A sample has a tie exactly if its neighbours change when high indices win instead.
    forwards, backwards = np.arange(n), np.arange(n)[::-1]
    mirrored = searched(backwards)
    tied = np.flatnonzero(core.shared_neighbors(found.indices, n - 1 - mirrored[::-1]) < k)
    count = k
    while (count := min(4 * count, n - 1)) <= _MOST_CANDIDATES and within_budget(64 * n * count):
        candidates = neighbors.find(layer, count, metric).indices[tied]
        standing = np.array(
            [_standing(layer, *each, k, metric) for each in zip(tied.tolist(), candidates, strict=True)]
        )
        if count == n - 1 or (standing == 2).any(axis=1).all():
            # Distances on the very edge of a tie might be judged otherwise by the core.
            checks = (forwards, found.indices), (backwards, mirrored)
            agrees = all(np.array_equal(np.sort(renumbered(order)), lists) for order, lists in checks)
            return renumbered if agrees else searched
    return searched


def _standing(layer: Layer, row: int, candidates: Lists, k: int, metric: str) -> NDArray[np.int64]:
    """0, 1 or 2 for each candidate that is nearer than the row's k-th neighbour, tied with it, or further."""
    points = layer.take(np.append(candidates, np.intp(row))).values()
    points = np.ldexp(points, -np.frexp(np.abs(points).max(axis=1 if metric == "cosine" else None, keepdims=True))[1])
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    gaps = points[:-1] - points[-1]
    squares = np.einsum("cp,cp->c", gaps, gaps)
    kth = np.partition(squares, k - 1)[k - 1]
    slack = kth * 2.0**-40 + (1e-28 if metric == "cosine" else 0)
    standing: NDArray[np.int64] = (squares >= kth - slack).astype(np.int64) + (squares > kth + slack)
    return standing


def resampled(x: Layer, y: Layer, blocks: Blocks, k: int, metric: str) -> Callable[[Kept], Floats]:
    """Scores in which each lost neighbour is replaced by an average one from about the k-th place.

    Replacing it by the very next one would add noise that the score on a fresh sample does not have.
    """
    n, count = x.n, blocks.count + 1
    lists = [neighbors.find(layer, k, metric).indices for layer in (x, y)]

    def links(targets: Lists, present: NDArray[np.bool_] | None = None) -> Floats:
        """How many lead from each block to each block."""
        cells = blocks.of_row[:, None] * count + blocks.of_row[targets]
        return np.bincount(cells.ravel() if present is None else cells[present], minlength=count**2) / 1.0

    def chance_of_sharing(layer: Layer, others: Lists) -> float:
        inner, outer = k - max(k // 3, 1), min(k + max(k // 3, 1), n - 1)
        inside, outside = (
            core.shared_neighbors(neighbors.find(layer, reach, metric).indices, others).sum() if reach else 0
            for reach in (inner, outer)
        )
        return float(outside - inside) / (n * (outer - inner))

    both = np.sort(np.hstack(lists))
    chances = chance_of_sharing(x, lists[1]), chance_of_sharing(y, lists[0])
    shared = links(both[:, 1:], both[:, 1:] == both[:, :-1])
    surplus = (shared - chances[0] * links(lists[0]) - chances[1] * links(lists[1])).reshape(count, count)

    def scores(kept: Kept) -> Floats:
        found: Floats = (np.einsum("ra,ab->rb", kept, surplus) * kept).sum(axis=1) / (k * (kept @ blocks.sizes))
        return found + sum(chances)

    return scores
