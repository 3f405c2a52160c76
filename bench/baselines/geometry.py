"""Angles between rows, distances between shapes, and a layer's dimensions."""

import numpy as np

from bench.baselines import moments
from bench.baselines.arrays import centred, floating, inner, unit_rows


def row_cosine(a, b) -> np.ndarray:
    def with_lengths(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = floating(x)
        return x, np.sqrt(np.einsum("ij,ij->i", x, x) if x.shape[1] < 64 else np.vecdot(x, x))

    def dots(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", x, y) if x.shape[1] < 64 else np.vecdot(x, y)

    a, b = [with_lengths(x) for x in a], [with_lengths(y) for y in b]
    return np.array([[(dots(x, y) / u / v).mean(dtype=np.float64) for y, v in b] for x, u in a])


def angular_distance(a, b) -> np.ndarray:
    """From chords, since the arccosine of a float32 cosine is off by 1e-4 near 0."""

    def mean_angle(u: np.ndarray, v: np.ndarray) -> float:
        gaps = u - v
        halves = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) / 2
        return 2 / np.pi * np.arcsin(np.minimum(halves, 1)).mean(dtype=np.float64)

    a, b = [unit_rows(floating(x)) for x in a], [unit_rows(floating(y)) for y in b]
    return np.array([[mean_angle(u, v) for v in b] for u in a])


def shape_distance(a, b) -> np.ndarray:
    return np.arccos(np.minimum(moments.compare(a, b, "procrustes"), 1))


def _whitened(x: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray, float]:
    """A layer in float64, its whitener, and the squared norm of its whitened covariance."""
    layer = moments.Layer(len(x), x)
    if not ridge:
        return x, layer.whitener, layer.whitener.shape[1]
    values, vectors = np.linalg.eigh(layer.scatter)
    raised = values + ridge * values.sum()
    return x, vectors / np.sqrt(raised), np.sum((values / raised) ** 2)


def _shared(first: tuple, second: tuple) -> float:
    cosines = first[1].T @ (first[0].T @ second[0]) @ second[1]
    return inner(cosines, cosines)


def gulp(a, b, ridge: float = 0.0) -> np.ndarray:
    a, b = ([_whitened(centred(x, np.float64), ridge) for x in side] for side in (a, b))
    return np.sqrt([[max(0, x[2] + y[2] - 2 * _shared(x, y)) for y in b] for x in a])


def eigenspace_overlap(a, b) -> np.ndarray:
    a, b = ([_whitened(np.asarray(x, np.float64), 0) for x in side] for side in (a, b))
    return np.array([[_shared(x, y) / max(x[0].shape[1], y[0].shape[1]) for y in b] for x in a])


def _smaller_square(x: np.ndarray) -> np.ndarray:
    return x.T @ x if len(x) >= x.shape[1] else x @ x.T


def participation_ratio(x: np.ndarray) -> float:
    square = _smaller_square(centred(x))
    return np.trace(square, dtype=np.float64) ** 2 / inner(square, square)


def effective_rank(x: np.ndarray) -> float:
    squares = np.linalg.eigvalsh(_smaller_square(centred(x, np.float64)))
    shares = np.sqrt(squares[squares > 1e-15 * squares[-1]])
    shares /= shares.sum()
    return np.exp(-shares @ np.log(shares))
