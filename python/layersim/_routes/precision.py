"""Which arithmetic to try, and whether its result keeps the accuracy promise. docs/accuracy.md derives the limits."""

import math
from collections.abc import Iterable

from layersim._config import settings
from layersim._inputs import Layer
from layersim._native import core

NARROW_TOLERANCE, DOUBLE_TOLERANCE = 5e-6, 1e-10
CYCLES_PER_TERM = {name: core.cycles_per_term(name) for name in ("int16", "float32", "float64")}
ITEM_SIZE = {"int16": 2, "float32": 4, "float64": 8}
INT16_PAYS = CYCLES_PER_TERM["int16"] < CYCLES_PER_TERM["float32"]

# A CKA's rounding error has a standard deviation of at most 1.8 times the noise of its layers, and under half of that
# on all but contrived data.
_NOISE_LIMIT = 8e-7
_BLOCK, _LENGTH = 256, 46300  # of a block of int16: see cpp/kernels/quantise.hpp


def needs_double(layers: Iterable[Layer]) -> bool:
    return settings().precision == "double" or not all(layer.narrow for layer in layers)


def tolerance(double: bool) -> float:
    return DOUBLE_TOLERANCE if double else NARROW_TOLERANCE


def quiet_enough(unit: float, squared_norm: float, sensitivity: float = 1.0) -> bool:
    """Whether a layer rounded to this int16 unit is exact enough, given the squared norm of its Gram matrix."""
    return unit / 2 * sensitivity <= _NOISE_LIMIT * math.sqrt(math.sqrt(max(squared_norm, 0.0))) or unit < 1e-18


def linear_ladder(double: bool, depth: int, lanes: int, sensitivity: float = 1.0) -> list[str]:
    """The arithmetics to try in turn for a linear kernel. int16 is left out where even even-sized lanes would fail."""
    if double:
        return ["float64"]
    expected_noise = math.sqrt(1.5 * min(_BLOCK / depth, 1) / math.sqrt(lanes + lanes * lanes / depth)) / (2 * _LENGTH)
    if INT16_PAYS and expected_noise * sensitivity <= _NOISE_LIMIT:
        return ["int16", "float32", "float64"]
    return ["float32", "float64"]
