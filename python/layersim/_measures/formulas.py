"""The measures that are functions of the inner products of two centred kernels, K and L.

Each takes numbers, or arrays of them for many shuffles or resamples at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# The exponent beyond which any product is 0 or infinite.
_MOST_EXPONENT = 1e4


class Products(NamedTuple):
    kl: Any
    kk: Any
    ll: Any
    n: Any = None  # the number of samples
    log_scale: float = 0.0  # ⟨K, L⟩ is `kl` times 2 to this power
    debiased: bool = False


Formula: TypeAlias = Callable[[Products], Any]


def alignment(products: Products) -> Any:
    """⟨K, L⟩ / (‖K‖ ‖L‖)"""
    return np.minimum(np.maximum(products.kl / np.sqrt(products.kk) / np.sqrt(products.ll), -1.0), 1.0)


def root_alignment(products: Products) -> Any:
    return np.sqrt(np.maximum(alignment(products), 0.0))


def hsic(products: Products) -> Any:
    """It is infinite where float64 cannot hold it."""
    n, log_scale = products.n, min(max(products.log_scale, -_MOST_EXPONENT), _MOST_EXPONENT)
    value = products.kl / (n * (n - 3) if products.debiased else (n - 1) ** 2)
    if not log_scale:
        return value
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(value * 2 ** (log_scale % 1), int(log_scale // 1))
