"""`numpy.cov` and `numpy.corrcoef` on layersim's engine, which reads the data once and never copies it.

What the engine has no use for goes to NumPy itself, and so gives NumPy's own results, warnings and errors: tiny input
other than one plain array, NaN and infinity, long doubles and objects, no degrees of freedom, and invalid arguments.
"""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from layersim._config import settings
from layersim._inputs import Undefined
from layersim._inputs.arrays import MaskedEntries, loaded
from layersim._inputs.labels import axes_of
from layersim._inputs.order import Along, check_order
from layersim._inputs.tables import is_table, table_values
from layersim._native import core
from layersim._types import Floats
from layersim.compat import _covariance

__all__ = ["corrcoef", "cov"]

_FEW_VALUES = 2**14  # NumPy is done with these before the engine has begun
_CACHED_VALUES = 2**15


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """The covariance matrix of the variables of `m` and `y`, with the arguments and the result of `numpy.cov`.

    Sums are in float64 even when `dtype` asks for a narrower result. A masked array is refused, where NumPy would
    ignore its mask, and so are tables whose labels show their observations in different orders.
    """
    lost = (0 if bias else 1) if ddof is None else ddof
    if (
        fweights is None
        and aweights is None
        and type(lost) is int
        and (x := _plain(m, y, rowvar, dtype)) is not None
        and 0 <= lost < len(x)
    ):
        with contextlib.suppress(ValueError):  # NumPy's own result then has NaN or infinity
            return core.covariance((x,), len(x) - lost, None, settings()).squeeze()
    arrays = _as_arrays(m=m, y=y)
    _check_observations(rowvar, m=m, y=y, fweights=fweights, aweights=aweights)
    variables = _variables(arrays, rowvar, dtype)
    if variables and lost == int(lost):
        weights, divisor = _weights(variables[0].shape[1], lost, fweights, aweights)
        if divisor > 0 and (found := _sums(variables, weights)):
            matrix = _covariance.scaled(np.divide(found.products, divisor, out=found.products), found.exponents)
            # NumPy's weights are float64, which then widens its result.
            kind = matrix.dtype if dtype is None else dtype if weights is None else np.result_type(dtype, np.float64)
            return matrix.astype(kind, copy=False).squeeze()
    # NumPy multiplies the second weights into the first in place.
    fweights = None if fweights is None else np.array(fweights)
    arguments: tuple[Any, ...] = (*[*arrays, None][:2], rowvar, bias, ddof, fweights, aweights)
    result: NDArray[Any] = np.cov(*arguments, dtype=dtype)
    return result


