"""From sums over pairs of samples to the inner products of centred kernels."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layersim._native import core
from layersim._routes.grams import Grams, Kernel, Sums, Watch
from layersim._types import Floats, Pair


class Alignment(NamedTuple):
    """What CKA and HSIC are made of. Layer i's kernel K is 2**log_scales[i] times the one that these describe."""

    products: dict[Pair, float]  # of the centred kernels, for i ≤ j; a layer's own is 0 if it is zero within rounding
    traces: dict[int, float]  # tr(HKH), if not debiased
    log_scales: dict[int, float]
    effective_rows: dict[int, float]  # (Σ‖x̄‖²)² / Σ‖x̄‖⁴, for the linear kernel
    dimensions: Sequence[float] = ()  # tr(HKH)² / ‖HKH‖² of the linear kernel, if the pass found that on the way


class Centred(core.Centred):
    """The lines of one pass, centred by H or U-centred. cpp/reductions/centring.hpp describes the methods."""

    def __init__(self, sums: Sums, kernels: Sequence[Kernel], pairs: Sequence[Pair], debiased: bool) -> None:
        super().__init__(sums.products.tolist(), sums.row_sums, sums.diagonals, list(kernels), pairs, debiased)
        self.sums = sums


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
    centred = Centred(grams.sums(kernels, pairs, watches), kernels, pairs, debiased)
    rounding = [centred.rounding(line) for line in lines]
    if any(centred.cancels(line, tolerance) for line in lines):
        kernels = [_less_effects(kernel, centred.effects(line)) for line, kernel in enumerate(kernels)]
        centred = Centred(grams.sums(kernels, pairs, watches), kernels, pairs, debiased)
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
