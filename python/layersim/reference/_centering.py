"""The inner products of two centred kernel matrices, from which HSIC and CKA follow."""

from typing import NamedTuple

import numpy as np

from layersim.reference._arrays import Array, alignment, centered, inner

# A sum is zero within rounding when it is this far below the terms that cancelled in it.
_ROUNDING = 2.0**-46

# Up to here, the linear kernel's n × n matrix is cheap enough to follow the definition to the letter.
_FEW_ROWS = 512

_BLOCK_ROWS = 128


class KernelProducts(NamedTuple):
    """⟨K, L⟩, ⟨K, K⟩ and ⟨L, L⟩ after centring. A kernel that centres to nothing gives exact zeros."""

    kl: float
    kk: float
    ll: float

    def cka(self) -> float:
        for name, squared_norm in ("x", self.kk), ("y", self.ll):
            if squared_norm == 0:
                raise ValueError(f"the centred kernel of {name} is zero, so the score is undefined")
        return alignment(*self)


def double_centered(k: Array) -> Array:
    """HKH."""
    return centered(centered(k).T).T


def u_centered(k: Array) -> Array:
    """The U-centred matrix. It is a projection, so a second pass only removes the rounding error of the first."""
    n = len(k)
    # Terms aᵢ + aⱼ vanish. Taking an outlying row's level out first, exactly, keeps its rounding from the other rows.
    levels = np.median(k, axis=1)
    u: Array = k - np.minimum.outer(levels, levels)
    u -= np.maximum.outer(levels, levels)
    np.fill_diagonal(u, 0)
    for _ in range(2):
        sums = u.sum(axis=1)
        u -= sums[:, None] / (n - 2)
        u -= sums / (n - 2)
        u += sums.sum() / ((n - 1) * (n - 2))
        np.fill_diagonal(u, 0)
    return u


def kernel_products(x_kernel: Array, y_kernel: Array, *, debiased: bool) -> KernelProducts:
    """The products of two n × n matrices."""
    kx, ky = _centered_or_zero(x_kernel, debiased), _centered_or_zero(y_kernel, debiased)
    return KernelProducts(inner(kx, ky), inner(kx, kx), inner(ky, ky))


def linear_products(x: Array, y: Array, *, debiased: bool) -> KernelProducts:
    """The products of XXᵀ and YYᵀ, with no n × n array when the samples are many."""
    # U-centring ignores any shift of the rows. One outlying row would drag their mean far from all the others.
    x, y = (layer - np.median(layer, axis=0) if debiased else centered(layer) for layer in (x, y))
    if len(x) <= max(x.shape[1], y.shape[1], _FEW_ROWS):
        return kernel_products(x @ x.T, y @ y.T, debiased=debiased)
    product = _u_centered_product if debiased else _squared_norm_of_product
    return KernelProducts(product(x, y), product(x, x), product(y, y))


def _centered_or_zero(k: Array, debiased: bool) -> Array:
    result = u_centered(k) if debiased else double_centered(k)
    entries = k - np.diag(np.diag(k)) if debiased else k
    return result if np.linalg.norm(result) > _ROUNDING * np.linalg.norm(entries) else np.zeros_like(k)


def _squared_norm_of_product(x: Array, y: Array) -> float:
    product = x.T @ y
    return inner(product, product)


def _u_centered_product(x: Array, y: Array) -> float:
    """The product of the U-centred XXᵀ and YYᵀ, multiplied out. No diagonal entry is added, so none has to cancel."""
    n = len(x)
    x_sums, y_sums = _off_diagonal_row_sums(x), _off_diagonal_row_sums(y)
    entrywise = _off_diagonal_product(x, y)
    totals = float(x_sums.sum() * y_sums.sum())
    result = entrywise - 2 * inner(x_sums, y_sums) / (n - 2) + totals / ((n - 1) * (n - 2))
    return result if abs(result) > _ROUNDING * abs(entrywise) else 0.0


def _off_diagonal_product(x: Array, y: Array) -> float:
    """Σ ⟨xᵢ, xⱼ⟩ ⟨yᵢ, yⱼ⟩ over i ≠ j: each block of rows with itself, and with all the rows before it."""
    earlier = np.zeros((x.shape[1], y.shape[1]))
    terms = []
    for start in range(0, len(x), _BLOCK_ROWS):
        a, b = x[start : start + _BLOCK_ROWS], y[start : start + _BLOCK_ROWS]
        within, product = a @ a.T, a.T @ b
        np.fill_diagonal(within, 0)
        terms.append(inner(within, b @ b.T) + 2 * inner(product, earlier))
        earlier += product
    return float(np.sum(terms))


def _off_diagonal_row_sums(x: Array) -> Array:
    """For each row i, Σ ⟨xᵢ, xⱼ⟩ over j ≠ i: the rows before it, then the rows after it."""
    sums = np.zeros(len(x))
    sums[1:] += np.einsum("ij,ij->i", x[1:], np.cumsum(x[:-1], axis=0))
    sums[:-1] += np.einsum("ij,ij->i", x[:-1], np.cumsum(x[:0:-1], axis=0)[::-1])
    return sums
