"""Linear products between layers, without their own norms, which are half the work and which HSIC does not need."""

import math
from collections.abc import Sequence

from layersim._config import threads
from layersim._inputs import Layer
from layersim._memory import reserve
from layersim._native import core
from layersim._routes import linear, moments, precision
from layersim._routes.centring import Alignment
from layersim._routes.summary import u_centred_norms
from layersim._types import Pair


def products(layers: Sequence[Layer], pairs: Sequence[Pair], debiased: bool, sensitivity: float) -> Alignment | None:
    """Of these pairs alone, where that is the quickest way and is known to be exact enough."""
    n, widths = layers[0].n, [layer.width for layer in layers]
    blocks = sorted({(min(pair), max(pair)) for pair in pairs})
    double = precision.needs_double(layers)
    arithmetic = precision.linear_ladder(double, n, min(widths), sensitivity * (1.5 if debiased else 1))[0]
    # int16 is quicker still, but its guard needs the norms.
    if arithmetic == "int16" or any(layer.lazy for layer in layers):
        return None
    # Few rows cancel too much for float32. The sample route can keep to it, so this one must then win by twice.
    widened = debiased and not double and n < 1.5 * max(widths)
    if not linear.takes_feature_route(n // 2 if widened else n, widths, blocks, arithmetic):
        return None
    arithmetic = "float64" if widened else arithmetic

    reserve(moments.working_bytes(layers, blocks), "the covariance of the layers", divisible=len(blocks) > 1)
    sources = moments.centred_sources(layers) if debiased else [layer.source() for layer in layers]
    sums = linear.block_norms(layers, sources, blocks, arithmetic)
    found = linear.from_norms(sums.norms, sums.quartics, sums.traces, sums.exponents)
    if not debiased:
        return found
    found = found._replace(products=u_centred_norms(sums.norms, sums.quartics, sums.traces, n))
    tolerance = precision.tolerance(double)
    if arithmetic == "float64" and all(_stands_out(pair, found, sums, tolerance) for pair in blocks):
        return found
    sound = all(_cancels_little(i, layers, sources, sums, arithmetic, tolerance) for i in range(len(layers)))
    return found if sound else None


def _stands_out(pair: Pair, found: Alignment, sums: linear.Norms, tolerance: float) -> bool:
    """Whether a debiased product in float64 is exact enough beside itself, and so beside the layers' norms."""
    size = math.sqrt(sums.norms[pair] * sums.traces[pair[0]] * sums.traces[pair[1]]) + 2 * sums.quartics[pair]
    return size * core.moment_rounding < tolerance * abs(found.products[pair])


def _cancels_little(
    i: int,
    layers: Sequence[Layer],
    sources: Sequence[core.Source],
    sums: linear.Norms,
    arithmetic: str,
    tolerance: float,
) -> bool:
    """Whether debiasing leaves enough of layer i's own norm. A larger one loses a smaller share, so a floor will do."""
    squares = sources[i].row_squares(threads())
    quartic, trace = moments.inner(squares, squares), sums.traces[i]

    def leaves_enough(norm: float) -> bool:
        left = core.u_centred(norm, quartic, trace, trace, layers[i].n)
        return linear.exact_enough(arithmetic, 0.0, norm, left, 1.0, tolerance)

    if leaves_enough(sums.floors[i]):
        return True
    if layers[i].width > layers[i].n:  # its own block would cost more than starting again
        return False
    reserve(moments.working_bytes([layers[i]], [(0, 0)]), "the covariance of the layers")
    return leaves_enough(linear.block_norms([layers[i]], [sources[i]], [(0, 0)], arithmetic).norms[0, 0])
