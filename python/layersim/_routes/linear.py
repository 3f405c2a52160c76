"""The linear kernel, by whichever route is cheaper and in the cheapest arithmetic that is exact enough."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer
from layersim._memory import planned_limit, within_budget
from layersim._native import core
from layersim._progress import tracked
from layersim._routes import centring, moments, precision, summary
from layersim._routes.centring import Alignment
from layersim._routes.grams import Grams, Kernel, TooCoarse, framed
from layersim._routes.moments import Moments, inner
from layersim._routes.summary import Summary, u_centred_norms
from layersim._types import Floats, Pair

# Beyond this ratio of a layer's biased to its debiased norm, float32's errors would grow too large.
_FLOAT32_CANCELLATION = 2.0
_PLANNING_CYCLES = 2e5  # that the sample route spends in Python
_PILOT_ROWS = 64
_FAR_SLOWER = 4  # times the feature route's cycles, beyond which saving memory is not worth the sample route


def takes_feature_route(
    n: int, widths: Sequence[int], blocks: Sequence[Pair], arithmetic: str = "float32", *, on_cluster: bool = False
) -> bool:
    """The planner: whether multiplying over samples takes fewer cycles than over features, and fits."""
    if n > 4 * sum(widths) and sum(widths) < 512:
        return True
    over_samples, over_features = core.route_cycles(n, widths, blocks, arithmetic)
    if over_samples > over_features + _PLANNING_CYCLES:
        return False
    # A grid can be done a few pairs at a time, but one pair's blocks must fit.
    size = 8 * 3 * max(widths) ** 2
    far_quicker = over_features > _FAR_SLOWER * over_samples
    if on_cluster:
        from layersim._dask import cluster, workers

        if not workers.can_hold(cluster.merging_bytes(size)):
            return far_quicker  # to be refused at once, since the other route's tasks grow as n²
    return within_budget(size) or (far_quicker and size <= planned_limit())


def alignment(
    layers: Sequence[Layer], blocks: Sequence[Pair], debiased: bool, sensitivity: float, *, int16: bool = True
) -> Alignment:
    """`sensitivity` is how much more than a CKA the result feels rounding."""
    n, widths = layers[0].n, [layer.width for layer in layers]
    double = precision.needs_double(layers)
    found = None
    on_cluster = any(layer.distributed for layer in layers)
    if takes_feature_route(n, widths, blocks, "float64" if double else "float32", on_cluster=on_cluster):
        ladder = precision.linear_ladder(double, n, min(widths), sensitivity * (1.5 if debiased else 1), int16)
        found = _over_samples(layers, blocks, debiased, sensitivity, ladder)
    if found is None:
        int16 = int16 and (not debiased or (sensitivity <= 1 and n >= 6 * _PILOT_ROWS))
        # Here a block of depth holds 256 features, and each sample is a lane.
        ladder = precision.linear_ladder(double, max(256, min(widths)), n, sensitivity, int16)
        if debiased and ladder[0] == "int16" and _plainly_too_noisy(layers, blocks):
            del ladder[0]
        found = _over_features(layers, blocks, debiased, sensitivity, ladder)
    return found


class Norms(NamedTuple):
    norms: dict[Pair, float]
    quartics: dict[Pair, float]
    traces: Sequence[float]
    exponents: Sequence[int]
    units: Sequence[float]
    floors: Sequence[float]  # the part of each layer's own squared norm that needs no products: that of the diagonal


def block_norms(
    layers: Sequence[Layer], sources: Sequence[core.Source], blocks: Sequence[Pair], arithmetic: str
) -> Norms:
    with tracked(layers[0].n * moments.terms([layer.width for layer in layers], blocks), "moments"):
        margins, sums = moments.explained(layers, core.moment_norms, sources, blocks, arithmetic, threads())
    exponents, traces, units, floors = zip(*margins, strict=True)
    norms, quartics = (dict(zip(blocks, values, strict=True)) for values in zip(*sums, strict=True))
    return Norms(norms, quartics, traces, exponents, units, floors)


def _mend_noisy_pairs(layers: Sequence[Layer], found: Alignment, units: Sequence[float], debiased: bool) -> bool:
    """Do again the CKAs that int16 was too coarse for, unless they involve every layer."""
    noisy = precision.noisy_pairs(units, found.products, debiased)
    chosen = sorted({i for pair in noisy for i in pair})
    if len(chosen) == len(layers):
        return False
    if noisy:
        pairs = [(chosen.index(i), chosen.index(j)) for i, j in noisy]
        again = alignment([layers[i] for i in chosen], moments.with_diagonal(pairs), debiased, 1, int16=False).products
        # The layers' own norms stay, since their errors partly cancel those of the other pairs.
        for (i, j), (a, b) in zip(noisy, pairs, strict=True):
            scale = math.sqrt(found.products[i, i] * found.products[j, j] / (again[a, a] * again[b, b]))
            found.products[i, j] = again[a, b] * scale
    return True


def from_moments(found: Moments) -> Alignment:
    """Biased."""
    return from_norms(
        {pair: found.squared_norm(*pair) for pair in found.blocks},
        found.quartics,
        [margin.trace for margin in found.margins],
        [margin.exponent for margin in found.margins],
    )


def from_summary(found: Summary, tolerance: float) -> tuple[Alignment, dict[int, float]]:
    """Debiased. Also gives the layers whose terms cancelled by more than the tolerance allows, and the share left."""
    products, sizes, exponents = found.u_centred()
    doubtful = {
        i: products[i, i] / (size or 1.0)
        for i, size in sizes.items()
        if not size * core.moment_rounding <= tolerance * products[i, i]
    }
    return Alignment(products, {}, {i: 2.0 * exponents[i] for i in sizes}, {}), doubtful


def from_norms(
    norms: dict[Pair, float], quartics: dict[Pair, float], traces: Sequence[float], exponents: Sequence[int]
) -> Alignment:
    present = [i for i, j in norms if i == j]
    return Alignment(
        {(i, j): norm if traces[i] > 0 and traces[j] > 0 else 0.0 for (i, j), norm in norms.items()},
        {i: traces[i] for i in present},
        {i: 2.0 * exponent for i, exponent in enumerate(exponents)},
        {i: traces[i] ** 2 / quartics[i, i] for i in present if quartics[i, i] > 0},
    )


def _over_samples(
    layers: Sequence[Layer], blocks: Sequence[Pair], debiased: bool, sensitivity: float, ladder: Sequence[str]
) -> Alignment | None:
    """The feature route. Gives nothing if a debiased score cancels too much for it."""
    n, divisible = layers[0].n, len(blocks) > 3
    lazy = any(layer.lazy for layer in layers)
    if lazy and not debiased:
        return from_moments(moments.collect(layers, blocks, rough=sensitivity == 1, divisible=divisible))
    moments.reserve_blocks(layers, blocks, divisible=divisible)
    tolerance = precision.tolerance(len(ladder) == 1)

    if not lazy:
        # The debiased formula needs each row's length about the exact mean.
        sources = moments.centred_sources(layers) if debiased else [layer.source() for layer in layers]
        for arithmetic in ladder:
            norms, quartics, traces, exponents, units, _ = block_norms(layers, sources, blocks, arithmetic)
            biased = from_norms(norms, quartics, traces, exponents)
            found = biased._replace(products=u_centred_norms(norms, quartics, traces, n)) if debiased else biased
            if not debiased and sensitivity <= 1 and _mend_noisy_pairs(layers, found, units, debiased):
                return found
            if all(
                exact_enough(arithmetic, units[i], biased.products[i, i], found.products[i, i], sensitivity, tolerance)
                for i in biased.traces
            ):
                return found

    found, doubtful = from_summary(summary.collect(layers, blocks), tolerance)
    return None if doubtful else found if lazy else found._replace(effective_rows=biased.effective_rows)


def exact_enough(arithmetic: str, unit: float, norm: float, left: float, sensitivity: float, tolerance: float) -> bool:
    """`left` is what remains of a layer's squared `norm` once the diagonal has been subtracted, if it is."""
    if norm == 0:
        return True
    cancellation = max(1.0, norm / left) if left > 0 else math.inf
    if arithmetic == "float64":
        return cancellation * core.moment_rounding <= tolerance
    if cancellation > _FLOAT32_CANCELLATION:
        return False
    return precision.quiet_enough(
        unit, norm, sensitivity * math.sqrt(cancellation) * (1 + 3 * math.sqrt(cancellation - 1))
    )


