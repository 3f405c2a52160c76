"""The noise that rounding to 16 bits or fewer leaves in a layer, and bases without the directions made of it."""

import dataclasses

import numpy as np

from layersim._inputs import Layer
from layersim._inputs.layer import COARSE_FLOATS, block_rows
from layersim._routes.bases import Basis
from layersim._routes.linalg import eigenpairs, product
from layersim._types import Floats

# In units of the rounding's variance. Pure noise reads up to (1 + √(p/n))², and in BERT, GPT-2 and SmolLM2 the weakest
# real direction reads 7.
_LEAST_VARIANCE = 4
_EXPONENT_BITS = np.uint32(0x7F800000)  # of a float32
_CACHED_VALUES = 2**16

ONLY_NOISE = "varies no more than its own rounding does, so it has no direction to correlate: compute it in float32"


def noise_squares(layer: Layer) -> Floats | None:
    """Each column's expected sum of squared rounding errors, Σ ulp² / 12, if the layer was rounded coarsely."""
    if layer.rounded_as is None:
        return None
    if layer.distributed:
        from layersim._dask import cluster

        return np.sum(cluster.each_part([layer], lambda part: _noise_squares(part[0], str(layer.rounded_as))), axis=0)  # type: ignore[no-any-return]
    return _noise_squares(layer, layer.rounded_as)


def _noise_squares(layer: Layer, rounded_as: str) -> Floats:
    fraction_bits, least_exponent = COARSE_FLOATS[rounded_as]
    total, step, few = np.zeros(layer.width), block_rows([layer]), max(1, _CACHED_VALUES // layer.width)
    for start in range(0, layer.n, step):
        block = layer.block(start, start + step)
        for first in range(0, block.n, few):
            powers = (block.block(first, first + few).values(np.float32).view(np.uint32) & _EXPONENT_BITS).view(
                np.float32
            )
            powers = np.maximum(powers, 2.0**least_exponent, dtype=np.float64)
            total += np.einsum("ij,ij->j", powers, powers)
    return np.ldexp(total, -2 * fraction_bits) / 12


def above_noise(basis: Basis, noise: Floats) -> Basis:
    """The part of an orthonormal basis in which the layer varies by more than its rounding. Its rank may be 0."""
    scales = np.ldexp(np.sqrt(noise), -basis.margin.exponents)
    errors = basis.in_features(np.eye(basis.rank)) * scales[:, None]  # of each basis vector, from each column
    if np.einsum("ij,ij->", errors, errors) * _LEAST_VARIANCE < 1:
        return basis
    shares, vectors = eigenpairs(product(errors, errors))
    real = shares * _LEAST_VARIANCE <= 1
    if real.all():
        return basis
    return dataclasses.replace(
        basis, weights=basis.combined(vectors[:, real]) if real.any() else None, rank=int(real.sum())
    )
