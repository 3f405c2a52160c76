"""The covariance of arrays with variables in rows, as NumPy and google/svcca lay them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer, Undefined, as_layer
from layersim._measures import direct
from layersim._routes import moments

_FEW_VALUES = 2**15


class Covariance(NamedTuple):
    """Of the variables of several arrays together, each variable in units of 2**exponent, so that nothing overflows."""

    products: NDArray[Any]  # centred sums, not yet divided
    exponents: NDArray[np.intc]
    means: NDArray[Any]  # in the data's own units


def of_rows(arrays: Sequence[NDArray[Any]], titles: Sequence[str]) -> Covariance:
    """From one pass over 2-D arrays, which are read in place."""
    if any(array.dtype.kind == "c" for array in arrays):
        return _of_complex_rows(arrays, titles)
    if len(arrays) > 1 and sum(array.size for array in arrays) < _FEW_VALUES and (small := _of_few_values(arrays)):
        return small
    layers = [as_layer(array.T, title) for array, title in zip(arrays, titles, strict=True)]
    sides = range(len(layers))
    try:
        found = moments.collect(layers, [(i, j) for i in sides for j in sides if i <= j])
    except Undefined as error:
        raise _untransposed(error, layers) from None
    return Covariance(
        found.block(0, 0) if len(layers) == 1 else np.block([[found.block(i, j) for j in sides] for i in sides]),
        np.concatenate([margin.exponents for margin in found.margins]),
        np.concatenate([margin.mean for margin in found.margins]),
    )


def _of_few_values(arrays: Sequence[NDArray[Any]]) -> Covariance | None:
    """Stacking them costs less than joining their blocks."""
    stacked = np.concatenate(arrays, dtype=np.float64)
    count, n = stacked.shape
    sums = direct.covariance((stacked.T,), n - 1)
    return None if sums is None else Covariance(sums, np.zeros(count, np.intc), np.add.reduce(stacked, 1) / n)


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
