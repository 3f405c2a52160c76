"""From sums over pairs of samples to the inner products of centred kernels."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layersim._routes.grams import Grams, Kernel, Sums, Watch
from layersim._routes.linalg import product
from layersim._routes.moments import inner
from layersim._types import Floats, Pair


class Alignment(NamedTuple):
    """What CKA and HSIC are made of. Layer i's kernel K is 2**log_scales[i] times the one that these describe."""

    products: dict[Pair, float]  # of the centred kernels, for i ≤ j; a layer's own is 0 if it is zero within rounding
    traces: dict[int, float]  # tr(HKH), if not debiased
    log_scales: dict[int, float]
    effective_rows: dict[int, float]  # (Σ‖x̄‖²)² / Σ‖x̄‖⁴, for the linear kernel
    dimensions: Sequence[float] = ()  # tr(HKH)² / ‖HKH‖² of the linear kernel, if the pass found that on the way


class Centred:
    """The lines of one pass, centred by H or U-centred."""

    def __init__(self, sums: Sums, kernels: Sequence[Kernel], pairs: Sequence[Pair], n: int, debiased: bool) -> None:
        self.sums, self._n = sums, n
        self._above: dict[Pair, float] = dict(zip(pairs, sums.products.tolist(), strict=True))
        self._kernels = dict(zip(first_lines(kernels), kernels, strict=True))
        # A Gaussian kernel's first line is 1 on the diagonal.
        constants = [(m == 0 and k.kind == "gaussian") - offset for k in kernels for m, offset in enumerate(k.offsets)]
        self._diagonals = sums.diagonals + np.array(constants)[:, None]
        for first, kernel in self._kernels.items():
            if kernel.effects is not None:
                self._diagonals[first] -= 2 * kernel.effects
        self._rows = sums.row_sums if debiased else sums.row_sums + self._diagonals
        self._totals: list[float] = self._rows.sum(axis=1).tolist()
        self._row_products = _inner_products(self._rows)
        self._diagonal_products = None if debiased else _inner_products(self._diagonals)
        self._divisors = (n - 2, n - 1) if debiased else (n, n)

    def uncentred(self, a: int, b: int) -> float:
        above = self._above[(a, b) if (a, b) in self._above else (b, a)]
        return 2 * above + (self._diagonal_products[a][b] if self._diagonal_products else 0)

    def product(self, a: int, b: int) -> float:
        first, second = self._divisors
        margins = 2 * self._row_products[a][b] - self._totals[a] * self._totals[b] / second
        return self.uncentred(a, b) - margins / first

    def trace(self, line: int) -> float:
        return float(self._diagonals[line].sum()) - self._totals[line] / self._n

    def rounding(self, line: int) -> float:
        """The squared norm that float64's rounding alone could give a kernel's first line."""
        kernel, diagonal = self._kernels[line], self.sums.diagonals[line]
        size = kernel.offsets[0]
        if kernel.kind == "gaussian":  # near 1, it is found as exp − 1; and the exponent's error is magnified
            size *= (size < 0.5) + kernel.rate * kernel.floor
        return 1e-27 * (self.uncentred(line, line) + min(size * self._n, 1e100) ** 2 + inner(diagonal, diagonal) / 100)

    def cancels(self, line: int, tolerance: float) -> bool:
        """Whether centring the line loses so many digits that its effects must be subtracted first."""
        return self.uncentred(line, line) * 1e-14 > tolerance * self.product(line, line)

    def effects(self, line: int) -> Floats:
        """The e for which the centred entry (i, j) is the line's less eᵢ + eⱼ."""
        first, second = self._divisors
        effects: Floats = (self._rows[line] - self._totals[line] / (2 * second)) / first
        return effects


def _inner_products(lines: Floats) -> list[list[float]]:
    columns = lines.T
    return product(columns, columns).tolist()  # type: ignore[no-any-return]


def first_lines(kernels: Sequence[Kernel]) -> list[int]:
    return list(itertools.accumulate((len(kernel.offsets) for kernel in kernels), initial=0))[:-1]


def _less_effects(kernel: Kernel, effects: Floats) -> Kernel:
    """The effects are rounded so that their sums are exact: only then can centring remove what is left of them."""
    rounder = math.ldexp(6.0, math.frexp(np.abs(effects).max())[1])
    return dataclasses.replace(kernel, effects=effects + rounder - rounder)


def centre(
    grams: Grams,
    kernels: Sequence[Kernel],
    pairs: Sequence[Pair],
    debiased: bool,
    tolerance: float,
    watches: Sequence[Watch] | None = None,
    riders: Sequence[Kernel] = (),
) -> tuple[Centred, list[bool]]:
    """Centre kernels of one line each, twice if that cancels. Also tells which are zero within rounding.

    `riders` follow the kernels in the same pass, each multiplied only by itself, and need not be accurate.
    """
    lines = range(len(kernels))
    kernels, pairs = [*kernels, *riders], [*pairs, *((r, r) for r in range(len(lines), len(lines) + len(riders)))]
    centred = Centred(grams.sums(kernels, pairs, watches), kernels, pairs, grams.n, debiased)
    rounding = [centred.rounding(line) for line in lines]
    if any(centred.cancels(line, tolerance) for line in lines):
        kernels = [_less_effects(kernel, centred.effects(line)) for line, kernel in enumerate(kernels)]
        centred = Centred(grams.sums(kernels, pairs, watches), kernels, pairs, grams.n, debiased)
    return centred, [centred.product(line, line) <= rounding[line] for line in lines]


def aligned(
    centred: Centred, vanishing: Sequence[bool], blocks: Sequence[Pair], log_scales: Sequence[float]
) -> Alignment:
    """For kernels of one line each, numbered like their layers, whose linear kernels may have ridden along."""
    return Alignment(
        {(i, j): 0.0 if vanishing[i] or vanishing[j] else centred.product(i, j) for i, j in blocks},
        {i: centred.trace(i) for i in range(len(vanishing))},
        dict(enumerate(log_scales)),
        {},
        [
            centred.trace(r) ** 2 / max(centred.product(r, r), 1e-300)
            for r in range(len(vanishing), len(centred.sums.diagonals))
        ],
    )
