"""The formulas of the measures of angles, shapes and spectra. docs/geometry.md gives them in symbols."""

import math

import numpy as np

from layersim._native import core
from layersim._types import Floats


def mean_cosine(rows: core.RowAngles) -> float:
    return min(1.0, max(-1.0, rows.cosines / rows.n))


def mean_angle(rows: core.RowAngles) -> float:
    return min(1.0, rows.angles / rows.n / math.pi)


def rotated_angle(layers: core.BasisProduct) -> float:
    """From the chord between the layers, since an arccosine has only half its digits near 0."""
    return min(math.pi / 2, 2 * math.asin(math.sqrt(layers.squared_distance) / 2))


def kernel_distance(bases: core.BasisProduct) -> float:
    return math.sqrt(bases.squared_distance)


def span_overlap(bases: core.BasisProduct) -> float:
    return min(bases.squared_norm, bases.rank) / bases.widest


def perplexity(values: Floats) -> float:
    """The exponential of the entropy of their shares."""
    shares = values[values > 0] / values.sum()
    return min(float(len(shares)), math.exp(-math.fsum((shares * np.log(shares)).tolist())))
