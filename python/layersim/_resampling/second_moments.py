"""Shuffles that compute only the block between the layers, and resamples that read only the rows they leave out."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer, Undefined
from layersim._measures.formulas import Products
from layersim._measures.request import Request
from layersim._measures.study import Study
from layersim._resampling.groups import Indices
from layersim._routes import linear, moments
from layersim._routes.bases import Basis, Reduction
from layersim._routes.linalg import product
from layersim._routes.moments import Moments
from layersim._routes.summary import Summary, with_cubics
from layersim._stream.study import StreamStudy, placeholder
from layersim._studies import conclude

_PAIR = (0, 1)
_BLOCKS = moments.with_diagonal([_PAIR])
# When less than this share of a sum is left, subtraction has cost it too many digits.
_LEAST_LEFT = 1e-3


def _value(request: Request, study: Study) -> float:
    return conclude(study, request, request.score(study), advise=False)[0]


def afresh(request: Request, layers: Sequence[Layer]) -> float:
    """Any measure, reusing nothing."""
    return _value(request, Study(layers, [_PAIR]))


def of_rows(request: Request, layers: Sequence[Layer], kept: NDArray[np.bool_]) -> float:
    return afresh(request, [layer.take(np.flatnonzero(kept)) for layer in layers])


def shuffled_covariance(request: Request, layers: Sequence[Layer], orders: Iterable[Indices]) -> Iterator[float]:
    """Biased linear CKA or HSIC."""
    x, y = layers
    own = linear.from_moments(moments.collect(layers, [(0, 0), (1, 1)]))
    log_scale, formula = sum(own.log_scales.values()), request.measure.formula
    assert formula is not None
    for order in orders:
        cross = moments.collect([x, y.take(order)], [_PAIR])
        # This pass chose its own units.
        value, exponent = cross.squared_norm(*_PAIR), 2 * sum(margin.exponent for margin in cross.margins)
        value *= 2 ** (exponent - log_scale)
        yield formula(Products(value, own.products[0, 0], own.products[1, 1], x.n, log_scale))


def _spelt_out(basis: Basis, layer: Layer) -> tuple[Basis, Layer]:
    """The same basis as columns of its own, which need no weights."""
    columns = basis.stand_in.values() if basis.stand_in else basis.margin.deviations(layer.values())
    stand_in = Layer(columns if basis.weights is None else product(columns.T, basis.weights), layer.title)
    changes = {
        "weights": None,
        "stand_in": stand_in,
        "loadings": lambda mixture: basis.loadings(basis.combined(mixture)),
    }
    return dataclasses.replace(basis, **changes), stand_in  # type: ignore[arg-type]


def shuffled_bases(request: Request, layers: Sequence[Layer], orders: Iterable[Indices]) -> Iterator[float]:
    """The CCA family, regression and Procrustes, with each layer whitened once."""
    study = Study(layers, [_PAIR])
    request.score(study)
    # The measure finds these bases in the study again, and only their product changes.
    (key,) = (key for key in study.cache if isinstance(key, tuple) and isinstance(key[0], Reduction))
    found, _ = study.cache[key]
    (first, _), (second, rows) = map(_spelt_out, found.bases(_PAIR), layers)
    found.all_bases.update({(0, key[0]): first, (1, key[1]): second})
    for order in orders:
        second.stand_in = rows.take(order)
        found.cross_stand_ins([_PAIR])
        yield _value(request, study)


class Remainders:
    """Scores most of the rows from the moments of them all, less those of the others."""

    def __init__(self, request: Request, layers: Sequence[Layer]) -> None:
        self._request, self._layers = request, layers
        self._debiased = request.options.get("debiased", False)
        self._total = self._moments(layers)

    def _moments(self, layers: Sequence[Layer]) -> Moments:
        return with_cubics(layers, _BLOCKS) if self._debiased else moments.collect(layers, _BLOCKS)

    def score(self, kept: NDArray[np.bool_]) -> float:
        dropped = self._moments([layer.take(np.flatnonzero(~kept)) for layer in self._layers])
        left = _negated(dropped).absorb(self._total)
        if self._is_sound(left):
            layers = [placeholder(layer.title, left.n, layer.width, False) for layer in self._layers]
            totals = Summary(_BLOCKS, left, [np.empty((0, layer.width)) for layer in layers])
            with contextlib.suppress(Undefined):  # the rows themselves may show otherwise
                return _value(self._request, StreamStudy(layers, [_PAIR], totals))
        return of_rows(self._request, self._layers, kept)

    def _is_sound(self, left: Moments) -> bool:
        total = self._total
        return all(
            np.all(np.ldexp(new.squares, 2 * (new.exponents - old.exponents)) >= _LEAST_LEFT * old.squares)
            and math.ldexp(left.quartics[i, i], 4 * (new.exponent - old.exponent)) >= _LEAST_LEFT * total.quartics[i, i]
            for i, (new, old) in enumerate(zip(left.margins, total.margins, strict=True))
        )


def _negated(found: Moments) -> Moments:
    """The same rows with a weight of −1 each, which merging takes away."""
    return Moments(
        -found.n,
        [margin._replace(squares=-margin.squares) for margin in found.margins],
        {pair: np.negative(block, out=block) for pair, block in found.blocks.items()},
        {pair: -value for pair, value in found.quartics.items()},
        found.cubics and {pair: -value for pair, value in found.cubics.items()},
    )
