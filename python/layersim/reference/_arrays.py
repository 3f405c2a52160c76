"""Checked float64 copies of the inputs, and ways to scale and centre them that lose no accuracy."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._errors import unknown

Array = NDArray[np.float64]
Spacing = Callable[[Array], Array] | None


def spacing(layer: Any) -> Spacing:
    """For floats of 16 bits or fewer, the function that gives the distance from each value to the next larger one."""
    dtype = getattr(layer, "dtype", None)
    if "float" not in str(getattr(dtype, "name", dtype)) or dtype is None or dtype.itemsize > 2:
        return None
    home = sys.modules[(type(dtype) if hasattr(layer, "detach") else dtype.type).__module__]
    limits = home.finfo(dtype)
    return lambda x: float(limits.eps) * 2 ** np.floor(np.log2(np.maximum(np.abs(x), float(limits.tiny))))


def real_array(layer: Any, name: str) -> NDArray[Any]:
    if hasattr(layer, "detach"):  # NumPy cannot read a torch tensor that has a gradient, is bfloat16 or is on a GPU.
        layer = layer.detach().cpu()
        layer = layer if layer.is_complex() else layer.double()
    if np.ma.is_masked(layer):
        raise ValueError(f"{name} has masked entries: fill or drop them")
    array = np.asarray(layer)
    if array.ndim == 0 or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} must be an array of real numbers, not {array.dtype} of shape {array.shape}")
    return array


def matrix(layer: Any, name: str, *, min_rows: int = 2) -> Array:
    """A layer as a finite float64 matrix with one row a sample."""
    array = real_array(layer, name)
    if len(array) < min_rows or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}: it needs at least {min_rows} rows and 1 column")
    x = np.ascontiguousarray(array, dtype=np.float64).reshape(len(array), -1)
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise ValueError(f"{name} holds {x[row, column]} at row {row}, column {column}")
    return x


def matrices(*, min_rows: int = 2, outliers: str | None = None, **layers: Any) -> list[Array]:
    """Several layers of the same samples."""
    found = {name: matrix(layer, name, min_rows=min_rows) for name, layer in layers.items()}
    if len({len(x) for x in found.values()}) > 1:
        shapes = ", ".join(f"{name} has shape {x.shape}" for name, x in found.items())
        raise ValueError(f"the numbers of rows differ: {shapes}")
    if outliers is not None:
        check_choice("outliers", outliers, ("drop", "keep"))
    if outliers != "drop":
        return list(found.values())
    kept = ~np.any([_is_outlier(x) for x in found.values()], axis=0)
    return [matrix(x[kept], name, min_rows=min_rows) for name, x in found.items()]


def _is_outlier(x: Array) -> NDArray[np.bool_]:
    lengths = np.hypot.reduce(x, axis=1, initial=0)
    median = np.quantile(lengths, 0.5, method="lower")
    return np.asarray((lengths > 3 * median) & (median > 0))


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise unknown(option, value, choices)


def check_varies(**layers: Array) -> None:
    for name, x in layers.items():
        if is_constant(x):
            raise ValueError(f"{name} is constant, so the score is undefined")


def check_symmetric(k: Array, name: str) -> None:
    if k.shape[0] != k.shape[1] or np.abs(k / 2 - k.T / 2).max() > 1e-5 * np.abs(k).max():
        raise ValueError(f"{name} is precomputed, so it must be a symmetric n × n matrix; its shape is {k.shape}")


def is_constant(x: Array) -> bool:
    return bool((x == x[0]).all())


def rescaled(x: Array) -> tuple[Array, int]:
    """``(z, e)`` with ``x = z · 2**e`` and z's largest magnitude near 1, so that its powers stay in range."""
    exponent = math.frexp(max(x.max(), -x.min()))[1]
    return np.ldexp(x, -exponent), exponent


def rescaled_variation(x: Array) -> tuple[Array, int]:
    """`rescaled` for measures that ignore a shift: constant columns become zero, however large they were."""
    return rescaled(np.where((x == x[0]).all(axis=0), 0.0, x))


def rescaled_columns(x: Array) -> tuple[Array, NDArray[np.intc]]:
    """`rescaled`, with an exponent for each column."""
    exponents = np.frexp(np.maximum(x.max(axis=0), -x.min(axis=0)))[1]
    return np.ldexp(x, -exponents), exponents


def restored(value: Any, exponent: Any) -> Any:
    """``value · 2**exponent``, which is infinite if float64 cannot hold it."""
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(value, exponent)


def centered(x: Array) -> Array:
    """Remove the column means. The second pass removes the rounding error of the first."""
    z: Array = x - x.mean(axis=0)
    z -= z.mean(axis=0)
    z[:, (x == x[0]).all(axis=0)] = 0
    return z


def deviations(x: Array) -> Array:
    """The centred layer, up to a power of two."""
    return centered(rescaled_variation(x)[0])


def unit_columns(x: Array) -> Array:
    """Scale columns, none of them zero, to length 1."""
    z = rescaled_columns(x)[0]
    z /= np.linalg.norm(z, axis=0)
    return z


def inner(a: Array, b: Array) -> float:
    """The Frobenius inner product. NumPy adds a whole array pairwise, so the error does not grow with its size."""
    return float(np.sum(a * b))


def alignment(ab: float, aa: float, bb: float) -> float:
    """The cosine that three inner products give, kept in range."""
    return min(1.0, max(-1.0, ab / math.sqrt(aa) / math.sqrt(bb)))