def _over_features(
    layers: Sequence[Layer], blocks: Sequence[Pair], debiased: bool, sensitivity: float, ladder: Sequence[str]
) -> Alignment:
    """The sample route."""
    sources = [framed(layer, "euclidean") for layer in layers]
    tolerance = precision.tolerance(len(ladder) == 1)
    for arithmetic in ladder:
        grams = Grams(sources, arithmetic, mixed=arithmetic == "int16" and not debiased, divisible=len(blocks) > 3)
        try:
            products = _tile_products(grams, blocks, debiased, tolerance)
        except TooCoarse:
            continue
        squares = [grams.squares(i) for i in range(len(layers))]
        quartics = {(i, i): inner(a, a) for i, a in enumerate(squares)}
        found = from_norms(products, quartics, [float(a.sum()) for a in squares], grams.exponents)
        units = [grams.unit(i) for i in range(len(layers))]
        del grams
        if arithmetic == "float64":
            break
        if debiased:
            if any(_entries_cancel(a, layers[i].width, products[i, i]) for i, a in enumerate(squares)):
                continue
            units = [precision.debiased_unit(unit, quartics[i, i], products[i, i]) for i, unit in enumerate(units)]
        if (sensitivity <= 1 and _mend_noisy_pairs(layers, found, units, debiased)) or all(
            precision.quiet_enough(unit, products[i, i], sensitivity) for i, unit in enumerate(units)
        ):
            break
    return found


