"""The covariance of arrays with variables in rows, as NumPy and google/svcca lay them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer, Undefined, as_layer
from layersim._native import core
from layersim._passes.choice import ask_core


class Covariance(NamedTuple):
    """Of the variables of several arrays together, each variable in units of 2**exponent, so that nothing overflows."""

    products: NDArray[Any]  # centred sums, not yet divided
    exponents: NDArray[np.intc]
    means: NDArray[Any]  # in the data's own units


def of_rows(arrays: Sequence[NDArray[Any]], titles: Sequence[str]) -> Covariance:
    """From one pass over 2-D arrays, which are read in place."""
    if any(array.dtype.kind == "c" for array in arrays):
        return _of_complex_rows(arrays, titles)
    layers = [as_layer(array.T, title) for array, title in zip(arrays, titles, strict=True)]
    try:
        return Covariance(*ask_core(core.joint_moments, layers))
    except Undefined as error:
        raise _untransposed(error, layers) from None


def _untransposed(error: Undefined, layers: Sequence[Layer]) -> Undefined:
    """The engine names a bad value's place in the transpose that it was given."""
    layer = next(layer for layer in layers if layer.title == error.title)
    row, values = next((i, values) for i, values in enumerate(layer.data.T) if not np.isfinite(values).all())
    column = np.isfinite(values).argmin()
    found = "NaN" if np.isnan(values[column]) else "infinity"
    return Undefined(
        layer, f"holds {found} at row {row}, column {column}: drop that column on both sides, or mend the value"
    )


def _of_complex_rows(arrays: Sequence[NDArray[Any]], titles: Sequence[str]) -> Covariance:
    products, exponents, means = of_rows([a.real for a in arrays] + [a.imag for a in arrays], [*titles, *titles])
    real, imaginary = slice(len(means) // 2), slice(len(means) // 2, None)
    common = np.maximum(exponents[real], exponents[imaginary])
    steps = exponents - np.tile(common, 2)
    products = np.ldexp(products, steps[:, None] + steps)
    return Covariance(
        products[real, real]
        + products[imaginary, imaginary]
        + 1j * (products[imaginary, real] - products[real, imaginary]),
        common,
        means[real] + 1j * means[imaginary],
    )


def scaled(matrix: NDArray[Any], exponents: NDArray[np.intc]) -> NDArray[Any]:
    """Multiply row i and column i by 2**exponents[i], in place."""
    if exponents.any():
        powers = exponents[:, None] + exponents if np.ptp(exponents) else 2 * exponents[0]
        for part in (matrix.real, matrix.imag) if matrix.dtype.kind == "c" else (matrix,):
            np.ldexp(part, powers, out=part)
    return matrix
