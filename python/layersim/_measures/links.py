"""Formulas over the links from each sample to its neighbours. cpp/summaries/queries.hpp describes the cells."""

import math

import numpy as np

from layersim._native import core
from layersim._types import Floats


def jaccard(links: core.SharedLinks) -> float:
    shared = np.arange(links.k + 1)
    return float(links.samples @ (shared / (2 * links.k - shared))) / links.n


def rank_agreement(links: core.SharedLinks) -> float:
    most = np.cumsum(1 / np.arange(1, links.k + 1))
    return min(1.0, float(links.agreement[1:] @ (1 / most)) / links.n)


def local_alignment(kernels: core.Alignment) -> float:
    """The layers' own products are on other links than their common one, so nothing holds this within ±1."""
    return kernels.cross / math.sqrt(kernels.first * kernels.second)


def imbalance(ranks: core.LinkRanks) -> float:
    return 2 * ranks.mean / ranks.n


def two_nn(squares: Floats) -> float:
    """From each row's two least squared distances. It is infinite if those that it keeps are all as good as equal."""
    least_log_ratio, n = 1e-9, len(squares)
    kept = np.sort(np.log(squares[:, 1]) - np.log(squares[:, 0]))[: 9 * n // 10] / 2
    expected = -np.log1p(-np.arange(1, len(kept) + 1) / n)
    return float(kept @ expected / (kept @ kept)) if kept[-1] > least_log_ratio else math.inf
