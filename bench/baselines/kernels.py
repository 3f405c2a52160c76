"""Measures from n × n matrices."""

from collections.abc import Callable

import numpy as np

from bench.baselines.arrays import centred, floating, inner, unit_rows, working_dtype


def is_cheaper(a, b, measure: str) -> bool:
    """Whether a linear grid costs less over pairs of samples, given that n × n arrays run at half speed."""
    p, q = ([x.shape[1] for x in side] for side in (a, b))
    over_features = 2 * sum(p) * sum(q) + (sum(width**2 for width in p + q) if measure == "cka" else 0)
    slowdown = 1 if len(a) == len(b) == 1 else 2
    return slowdown * len(a[0]) * (sum(p) + sum(q) + 2 * len(a) * len(b)) < over_features


def centre(k: np.ndarray, debiased: bool = False) -> np.ndarray:
    """Double-centre, or U-centre, in place."""
    n = len(k)
    if debiased:
        np.fill_diagonal(k, 0)
    means = k.sum(1) / (n - 2 if debiased else n)
    means -= means.sum() / (2 * (n - 1 if debiased else n))
    k -= means
    k -= means[:, None]
    if debiased:
        np.fill_diagonal(k, 0)
    return k


def linear_gram(x: np.ndarray, dtype=None, out: np.ndarray | None = None) -> np.ndarray:
    x = centred(x, dtype)
    return np.matmul(x, x.T, out=out)


def _minus_half_squared_distances(x: np.ndarray, dtype=None, out: np.ndarray | None = None) -> np.ndarray:
    k = linear_gram(x, dtype, out)
    half = np.diag(k) / 2
    k -= half
    k -= half[:, None]
    return k


def rbf_gram(x: np.ndarray, bandwidth: float = 0.5, dtype=None, out: np.ndarray | None = None) -> np.ndarray:
    k = _minus_half_squared_distances(x, dtype, out)
    middle = k.size // 2
    split = np.partition(k.ravel(), middle)
    # In float32 the middle two of so many values are the same within rounding, and not worth another pass.
    averaged = k.size % 2 == 0 and k.dtype == np.float64
    median = (split[middle] + split[:middle].max()) / 2 if averaged else split[middle]
    k *= -0.5 / (bandwidth**2 * median)
    return np.exp(k, out=k)


def _alignments(a, b, fill: Callable, measure: str = "cka", debiased: bool = False) -> np.ndarray:
    """Score every pair of the centred kernels that `fill(layer, out)` writes."""
    first = a[0][0] if isinstance(a[0], tuple) else a[0]
    n = len(first)
    left, right = (np.empty((len(side), n, n), working_dtype(first)) for side in (a, b))
    for layer, k in zip([*a, *b], [*left, *right], strict=True):
        fill(layer, k)
    if len(a) * len(b) <= 4 or n < 512:
        products = np.array([[inner(k, other) for other in right] for k in left])
    else:
        products = (left.reshape(len(a), -1) @ right.reshape(len(b), -1).T).astype(np.float64)
    if measure == "hsic":
        return products / (n * (n - 3) if debiased else (n - 1) ** 2)
    return products / np.sqrt(np.outer([inner(k, k) for k in left], [inner(k, k) for k in right]))


def linear(a, b, measure: str, debiased: bool = False) -> np.ndarray:
    def fill(x: np.ndarray, out: np.ndarray) -> None:
        linear_gram(x, out=out)
        if debiased:
            centre(out, debiased)

    return _alignments(a, b, fill, measure, debiased)


def rbf(a, b, measure: str, debiased: bool = False, bandwidth: float = 0.5) -> np.ndarray:
    return _alignments(a, b, lambda x, out: centre(rbf_gram(x, bandwidth, out=out), debiased), measure, debiased)


def gradient_cka(a, b, grad_x, grad_y) -> np.ndarray:
    def fill(layer: tuple[np.ndarray, np.ndarray], out: np.ndarray) -> None:
        x, gradient = map(floating, layer)
        np.matmul(x, x.T, out=out)
        out *= gradient @ gradient.T
        centre(out)

    return _alignments(list(zip(a, grad_x, strict=True)), list(zip(b, grad_y, strict=True)), fill)


def distance_correlation(a, b) -> np.ndarray:
    def fill(x: np.ndarray, out: np.ndarray) -> None:
        np.abs(_minus_half_squared_distances(x, out=out), out=out)
        centre(np.sqrt(out, out=out))

    return np.sqrt(_alignments(a, b, fill))


def _average_ranks(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    ordered, ranks = values[order], np.empty(len(values))
    distinct = np.diff(ordered) > 1e-12 * ordered[1:]
    if distinct.all():
        ranks[order] = np.arange(len(values))
    else:
        edges = np.flatnonzero(np.concatenate([[True], distinct, [True]]))
        ranks[order] = np.repeat((edges[:-1] + edges[1:] - 1) / 2, np.diff(edges))
    return ranks


def _tau_a(u: np.ndarray, v: np.ndarray) -> float:
    """Of ranks. NumPy has no count of inversions, and SciPy's gives τ-b."""
    from scipy.stats import kendalltau

    def untied_share(ranks: np.ndarray) -> float:
        counts = np.bincount(ranks.astype(np.intp))
        return 1 - counts @ (counts - 1) / (len(ranks) * (len(ranks) - 1))

    return kendalltau(u, v).statistic * np.sqrt(untied_share(u) * untied_share(v))


def rsa(a, b, method: str = "spearman", metric: str = "correlation") -> np.ndarray:
    triangle = np.tri(len(a[0]), k=-1, dtype=bool)

    def standardised(x: np.ndarray) -> np.ndarray:
        x = floating(x)
        x = unit_rows(x - x.mean(1, keepdims=True) if metric == "correlation" else x)
        values = 1 - (x @ x.T)[triangle]
        values = values if method == "pearson" else _average_ranks(values)
        if method == "kendall":
            return values
        values -= values.mean()
        values /= np.linalg.norm(values)
        return values

    a, b = [standardised(x) for x in a], [standardised(y) for y in b]
    return np.array([[_tau_a(u, v) if method == "kendall" else u @ v for v in b] for u in a], np.float64)
