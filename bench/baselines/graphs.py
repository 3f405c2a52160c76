"""Measures from nearest neighbours. With `exact`, they break ties by index and estimate nothing."""

import numpy as np

from bench.baselines.arrays import centred, floating, unit_rows

BLOCK_ROWS = 1024
ASKED_ROWS = 128  # at a time, since rows are asked for where the layer is very long
TIE = 1e-13  # equal rows get unequal products at different places in a BLAS tile
TIMES = np.logspace(-1, 1, 256)
PROBES = 100
# Chebyshev terms of exp(tA) beyond these are under 1e-9 of the first wherever IMD's weight on t is not negligible.
DEGREE = 16


def _score_blocks(x: np.ndarray, metric: str, exact: bool, asked: np.ndarray | None = None):
    """Some rows at a time, and for each a figure of every other row that grows with their distance."""
    if metric == "cosine":
        x = unit_rows(floating(x))
    # Subtracting one of the rows keeps the products of small integers exact, and so their ties.
    x = x - x[0] if exact else centred(x)
    half = np.vecdot(x, x) / 2
    queries, own, step = (x, np.arange(len(x)), BLOCK_ROWS) if asked is None else (x[asked], asked, ASKED_ROWS)
    for start in range(0, len(queries), step):
        scores = queries[start : start + step] @ x.T
        np.subtract(half, scores, out=scores)
        scores[np.arange(len(scores)), own[start : start + step]] = np.inf
        yield own[start : start + step], scores


def neighbors(
    x: np.ndarray,
    k: int,
    metric: str = "euclidean",
    exact: bool = False,
    asked: np.ndarray | None = None,
    ordered: bool = False,
) -> np.ndarray:
    """Of every row, or of those that are `asked` for."""

    def smallest(scores: np.ndarray) -> np.ndarray:
        if exact:
            found = _smallest_by_index(scores, k)
        else:
            found = scores.argmin(1)[:, None] if k == 1 else np.argpartition(scores, k)[:, :k].copy()
        return _in_order(found, np.take_along_axis(scores, found, 1), exact) if ordered else found

    return np.vstack([smallest(scores) for _, scores in _score_blocks(x, metric, exact, asked)])


def _in_order(lists: np.ndarray, scores: np.ndarray, exact: bool) -> np.ndarray:
    order = np.argsort(scores)
    lists = np.take_along_axis(lists, order, 1)
    if not exact:
        return lists
    scores = np.take_along_axis(scores, order, 1)
    ties = np.cumsum(np.diff(scores, prepend=-np.inf) > TIE * np.abs(scores), axis=1)
    return np.take_along_axis(lists, np.lexsort((lists, ties)), 1)


def _smallest_by_index(scores: np.ndarray, k: int) -> np.ndarray:
    kth = np.partition(scores, k - 1)[:, k - 1 : k]
    slack = TIE * np.abs(kth)
    rows, columns = np.nonzero(scores <= kth + slack)
    order = np.lexsort((columns, scores[rows, columns] >= (kth - slack)[rows, 0], rows))
    return columns[order][np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(k)]


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    both = np.sort(np.hstack([first, second]))
    return np.count_nonzero(both[:, 1:] == both[:, :-1]) / first.size


def neighborhood_overlap(a, b, k: int = 30, metric: str = "euclidean", exact: bool = False) -> np.ndarray:
    a, b = ([neighbors(x, k, metric, exact) for x in side] for side in (a, b))
    return np.array([[overlap(first, second) for second in b] for first in a])


def neighborhood_jaccard(a, b, k: int = 10, metric: str = "cosine", exact: bool = False) -> np.ndarray:
    def jaccard(first: np.ndarray, second: np.ndarray) -> float:
        both = np.sort(np.hstack([first, second]))
        shared = np.count_nonzero(both[:, 1:] == both[:, :-1], axis=1)
        return np.mean(shared / (2 * k - shared))

    a, b = ([neighbors(x, k, metric, exact) for x in side] for side in (a, b))
    return np.array([[jaccard(first, second) for second in b] for first in a])


def rank_similarity(a, b, k: int = 10, metric: str = "cosine", exact: bool = False) -> np.ndarray:
    places = np.arange(1, k + 1)
    weights, best = 2 / (1 + np.abs(places - places[:, None])) / (places + places[:, None]), np.cumsum(1 / places)

    def agreement(first: np.ndarray, second: np.ndarray) -> float:
        rows, r, s = np.nonzero(first[:, :, None] == second[:, None, :])
        return (weights[r, s] / best[np.bincount(rows)[rows] - 1]).sum() / len(first)

    a, b = ([neighbors(x, k, metric, exact, ordered=True) for x in side] for side in (a, b))
    return np.array([[agreement(first, second) for second in b] for first in a])


