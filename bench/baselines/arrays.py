"""Conversions that every baseline starts with."""

import numpy as np


def working_dtype(x: np.ndarray) -> np.dtype:
    return np.dtype(np.float32) if x.itemsize <= 2 or x.dtype == np.float32 else np.dtype(np.float64)


def floating(x: np.ndarray) -> np.ndarray:
    return np.asarray(x, working_dtype(x))


def centred(x: np.ndarray, dtype=None) -> np.ndarray:
    dtype = dtype or working_dtype(x)
    if x.itemsize <= 2:  # narrow types are slow to read, so read them once
        x = x.astype(dtype)
        x -= x.mean(0, dtype=np.float64).astype(dtype)
        return x
    return np.subtract(x, x.mean(0, dtype=np.float64).astype(dtype), dtype=dtype)


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x))[:, None]


def inner(a: np.ndarray, b: np.ndarray) -> float:
    """The Frobenius inner product. Long float32 sums drift, so the rows' totals are added in float64."""
    return float(np.vdot(a, b) if a.size < 2**20 else np.vecdot(a, b).sum(dtype=np.float64))


def debias(product: float, x_squares: np.ndarray, y_squares: np.ndarray) -> float:
    """Turn ‖XᵀY‖² into the product of U-centred linear kernels, given the centred rows' squared norms."""
    n = len(x_squares)
    return product - n / (n - 2) * (x_squares @ y_squares) + x_squares.sum() * y_squares.sum() / ((n - 1) * (n - 2))
