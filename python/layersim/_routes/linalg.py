"""Dense products and decompositions of finished matrices."""

from collections.abc import Callable

import numpy as np

from layersim._config import threads
from layersim._native import core
from layersim._parallel import blas_for
from layersim._types import Floats


def product(a: Floats, b: Floats) -> Floats:
    """aᵀb, by the core, which leaves BLAS asleep."""
    return core.product(a, b, threads())


def compacted(block: Floats, change: Callable[[slice, Floats], Floats]) -> Floats:
    """A block from the core, made contiguous in the same memory, with `change` applied to each stripe of rows."""
    step = max(1, 2**15 // block.shape[1])
    if len(block) <= step:
        return change(slice(None), block)
    out = np.lib.stride_tricks.as_strided(block, strides=(block.itemsize * block.shape[1], block.itemsize))
    for start in range(0, len(block), step):
        rows = slice(start, start + step)
        out[rows] = change(rows, block[rows])
    return out


def eigenvalues(matrix: Floats) -> Floats:
    """Of a positive semidefinite matrix, largest first."""
    return np.maximum(core.Spectrum(matrix, threads()).values, 0)


def eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """All of them, however they cluster."""
    with blas_for(10.0 * len(matrix) ** 3):
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def svd(matrix: Floats, *, full: bool = False) -> tuple[Floats, Floats, Floats]:
    with blas_for(20.0 * matrix.size * min(matrix.shape)):
        return np.linalg.svd(matrix, full_matrices=full)


def leading_eigenpairs(matrix: Floats, count_of: Callable[[Floats], int], accuracy: float) -> tuple[Floats, Floats]:
    """All the eigenvalues, and the `count_of(values)` first eigenvectors, orthogonal to within `accuracy`."""
    spectrum = core.Spectrum(matrix, threads())
    values = np.maximum(spectrum.values, 0)
    count = count_of(values)
    if spectrum.separates(count, accuracy):
        return values, spectrum.vectors(count, threads())
    values, vectors = eigenpairs(matrix)
    return values, vectors[:, : count_of(values)]