def cknna(a, b, k: int = 10, exact: bool = False) -> np.ndarray:
    """Finds each layer's neighbours once, and works on their lists."""
    n = len(a[0])

    def links(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = unit_rows(floating(x))
        cosines = x @ x.T
        np.fill_diagonal(cosines, -np.inf)
        near = np.sort(neighbors(x, k, exact=True) if exact else np.argpartition(cosines, -k)[:, -k:])
        return (near + n * np.arange(n)[:, None]).ravel(), np.take_along_axis(cosines, near, 1).ravel().astype(float)

    def hsic(x: tuple[np.ndarray, np.ndarray], y: tuple[np.ndarray, np.ndarray]) -> float:
        shared, in_x, in_y = np.intersect1d(x[0], y[0], assume_unique=True, return_indices=True)
        p, q, (i, j) = x[1][in_x], y[1][in_y], np.divmod(shared, n)
        _, forth, back = np.intersect1d(shared, j * n + i, assume_unique=True, return_indices=True)
        margins = np.bincount(j, p, n) @ np.bincount(i, q, n)
        return p[forth] @ q[back] + p.sum() * q.sum() / (n - 1) / (n - 2) - 2 * margins / (n - 2)

    a, b = [links(x) for x in a], [links(y) for y in b]
    own = np.outer([hsic(x, x) for x in a], [hsic(y, y) for y in b])
    return np.array([[hsic(x, y) for y in b] for x in a]) / np.sqrt(own)


def information_imbalance(a, b, k: int = 1, exact: bool = False) -> np.ndarray:
    n, targets = len(a[0]), np.hstack([neighbors(x, k, exact=exact) for x in a])

    def mean_ranks(y: np.ndarray) -> np.ndarray:
        nearer = np.zeros(targets.shape[1])
        for rows, scores in _score_blocks(y, "euclidean", exact):
            for column, target in enumerate(targets[rows].T[:, :, None]):
                own = np.take_along_axis(scores, target, 1)
                if exact:
                    own = own + np.where(np.arange(n) < target, np.abs(own) * TIE + 1e-300, -np.abs(own) * TIE)
                nearer[column] += np.count_nonzero(scores < own)
        return 1 + nearer.reshape(len(a), k).mean(1) / n

    return 2 * np.transpose([mean_ranks(y) for y in b]) / n


def _chebyshev_traces(walk, probes: np.ndarray) -> np.ndarray:
    """The sums over the probes z of zᵀ Tⱼ(walk) z, two degrees from each product."""
    previous, current = probes, walk @ probes
    traces = [np.vdot(previous, previous), np.vdot(previous, current)]
    while len(traces) < DEGREE:
        following = walk @ current
        following *= 2
        following -= previous
        traces += [2 * np.vdot(current, current) - traces[0], 2 * np.vdot(current, following) - traces[1]]
        previous, current = current, following
    return np.array(traces, np.float64)


def _heat_trace(x: np.ndarray, k: int, exact: bool) -> np.ndarray:
    from scipy import sparse, special

    n = len(x)
    edges = sparse.csr_array((np.ones(n * k), neighbors(x, k, exact=exact).ravel(), np.arange(n + 1) * k), (n, n))
    walk = edges + edges.T
    scale = 1 / np.sqrt(np.diff(walk.indptr))
    walk.data = np.repeat(scale, np.diff(walk.indptr)) * scale[walk.indices]
    if exact or n <= 4 * PROBES:
        traces = sum(_chebyshev_traces(walk, np.eye(n, min(256, n - i), -i)) for i in range(0, n, 256))
    else:
        signs = np.random.default_rng(0).integers(2, size=(n, PROBES)).astype(np.float32) * 2 - 1
        traces = _chebyshev_traces(walk.astype(np.float32), signs) / PROBES
        # The first three degrees hold most of the probes' noise, and their exact traces are free.
        traces[:3] = n, 0, 2 * (walk.data @ walk.data) - n
    traces[1:] *= 2
    return special.ive(np.arange(DEGREE), TIMES[:, None]) @ traces / n


def imd(a, b, k: int = 5, exact: bool = False) -> np.ndarray:
    a, b = (np.array([_heat_trace(x, k, exact) for x in side]) for side in (a, b))
    return 1e6 * (np.exp(-2 * (TIMES + 1 / TIMES)) * np.abs(a[:, None] - b)).max(-1)
