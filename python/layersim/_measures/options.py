"""Checks of the measures' options, each of which gives them back in a plain form."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layersim._errors import unknown

KERNELS = ("linear", "rbf", "precomputed")
DEFAULT_BANDWIDTH = 0.5
_DISSIMILARITIES = ("correlation", "cosine", "euclidean", "precomputed")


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


class Tolerance(NamedTuple):
    """How far a score may be from the exact one, and the seed of the method that finds it."""

    tolerance: float
    seed: int


def check_tolerance(tolerance: Any = None, seed: Any = 0) -> Tolerance | None:
    seed = integer("seed", seed, 0)
    return None if tolerance is None else Tolerance(real("tolerance", tolerance), seed)


def check_kernel(kernel: Any, bandwidth: Any, sigma: Any) -> dict[str, Any]:
    """The options in their plain form. A sequence of widths stays a list."""
    choice("kernel", kernel, KERNELS)
    if bandwidth is None and sigma is None:
        return {"kernel": kernel, "bandwidth": DEFAULT_BANDWIDTH} if kernel == "rbf" else {"kernel": kernel}
    name, value = ("sigma", sigma) if bandwidth is None else ("bandwidth", bandwidth)
    if kernel != "rbf":
        raise ValueError(f"{name} applies only to kernel='rbf', but kernel is {kernel!r}")
    if bandwidth is not None and sigma is not None:
        raise ValueError("pass bandwidth or sigma, not both")
    widths = value if isinstance(value, float) else np.asarray(value).tolist()
    if widths == []:
        raise ValueError(f"{name} is empty: it needs at least 1 value")
    checked = [real(name, each) for each in widths] if isinstance(widths, list) else real(name, widths)
    return {"kernel": kernel, name: checked}


def check_cka(kernel: Any, debiased: Any, bandwidth: Any, sigma: Any) -> dict[str, Any]:
    return {**check_kernel(kernel, bandwidth, sigma), "debiased": flag("debiased", debiased)}


def check_rtol(rtol: Any) -> dict[str, Any]:
    return {"rtol": real("rtol", rtol, most=0.999)}


def check_cca(ridge: Any, rtol: Any) -> dict[str, Any]:
    return {"ridge": real("ridge", ridge, zero=True, most=1e100), **check_rtol(rtol)}


def check_svcca(variance: Any, components: Any, rtol: Any) -> dict[str, Any]:
    if components is not None:
        return {"components": integer("components", components, 1), **check_rtol(rtol)}
    return {"variance": real("variance", variance, most=1), **check_rtol(rtol)}


def check_overlap(k: Any, metric: Any) -> dict[str, Any]:
    return {"k": integer("k", k, 1), "metric": choice("metric", metric, ("euclidean", "cosine"))}


def check_k(k: Any) -> dict[str, Any]:
    return {"k": integer("k", k, 1)}


def check_imd(k: Any, seed: Any) -> dict[str, Any]:
    return {"k": integer("k", k, 1), "seed": integer("seed", seed, 0)}


def check_rsa(method: Any, metric: Any) -> dict[str, Any]:
    choice("method", method, ("spearman", "pearson", "kendall"))
    if isinstance(metric, list | tuple) and len(metric) == 2:
        return {"method": method, "metric": [choice("metric", each, _DISSIMILARITIES) for each in metric]}
    return {"method": method, "metric": choice("metric", metric, _DISSIMILARITIES)}


def dissimilarity_sides(options: Mapping[str, Any]) -> list[bool]:
    """For each side, whether these options take it as precomputed dissimilarities."""
    metric = options.get("metric")
    metrics = metric if isinstance(metric, list | tuple) and len(metric) == 2 else [metric] * 2
    return [each == "precomputed" for each in metrics]


def check_gradient_cka(debiased: Any, **_: Any) -> dict[str, Any]:
    return {"debiased": flag("debiased", debiased)}
