"""Checks of the measures' options."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from layersim._errors import unknown


def choice(name: str, value: Any, valid: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in valid:
        raise unknown(name, value, valid)
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def integer(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be at {f'least {least}' if int(value) < least else f'most {most}'}, not {value}")
    return int(value)


def real(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> float:
    """A finite number above 0, or from 0 if `zero`."""
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and (number >= 0 if zero else number > 0) and number <= most):
        bounds = ("at least 0" if zero else "positive") + (f" and at most {most}" if most < math.inf else " and finite")
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return number
