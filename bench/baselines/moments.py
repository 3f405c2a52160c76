"""Measures from products over the samples, on arrays and on streams of batches."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.linalg import norm

from bench.baselines.arrays import centred, debias, floating, inner, working_dtype

PANEL_ROWS = 4096
NEEDS_FLOAT64 = {"cca", "svcca", "pwcca", "regression_r2"}


class Layer:
    """What the measures need of one centred layer, each part computed when first asked for."""

    def __init__(self, n: int, data: np.ndarray | None, variance: float = 0.99, components: int | None = None):
        self.n, self.data, self.variance, self.components = n, data, variance, components

    @cached_property
    def scatter(self) -> np.ndarray:
        return self.data.T @ self.data

    @cached_property
    def trace(self) -> float:
        return np.trace(self.scatter) if self.data is None else inner(self.data, self.data)

    @cached_property
    def scatter_squared(self) -> float:
        return inner(self.scatter, self.scatter)

    @cached_property
    def row_squares(self) -> np.ndarray:
        return np.vecdot(self.data, self.data).astype(np.float64)

    @cached_property
    def whitener(self) -> np.ndarray:
        scale = np.sqrt(np.diag(self.scatter))
        scale[scale == 0] = 1
        values, vectors = np.linalg.eigh(self.scatter / scale / scale[:, None])
        keep = values > 1e-12 * values[-1]
        return vectors[:, keep] / np.sqrt(values[keep]) / scale[:, None]

    @cached_property
    def leading_whitener(self) -> np.ndarray:
        is_diagonal = self.data is not None and self.data.shape[1] >= self.n  # see _principal_scores
        if is_diagonal:
            values, vectors = np.vecdot(self.data.T, self.data.T), np.eye(self.n)
        else:
            values, vectors = np.linalg.eigh(self.scatter)
        kept = self.components or np.count_nonzero(np.cumsum(values) > (1 - self.variance) * values.sum())
        return vectors[:, -kept:] / np.sqrt(values[-kept:])


def _principal_scores(x: np.ndarray) -> np.ndarray:
    """A rotation of a wide layer into n orthogonal columns, in increasing length."""
    x = centred(x, np.float64)
    values, vectors = np.linalg.eigh(x @ x.T)
    return vectors * np.sqrt(np.where(values > 1e-13 * values[-1], values, 0))


def _hsic(x: Layer, y: Layer, cross: np.ndarray, debiased: bool = False) -> float:
    if debiased:
        return debias(inner(cross, cross), x.row_squares, y.row_squares) / (x.n * (x.n - 3))
    return inner(cross, cross) / (x.n - 1) ** 2


def _cka(x: Layer, y: Layer, cross: np.ndarray, debiased: bool = False) -> float:
    xy, xx, yy = inner(cross, cross), x.scatter_squared, y.scatter_squared
    if debiased:
        u, v = x.row_squares, y.row_squares
        xy, xx, yy = debias(xy, u, v), debias(xx, u, u), debias(yy, v, v)
    return xy / (xx * yy) ** 0.5


def _pwcca(x: Layer, y: Layer, cross: np.ndarray) -> float:
    directions, correlations, _ = np.linalg.svd(x.whitener.T @ cross @ y.whitener, full_matrices=False)
    weights = np.abs(x.scatter @ (x.whitener @ directions)).sum(0)
    return weights @ correlations / weights.sum()


SCORES = {
    "cka": _cka,
    "hsic": _hsic,
    "cca": lambda x, y, cross: np.linalg.svdvals(x.whitener.T @ cross @ y.whitener).mean(),
    "svcca": lambda x, y, cross: np.linalg.svdvals(x.leading_whitener.T @ cross @ y.leading_whitener).mean(),
    "pwcca": _pwcca,
    "regression_r2": lambda x, y, cross: norm(cross @ y.whitener) ** 2 / x.trace,
    "procrustes": lambda x, y, cross: np.linalg.svdvals(cross).sum(dtype=np.float64) / (x.trace * y.trace) ** 0.5,
}


def compare(a, b, measure: str, variance: float = 0.99, components: int | None = None, **options) -> np.ndarray:
    def prepare(x: np.ndarray) -> Layer:
        if measure in ("svcca", "procrustes") and x.shape[1] >= len(x):
            data = _principal_scores(x)
        else:
            data = centred(x, np.float64 if measure in NEEDS_FLOAT64 else None)
        return Layer(len(x), data, variance, components)

    a, b = [prepare(x) for x in a], [prepare(y) for y in b]
    return np.array([[SCORES[measure](x, y, x.data.T @ y.data, **options) for y in b] for x in a])


def cka_of_pair(x: np.ndarray, y: np.ndarray) -> float:
    """Linear CKA with no bookkeeping, which would show on tiny inputs."""
    x, y = centred(x), centred(y)
    if len(x) < x.shape[1] + y.shape[1]:
        first, second = x @ x.T, y @ y.T
        shared = inner(first, second)
    else:
        first, second, cross = x.T @ x, y.T @ y, x.T @ y
        shared = inner(cross, cross)
    return shared / (inner(first, first) * inner(second, second)) ** 0.5


def cosine(a, b) -> np.ndarray:
    def rows(x: np.ndarray) -> np.ndarray:
        return floating(x).reshape(-1) if x.shape[1] < 64 else floating(x)

    def dot(x: np.ndarray, y: np.ndarray) -> float:
        return float(x @ y) if x.ndim == 1 else inner(x, y)

    if all(x.flags.f_contiguous for x in (*a, *b)):
        a, b = [x.T for x in a], [y.T for y in b]
    a, b = [rows(x) for x in a], [rows(y) for y in b]
    lengths = np.sqrt(np.outer([dot(x, x) for x in a], [dot(y, y) for y in b]))
    return np.array([[dot(x, y) for y in b] for x in a]) / lengths


def covariance(x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    x = centred(x, np.float64)
    product = x.T @ (x if y is None else centred(y, np.float64))
    product /= len(x) - 1
    return product


def _panels(batches: Iterable[Sequence[np.ndarray]], dtype) -> Iterator[list[np.ndarray]]:
    """Gathers small batches, on which BLAS is slow."""

    def stacked() -> list[np.ndarray]:
        return [np.concatenate(side, dtype=dtype or working_dtype(side[0])) for side in zip(*held, strict=True)]

    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch[0])
        if rows >= PANEL_ROWS:
            yield stacked()
            held, rows = [], 0
    if held:
        yield stacked()


def stream(batches: Iterable[Sequence[np.ndarray]], measure: str = "cka", dtype=None, components=None) -> float:
    """A measure of `SCORES` over (x, y) batches, each read once."""
    n, blocks = 0, [(0, 0), (0, 1), (1, 1)]
    for panel in _panels(batches, np.float64 if measure in NEEDS_FLOAT64 else dtype):
        if n == 0:
            shifts = [side.mean(0) for side in panel]
            sums = [np.zeros(len(shift)) for shift in shifts]
            products = [np.zeros((len(sums[i]), len(sums[j]))) for i, j in blocks]
        n += len(panel[0])
        for side, shift, total in zip(panel, shifts, sums, strict=True):
            side -= shift
            total += side.sum(0)
        for (i, j), product in zip(blocks, products, strict=True):
            product += panel[i].T @ panel[j]
    for (i, j), product in zip(blocks, products, strict=True):
        product -= np.outer(sums[i] / n, sums[j])
    x, y = (Layer(n, None, components=components) for _ in range(2))
    x.scatter, cross, y.scatter = products
    return float(SCORES[measure](x, y, cross))
