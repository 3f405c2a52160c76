"""HSIC and CKA for every kernel."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from layersim.reference._arrays import (
    Array,
    centered,
    check_choice,
    check_symmetric,
    check_varies,
    is_constant,
    matrices,
    matrix,
    rescaled,
    rescaled_variation,
    restored,
)
from layersim.reference._centering import KernelProducts, double_centered, kernel_products, linear_products
from layersim.reference._distances import Points, squared_distances

Widths = Sequence[float] | Array

_KERNELS = ("linear", "rbf", "precomputed")


class _Scaled(NamedTuple):
    """The products of two kernels that were rescaled: the true ⟨K, L⟩ is ``products.kl · factor · 2**exponent``."""

    products: KernelProducts
    exponent: int
    factor: float = 1.0


@overload
def cka(
    x: Any,
    y: Any,
    *,
    kernel: str = ...,
    debiased: bool = ...,
    bandwidth: float | None = ...,
    sigma: float | None = ...,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> float: ...
@overload
def cka(
    x: Any,
    y: Any,
    *,
    kernel: str,
    debiased: bool = ...,
    bandwidth: Widths,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> Array: ...
@overload
def cka(
    x: Any,
    y: Any,
    *,
    kernel: str,
    debiased: bool = ...,
    sigma: Widths,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> Array: ...
def cka(
    x: Any,
    y: Any,
    *,
    kernel: str = "linear",
    debiased: bool = False,
    bandwidth: Any = None,
    sigma: Any = None,
    outliers: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> float | Array:
    """tr(KHLH) / √(tr(KHKH) tr(LHLH)). See `layersim.cka`."""
    x, y = matrices(x=x, y=y, min_rows=4 if debiased else 2, outliers=outliers)
    check_varies(x=x, y=y)
    scores = [_products(x, y, kernel, debiased, *width).products.cka() for width in _widths(kernel, bandwidth, sigma)]
    return np.array(scores) if np.ndim(bandwidth) or np.ndim(sigma) else scores[0]


@overload
def hsic(
    x: Any,
    y: Any,
    *,
    kernel: str = ...,
    debiased: bool = ...,
    bandwidth: float | None = ...,
    sigma: float | None = ...,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> float: ...
@overload
def hsic(
    x: Any,
    y: Any,
    *,
    kernel: str,
    debiased: bool = ...,
    bandwidth: Widths,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> Array: ...
@overload
def hsic(
    x: Any,
    y: Any,
    *,
    kernel: str,
    debiased: bool = ...,
    sigma: Widths,
    outliers: str | None = ...,
    tolerance: float | None = None,
    seed: int = 0,
) -> Array: ...
def hsic(
    x: Any,
    y: Any,
    *,
    kernel: str = "linear",
    debiased: bool = False,
    bandwidth: Any = None,
    sigma: Any = None,
    outliers: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> float | Array:
    """tr(KHLH) / (n − 1)². See `layersim.hsic`."""
    x, y = matrices(x=x, y=y, min_rows=4 if debiased else 2, outliers=outliers)
    n = len(x)
    divisor = n * (n - 3) if debiased else (n - 1) ** 2

    def score(bandwidth: float | None, sigma: float | None) -> float:
        products, exponent, factor = _products(x, y, kernel, debiased, bandwidth, sigma)
        value = float(restored(products.kl * factor / divisor, exponent))
        if math.isinf(value):
            raise ValueError("the HSIC of x and y is too large for float64: scale them down")
        return value

    scores = [score(*width) for width in _widths(kernel, bandwidth, sigma)]
    return np.array(scores) if np.ndim(bandwidth) or np.ndim(sigma) else scores[0]


def gradient_cka(
    x: Any, y: Any, grad_x: Any, grad_y: Any, *, debiased: bool = False, tolerance: float | None = None, seed: int = 0
) -> float:
    """CKA of (XXᵀ) ∘ (G_X G_Xᵀ) and its counterpart for Y. See `layersim.gradient_cka`."""
    x, y, grad_x, grad_y = matrices(x=x, y=y, grad_x=grad_x, grad_y=grad_y, min_rows=4 if debiased else 2)

    def kernel(layer: Array, gradient: Array, name: str) -> Array:
        if gradient.shape != layer.shape:
            raise ValueError(f"grad_{name} has shape {gradient.shape}, but {name} has shape {layer.shape}")
        layer, gradient = rescaled(layer)[0], rescaled(gradient)[0]
        return rescaled((layer @ layer.T) * (gradient @ gradient.T))[0]

    return kernel_products(kernel(x, grad_x, "x"), kernel(y, grad_y, "y"), debiased=debiased).cka()


def gram(
    x: Any, *, kernel: str = "linear", center: bool = True, bandwidth: float | None = None, sigma: float | None = None
) -> Array:
    """HKH, or K itself. See `layersim.gram`."""
    check_choice("kernel", kernel, ("linear", "rbf"))
    x = matrix(x, "x")
    (width,) = _widths(kernel, bandwidth, sigma)
    if kernel == "rbf":
        exponents = _rbf_exponents(x, "x", *width)
        return double_centered(np.expm1(-exponents)) if center else np.exp(-exponents)
    x, exponent = rescaled_variation(x) if center else rescaled(x)
    x = centered(x) if center else x
    return np.asarray(restored(x @ x.T, 2 * exponent))


def _widths(kernel: str, bandwidth: Any, sigma: Any) -> list[tuple[float | None, float | None]]:
    """The (bandwidth, sigma) of each score that is asked for."""
    check_choice("kernel", kernel, _KERNELS)
    if bandwidth is None and sigma is None:
        return [(0.5, None)]
    if kernel != "rbf" or (bandwidth is not None and sigma is not None):
        raise ValueError('give either bandwidth or sigma, and only with kernel="rbf"')
    values = [float(value) for value in np.atleast_1d(bandwidth if sigma is None else sigma)]
    if not all(0 < value < math.inf for value in values):
        raise ValueError(f"bandwidth and sigma must be positive and finite, not {values}")
    return [(value, None) if sigma is None else (None, value) for value in values]


def _products(x: Array, y: Array, kernel: str, debiased: bool, bandwidth: float | None, sigma: float | None) -> _Scaled:
    if kernel == "linear":
        (x, x_exponent), (y, y_exponent) = rescaled_variation(x), rescaled_variation(y)
        return _Scaled(linear_products(x, y, debiased=debiased), 2 * (x_exponent + y_exponent))
    x_factor = y_factor = 1.0
    if kernel == "rbf":
        x, x_factor = _rbf_kernel(_rbf_exponents(x, "x", bandwidth, sigma), debiased)
        y, y_factor = _rbf_kernel(_rbf_exponents(y, "y", bandwidth, sigma), debiased)
    else:
        check_symmetric(x, "x")
        check_symmetric(y, "y")
    (x, x_exponent), (y, y_exponent) = rescaled(x), rescaled(y)
    return _Scaled(kernel_products(x, y, debiased=debiased), x_exponent + y_exponent, x_factor * y_factor)


def _rbf_exponents(x: Array, name: str, bandwidth: float | None, sigma: float | None) -> Array:
    """d² / (2σ²) for every pair of rows."""
    if is_constant(x):
        return np.zeros((len(x), len(x)))
    x, exponent = rescaled_variation(x)
    distances = squared_distances(Points(x))
    if bandwidth is None:
        scaled_sigma = max(restored(sigma, -exponent), 1e-150)  # Any narrower kernel is the identity too.
    else:
        scaled_sigma = bandwidth * math.sqrt(np.median(distances))
        if scaled_sigma == 0:
            raise ValueError(f"the median distance between the rows of {name} is zero: give sigma")
    return np.asarray(distances / scaled_sigma / (2 * scaled_sigma))


def _rbf_kernel(exponents: Array, debiased: bool) -> tuple[Array, float]:
    """``(M, c)``, where c · M and the kernel differ only by what centring removes.

    A wide kernel is all but 1, so that 1 is left out. Off its diagonal a narrow one underflows, so the U-centred form,
    which ignores the diagonal, is divided by its largest entry there.
    """
    smallest = 0.0
    if debiased:
        np.fill_diagonal(exponents, np.inf)
        smallest = exponents.min()
        np.fill_diagonal(exponents, smallest)
    return np.expm1(smallest - exponents), math.exp(-smallest)
