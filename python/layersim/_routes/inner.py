"""⟨X, Y⟩ of layers of one width, not centred, with each layer in units of its own."""

import math
from collections.abc import Sequence

from layersim._config import threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._routes import moments, precision
from layersim._types import Pair


def products(layers: Sequence[Layer], blocks: Sequence[Pair]) -> dict[Pair, float]:
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        parts = cluster.each_part(layers, lambda part: _of_part(part, blocks))
    else:
        parts = [_of_part(part, blocks) for part in moments.parts(layers)]
    top = [max((exponents[i] for found, exponents in parts if found[i, i]), default=0) for i in range(len(layers))]
    return {
        (i, j): sum(math.ldexp(found[i, j], e[i] + e[j] - top[i] - top[j]) for found, e in parts) for i, j in blocks
    }


def _of_part(layers: Sequence[Layer], blocks: Sequence[Pair]) -> tuple[dict[Pair, float], list[int]]:
    """Also gives the exponents of the layers' units."""
    sources = [layer.source() for layer in layers]
    arithmetic = "float64" if precision.needs_double(layers) else "float32"
    found: dict[Pair, float] = {}
    for width in {layer.width for layer in layers}:
        group = [i for i, layer in enumerate(layers) if layer.width == width]
        pairs = [(i, j) for i, j in blocks if i in group]
        among = [(group.index(i), group.index(j)) for i, j in pairs]
        for attempt in ("as they are", "scaled"):
            sums = core.inner_products([sources[i] for i in group], among, arithmetic, threads())
            found.update(zip(pairs, sums, strict=True))
            if attempt == "scaled" or all(core.well_within_range(found[i, i]) for i in group):
                break
            for i in group:
                sources[i] = moments.explained([layers[i]], sources[i].scaled, threads())
    return found, [source.exponent for source in sources]