def _plainly_too_noisy(layers: Sequence[Layer], blocks: Sequence[Pair]) -> bool:
    """Whether a few rows already show that most debiased CKAs in int16 would have to be done again."""
    if any(layer.lazy for layer in layers):
        return False
    n = layers[0].n
    rows = core.fixed_shuffle(n)[: max(_PILOT_ROWS, n // 16)]
    grams = Grams([framed(layer.take(rows), "euclidean") for layer in layers], "int16", divisible=len(blocks) > 3)
    growth = n / len(rows)
    found = _tile_products(grams, blocks, True, precision.NARROW_TOLERANCE)
    products = {pair: product * growth**2 for pair, product in found.items()}
    units = [
        # The margin is for luck, and because the coarsest unit of many rows is above that of a few.
        precision.debiased_unit(1.3 * grams.unit(i), growth * inner(grams.squares(i), grams.squares(i)), products[i, i])
        for i in range(len(layers))
    ]
    noisy = {i for pair in precision.noisy_pairs(units, products, True) for i in pair}
    return 2 * len(noisy) > len(layers)


def _tile_products(grams: Grams, blocks: Sequence[Pair], debiased: bool, tolerance: float) -> dict[Pair, float]:
    kernels = [Kernel("linear", i) for i in range(len(grams))]
    if debiased:
        return centring.aligned(*centring.centre(grams, kernels, blocks, True, tolerance), blocks, ()).products
    # The features are centred, and so are their Gram matrices.
    sums = grams.sums(kernels, blocks, row_sums=False)
    return {
        (i, j): 2 * above + inner(sums.diagonals[i], sums.diagonals[j])
        for (i, j), above in zip(blocks, sums.products.tolist(), strict=True)
    }


def _entries_cancel(squares: Floats, width: int, norm: float) -> bool:
    """Entry (i, j) is rounded relative to ‖xᵢ‖‖xⱼ‖, however little of it U-centring leaves. The errors of a long sum's
    subtotals average out."""
    second, first = np.partition(squares, -2)[-2:]
    return bool(first * max(second, 0) > norm * min(max(width / 512, 0.25), 256))
