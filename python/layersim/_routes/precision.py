"""Which arithmetic to try, and whether its result keeps the accuracy promise. docs/accuracy.md derives the limits."""

import math
from collections.abc import Iterable, Mapping, Sequence

from layersim._config import settings
from layersim._inputs import Layer
from layersim._native import core
from layersim._types import Pair

TOLERANCES = {double: core.Tolerances(double) for double in (False, True)}
NARROW_TOLERANCE, DOUBLE_TOLERANCE = TOLERANCES[False].score, TOLERANCES[True].score
# Moments resolve singular values only down to the root of the rounding error.
RESOLUTION = 1e-7
CYCLES_PER_TERM = {name: core.cycles_per_term(name) for name in ("int16", "float32", "float64")}
ITEM_SIZE = {"int16": 2, "float32": 4, "float64": 8}
INT16_PAYS = CYCLES_PER_TERM["int16"] < CYCLES_PER_TERM["float32"]

# The most that the worst-case standard deviation of a CKA's rounding error may be.
_DEVIATION_LIMIT = 1.43e-6
_WORST_GEOMETRY = 0.45
_NOISE_LIMIT = _DEVIATION_LIMIT / (2 * math.sqrt(2 * _WORST_GEOMETRY))  # for a layer with any partner like itself
_MOST_DIAGONAL = 16
_BLOCK, _LENGTH = 256, 46300  # of a block of int16: see cpp/kernels/quantise.hpp


def needs_double(layers: Iterable[Layer]) -> bool:
    for layer in layers:
        if not layer.narrow:
            return True
    return settings().precision == "double"


def tolerance(double: bool) -> float:
    return DOUBLE_TOLERANCE if double else NARROW_TOLERANCE


def noise(unit: float, squared_norm: float) -> float:
    """The rounding of a layer to this int16 unit, relative to its Gram matrix, whose squared norm is given."""
    if unit < 1e-18:  # the least unit, which only zeros get
        return 0.0
    return unit / 2 / squared_norm**0.25 if squared_norm > 0 else math.inf


def quiet_enough(unit: float, squared_norm: float, sensitivity: float = 1.0) -> bool:
    """Whether the layer is exact enough for a CKA with any layer that is so too."""
    return noise(unit, squared_norm) * sensitivity <= _NOISE_LIMIT


def debiased_unit(unit: float, quartic: float, squared_norm: float) -> float:
    """The unit that would disturb a biased score as much, given Σ‖x̄‖⁴ and the U-centred Gram matrix's squared norm.

    The errors go with the whole matrix, diagonal and all. Where that is mostly diagonal, their squares add up too.
    """
    if not unit or not quartic:
        return 0.0
    return unit * (1 + quartic / squared_norm) ** 0.25 if quartic <= _MOST_DIAGONAL * squared_norm else math.inf


def noisy_pairs(units: Sequence[float], norms: Mapping[Pair, float], debiased: bool) -> list[Pair]:
    """The pairs whose CKA may not be exact enough. One near 1 feels the noise less, as does a biased one near 0."""
    if not any(units):
        return []
    noises = {i: noise(units[i], norm) for (i, j), norm in norms.items() if i == j}

    def deviation(i: int, j: int) -> float:
        score = min(1.0, abs(norms[i, j]) / math.sqrt(norms[i, i] * norms[j, j]))
        geometry = min(_WORST_GEOMETRY, 1.01 - score**2, 1.0 if debiased else 0.01 + score + score**2)
        return 2 * math.sqrt(geometry) * math.hypot(noises[i], noises[j])

    return [(i, j) for i, j in norms if i != j and norms[i, i] > 0 < norms[j, j] and deviation(i, j) > _DEVIATION_LIMIT]


def linear_ladder(double: bool, depth: int, lanes: int, sensitivity: float = 1.0, int16: bool = True) -> list[str]:
    """The arithmetics to try in turn for a linear kernel. int16 is left out where well-behaved data would fail,
    and where the lanes are too few to pay for rounding them."""
    if double:
        return ["float64"]
    expected_noise = math.sqrt(1.5 * min(_BLOCK / depth, 1) / math.sqrt(lanes + lanes * lanes / depth)) / (2 * _LENGTH)
    if int16 and INT16_PAYS and lanes > 24 and expected_noise * sensitivity <= _NOISE_LIMIT:
        return ["int16", "float32", "float64"]
    return ["float32", "float64"]