def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: object = None,
    ddof: object = None,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    """Pearson's correlations between the variables of `x` and `y`, as from `numpy.corrcoef`.

    `bias` and `ddof` have no effect, and are there for code written against older releases of NumPy.
    """
    sums = None
    if (plain := _plain(x, y, rowvar, dtype)) is not None:
        with contextlib.suppress(ValueError):
            sums = core.joint_moments((plain,), None, settings())[0]
    if sums is None:
        arrays = _as_arrays(x=x, y=y)
        _check_observations(rowvar, x=x, y=y)
        variables = _variables(arrays, rowvar, dtype)
        if not (variables and (found := _sums(variables, None))):
            arguments: tuple[Any, ...] = (*[*arrays, None][:2], rowvar)
            return np.corrcoef(*arguments, dtype=dtype)
        sums = found.products
    lengths = np.sqrt(sums.diagonal().real)
    step = max(1, _CACHED_VALUES // len(sums))
    for start in range(0, len(sums), step):
        stripe = sums[start : start + step]
        stripe /= lengths[start : start + step, None] * lengths
        parts = stripe.view(np.float64)
        parts.clip(-1, 1, out=parts)
    return sums.astype(sums.dtype if dtype is None else dtype, copy=False).squeeze()[()]


def _plain(first: Any, second: Any, rowvar: bool, dtype: DTypeLike | None) -> NDArray[Any] | None:
    """The observations in rows, if the input is one matrix that the core reads as it is."""
    if second is not None or dtype is not None or type(first) is not np.ndarray or first.ndim != 2:
        return None
    x: NDArray[Any] = first.T if rowvar else first
    return x if len(x) > 1 and x.size and x.dtype.kind in "fiub" and x.itemsize <= 8 else None


def _as_arrays(**given: Any) -> list[NDArray[Any]]:
    return [_as_array(value, title) for title, value in given.items() if value is not None]


def _as_array(value: Any, title: str) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    try:
        array = loaded(value, title)
    except MaskedEntries:
        raise TypeError(f"the mask of {title} would be lost: use numpy.ma.cov or numpy.ma.corrcoef") from None
    # Dates and categories may have been converted to numbers. Objects and complex numbers are as NumPy takes them.
    return table_values(value, title) if is_table(value) and array.dtype.kind in "fiub" else array


def _check_observations(rowvar: bool, **given: Any) -> None:
    labelled = [
        (np.shape(value), Along(title, axes, len(axes) - 1 if rowvar else 0))
        for title, value in given.items()
        if (axes := axes_of(value))
    ]
    # Unequal numbers of observations get NumPy's own error.
    if len({shape[along.number] for shape, along in labelled}) == 1:
        check_order(along for _, along in labelled)


def _variables(arrays: list[NDArray[Any]], rowvar: bool, dtype: DTypeLike | None) -> list[NDArray[Any]] | None:
    """Views with variables in rows, if the engine is to take them."""
    if sum(array.size for array in arrays) < _FEW_VALUES or any(array.dtype.kind not in "fiubc" for array in arrays):
        return None
    natural = np.result_type(*arrays, np.float64)
    wanted = natural if dtype is None else np.dtype(dtype)
    if natural not in (np.float64, np.complex128) or wanted.kind != natural.kind or wanted.itemsize > natural.itemsize:
        return None
    # Releases of NumPy disagree on what a single row means when variables are in columns.
    if any(array.ndim not in (1, 2) or (array.ndim == 2 and len(array) == 1 and not rowvar) for array in arrays):
        return None
    variables = [np.atleast_2d(array if rowvar else array.T) for array in arrays]
    n = variables[0].shape[1]
    return variables if n > 1 and all(array.shape[1] == n and len(array) for array in variables) else None


def _weights(n: int, lost: int, fweights: ArrayLike | None, aweights: ArrayLike | None) -> tuple[Floats | None, float]:
    """Each observation's weight, and the divisor of the sums, which is 0 for weights that are not valid."""
    if fweights is None and aweights is None:
        return None, n - lost
    counts, shares = (np.ones(n) if each is None else np.asarray(each, np.float64) for each in (fweights, aweights))
    valid = all(each.shape == (n,) and np.isfinite(each).all() and each.min() >= 0 for each in (counts, shares))
    if not (valid and np.array_equal(counts, counts.round()) and (weights := counts * shares).any()):
        return None, 0
    return weights, weights.sum() - lost * (weights * shares).sum() / weights.sum()


def _sums(variables: list[NDArray[Any]], weights: Floats | None) -> _covariance.Covariance | None:
    """Centred sums of products, unless a value is not finite."""
    try:
        if weights is None:
            return _covariance.of_rows(variables, ["m", "y"][: len(variables)])
        # With z = √w (x − mean), the weighted sums are z zᴴ: the centred sums of z, plus those of its mean.
        z = np.concatenate(variables, dtype=np.result_type(*variables, np.float64))
        with np.errstate(invalid="ignore"):
            z -= (np.einsum("vo,o->v", z, weights) / weights.sum())[:, None]
            z *= np.sqrt(weights)
        found = _covariance.of_rows([z], ["m"])
    except Undefined:
        return None
    means = found.means * np.exp2(-found.exponents.astype(np.float64))
    return found._replace(products=found.products + len(weights) * np.outer(means, means.conj()))
