"""Measures from nearest neighbours. With `exact`, they break ties by index and estimate nothing."""

import numpy as np

from bench.baselines.arrays import centred, floating, unit_rows

BLOCK_ROWS = 1024
ASKED_ROWS = 128  # at a time, since rows are asked for where the layer is very long
TIMES = np.logspace(-1, 1, 256)
PROBES = 100
# Chebyshev terms of exp(tA) beyond these are under 1e-9 of the first wherever IMD's weight on t is not negligible.
DEGREE = 16


def neighbors(
    x: np.ndarray, k: int, metric: str = "euclidean", exact: bool = False, asked: np.ndarray | None = None
) -> np.ndarray:
    """Of every row, or of those that are `asked` for."""
    if metric == "cosine":
        x = unit_rows(floating(x))
    # Subtracting one of the rows keeps the products of small integers exact, and so their ties.
    x = x - x[0] if exact else centred(x)
    half, found = np.vecdot(x, x) / 2, []
    queries, own, step = (x, np.arange(len(x)), BLOCK_ROWS) if asked is None else (x[asked], asked, ASKED_ROWS)
    for start in range(0, len(queries), step):
        scores = queries[start : start + step] @ x.T
        np.subtract(half, scores, out=scores)
        scores[np.arange(len(scores)), own[start : start + step]] = np.inf
        found.append(_smallest_by_index(scores, k) if exact else np.argpartition(scores, k)[:, :k].copy())
    return np.vstack(found)


def _smallest_by_index(scores: np.ndarray, k: int) -> np.ndarray:
    kth = np.partition(scores, k - 1)[:, k - 1 : k]
    slack = 1e-13 * np.abs(kth)  # equal rows get unequal products at different places in a BLAS tile
    rows, columns = np.nonzero(scores <= kth + slack)
    order = np.lexsort((columns, scores[rows, columns] >= (kth - slack)[rows, 0], rows))
    return columns[order][np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(k)]


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    both = np.sort(np.hstack([first, second]))
    return np.count_nonzero(both[:, 1:] == both[:, :-1]) / first.size


def neighborhood_overlap(a, b, k: int = 30, metric: str = "euclidean", exact: bool = False) -> np.ndarray:
    a, b = ([neighbors(x, k, metric, exact) for x in side] for side in (a, b))
    return np.array([[overlap(first, second) for second in b] for first in a])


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
