"""Checks a score against the plain float64 reference."""

import dataclasses
import functools
import math
import sys
from typing import Any

import numpy as np

from layersim import reference
from layersim._compare import compare, gradients_in, pair_layers, score_pair, screened_pair
from layersim._config import settings
from layersim._errors import require
from layersim._inputs import Layer
from layersim._measures.scorer import scorer_for
from layersim._measures.table import GRADIENTS, Measure
from layersim._memory import reserve
from layersim._precomputed import prepared
from layersim._scoring import ONE_PAIR


@dataclasses.dataclass(frozen=True)
class Verification:
    """A score beside its reference.

    Attributes
    ----------
    value, reference : float
    error : float
        Their distance. HSIC's is relative to √(HSIC(x, x) HSIC(y, y)).
    tolerance : float
        The error that the library promises not to exceed for this measure and input. With a `tolerance`, it is the
        `error` that the method gave, which about one score in 200 exceeds.
    ok : bool
    """

    value: float
    reference: float
    error: float
    tolerance: float
    ok: bool

    def __bool__(self) -> bool:
        return self.ok


def verify(x: Any, y: Any, /, *, measure: str = "cka", outliers: str | None = None, **options: Any) -> Verification:
    """Compute a score twice: with the core, and with `layersim.reference`.

    The reference copies the layers as float64 and, for measures of pairs of samples, builds n × n matrices. If they do
    not fit, verify a subset of the rows. `measure` and the options are those of `compare`.
    """
    if outliers is not None:
        x, y = screened_pair(scorer_for(measure, **options), x, y, outliers, gradients_in(options))
        options |= {name: each.gradient.values() for name, each in zip(GRADIENTS, (x, y), strict=True) if each.gradient}
    _admit(x, y, measure, options)
    if options.get("tolerance") is not None:
        grid = compare(*pair_layers(x, y), measure=measure, **options)
        if grid.undefined:
            raise ValueError("; ".join(grid.undefined.values()))
        return check(grid[0, 0], x, y, measure, grid.error[0, 0], **options)
    value = score_pair(scorer_for(measure, **options), x, y, gradients_in(options), advise=False)
    return check(value, x, y, measure, **options)


def _admit(x: Any, y: Any, measure: str, options: dict[str, Any]) -> None:
    scorer = scorer_for(measure, **options)
    if scorer.varied:
        raise TypeError(f"verify takes one {scorer.varied}, not a sequence")
    layers = prepared([scorer], pair_layers(x, y, gradients_in(options)), ONE_PAIR)
    n, width = max(layer.n for layer in layers), sum(layer.width for layer in layers)
    side = n if scorer.needs_samples and ("k" not in scorer.options or not scorer.measure.paired) else min(n, width)
    side = min(n, width) if "folds" in scorer.options else side
    reserve(8 * (3 * n * width + 6 * side**2), f"the reference for {n:,} samples", "verify a subset of the rows")


def _for_reference(layer: Layer) -> Any:
    """Its values, in the type that they were rounded to where that is coarse, since it bears on the rank."""
    values = layer.values().reshape(layer.shape)
    if layer.rounded_as in (None, "float16"):
        return values.astype(layer.rounded_as or np.float64, copy=False)
    if torch := sys.modules.get("torch"):
        return torch.from_numpy(values).to(getattr(torch, str(layer.rounded_as)))
    return values.astype(getattr(require("ml_dtypes", "files"), str(layer.rounded_as)))


def reference_score(measure: Measure, x: Any, y: Any, /, **options: Any) -> float:
    name, _, attribute = (measure.in_reference or measure.name).partition(".")
    gradients = [options.pop(key) for key in GRADIENTS if key in options]
    result = getattr(reference, name)(x, y, *gradients, **options)
    return float(getattr(result, attribute) if attribute else result)


def check(value: float, x: Any, y: Any, measure: str, stated_error: float = 0, /, **options: Any) -> Verification:
    """As `verify`, for a score that has been computed already."""
    _admit(x, y, measure, options)
    scorer = scorer_for(measure, **options)
    entry, layers = scorer.measure, pair_layers(x, y, gradients_in(options))
    first, second = map(_for_reference, layers)

    own = {name: value for name, value in options.items() if name in entry.options}
    plain = functools.partial(reference_score, entry, **own)
    expected = plain(first, second)
    error = abs(value - expected)
    in_double = settings().precision == "double" or not all(layer.narrow for layer in layers)
    tolerance = float(stated_error) or entry.promise(in_double)
    if not entry.normalised:
        error /= math.sqrt(plain(first, first)) * math.sqrt(plain(second, second)) or 1.0
    elif entry.own_tolerance:
        tolerance = entry.own_tolerance(expected)
    return Verification(value, expected, error, tolerance, error <= tolerance)
