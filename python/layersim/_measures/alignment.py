"""CKA and the measures like it: the cosine between two centred kernels, or their inner product."""

import math
from typing import Any

from layersim._inputs import Undefined
from layersim._measures import formulas
from layersim._measures.formulas import Formula, Products
from layersim._measures.scores import Scores
from layersim._measures.study import Study
from layersim._routes import cross, gaussian, pairwise
from layersim._routes.bases import CONSTANT
from layersim._routes.centring import Alignment
from layersim._routes.gaussian import Width

# Normalising cancels part of the rounding error in a CKA, and none in an HSIC.
_HSIC_SENSITIVITY = 3.2
VANISHING = (
    "is constant, or has a U-centred kernel of zero within rounding (as the identity matrix has), so the debiased "
    "score is undefined: check that the layer is alive, and if it is, use debiased=False"
)


def widths_of(bandwidth: Any = None, sigma: Any = None) -> list[Width]:
    given = sigma if bandwidth is None else bandwidth
    return [Width(value, sigma is None) for value in (given if isinstance(given, list) else [given])]


def _alignments(study: Study, sensitivity: float, kernel: str, debiased: bool, **width: Any) -> list[Alignment]:
    if kernel == "linear":
        return [study.linear(debiased, sensitivity)]
    key = (kernel, debiased, repr(width))
    if key not in study.cache:
        study.cache[key] = (
            gaussian.alignments(study.layers, study.blocks, widths_of(**width), debiased)
            if kernel == "rbf"
            else [pairwise.precomputed(study.layers, study.blocks, debiased)]
        )
    return study.cache[key]  # type: ignore[no-any-return]


def cosines(
    study: Study, found: Alignment, debiased: bool, least: float = 0.0, formula: Formula = formulas.alignment
) -> Scores:
    """`least` is the lowest that the biased score can be: 0 for positive semidefinite kernels."""
    products = found.products
    scores = Scores(effective_rows=found.effective_rows)
    if found.dimensions:
        study.cache["dimensions"] = found.dimensions
    norms = {i: math.sqrt(max(products[i, i], 0.0)) for i in range(len(study.layers))}
    scores.undefined = {i: VANISHING if debiased else CONSTANT for i, norm in norms.items() if norm == 0}
    for i, j in study.defined_pairs(scores.undefined):
        value = (
            float(formula(Products(products[min(i, j), max(i, j)], products[i, i], products[j, j]))) if i != j else 1.0
        )
        scores.values[i, j] = value if debiased else max(least, value)
        chance = 0.0 if debiased else found.traces[i] / norms[i] * found.traces[j] / norms[j] / (study.n - 1)
        scores.chance[i, j] = min(1.0, chance)
    return scores


def cka(study: Study, kernel: str, debiased: bool, **width: Any) -> list[Scores]:
    least = -1.0 if kernel == "precomputed" else 0.0
    return [cosines(study, found, debiased, least) for found in _alignments(study, 1.0, kernel, debiased, **width)]


def hsic(study: Study, kernel: str, debiased: bool, **width: Any) -> list[Scores]:
    n, results = study.n, []
    crossed = None
    if kernel == "linear" and study.rereadable and not study.shared:
        crossed = cross.products(study.layers, study.pairs, debiased, _HSIC_SENSITIVITY)
    for found in [crossed] if crossed else _alignments(study, _HSIC_SENSITIVITY, kernel, debiased, **width):
        scores = Scores(linear_chance={} if debiased or crossed else cosines(study, found, debiased).chance)
        for i, j in study.pairs:
            log_scale = found.log_scales[i] + found.log_scales[j]
            value = float(
                formulas.hsic(Products(found.products[min(i, j), max(i, j)], None, None, n, log_scale, debiased))
            )
            if math.isinf(value):
                first, second = study.layers[i].title, study.layers[j].title
                raise ValueError(f"the HSIC of {first} and {second} is too large for float64: scale them down")
            scores.values[i, j] = value if debiased or kernel == "precomputed" else max(value, 0.0)
        results.append(scores)
    return results


def distance_correlation(study: Study) -> list[Scores]:
    scores = cosines(study, pairwise.distances(study.layers, study.blocks), False, formula=formulas.root_alignment)
    return [Scores(scores.values, undefined=scores.undefined)]


def gradient_cka(study: Study, debiased: bool) -> list[Scores]:
    gradients = [layer.gradient or layer for layer in study.layers]
    try:
        found = pairwise.gradients(study.layers, gradients, study.blocks, debiased)
    except Undefined as error:
        owners = [layer for layer, each in zip(study.layers, gradients, strict=True) if each.title == error.title]
        raise Undefined(owners[0], f"has gradients that are not finite: {error}") if owners else error from None
    scores = cosines(study, found, debiased)
    if not debiased:
        scores.undefined = dict.fromkeys(scores.undefined, "has a constant kernel: its values or gradients do not vary")
    return [scores]
