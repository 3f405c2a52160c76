"""The bases of several layers, and the cosines between them: what the CCA family is made of."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from layersim import _parallel
from layersim._config import thread_count
from layersim._inputs import Layer, Undefined
from layersim._memory import reserve
from layersim._routes import moments, rounding
from layersim._routes.bases import CONSTANT, Basis, Reduction, from_gram, from_moments, is_wide, refined
from layersim._routes.linalg import product
from layersim._routes.moments import Moments
from layersim._routes.precision import RESOLUTION, TOLERANCES
from layersim._types import Floats, Pair


def admit(size: int, bases: int, pairs: int, *, rereadable: bool) -> None:
    """Refuse to decompose so many layers of up to `size` dimensions, if that would not fit."""
    matrices = bases + 5 * min(thread_count(), bases) + rereadable * (pairs + bases)
    what = f"decomposing layers of up to {size:,} dimensions"
    reserve(8 * size**2 * matrices, what, "pool the features", divisible=pairs > 1 and rereadable)


class Subspaces:
    """The bases of some layers under some reductions, and the products of each pair of them."""

    def __init__(
        self,
        layers: Sequence[Layer],
        pairs: Sequence[Pair],
        reductions: tuple[Reduction, Reduction],
        own_moments: Callable[[Sequence[Pair]], Moments],
        noise_squares: Callable[[int], Floats | None],
        *,
        rereadable: bool,
        double: bool,
    ) -> None:
        """The reductions are for the first and the second layer of each pair. `own_moments` gives those of the layers'
        own features, which a stream has already, and several measures share. `noise_squares` gives a layer's
        rounding errors."""
        self._layers, self.reductions = layers, reductions
        self.undefined: dict[int, str] = {}
        self.saturated: dict[tuple[int, Reduction], str] = {}  # bases that span all centred vectors, with the cause
        self.all_bases: dict[tuple[int, Reduction], Basis] = {}

        wanted = list(dict.fromkeys(key for pair in pairs for key in zip(pair, reductions, strict=True)))
        wide = {i for i, _ in wanted if rereadable and is_wide(layers[i])}
        size = max(min(layers[i].width, layers[i].n) if i in wide else layers[i].width for i, _ in wanted)
        admit(size, len(wanted), len(pairs), rereadable=rereadable)
        if any(reduction.rtol < RESOLUTION for reduction in reductions) and not rereadable:
            raise ValueError(f"rtol must be at least {RESOLUTION} for a stream, whose moments resolve no less")
        # A layer that is left as it is needs no product with itself.
        own = {(i, i) for i, reduction in wanted if reduction.kind != "none"}
        blocks = sorted(own | {(min(pair), max(pair)) for pair in pairs})
        self._found, places = self._narrow_moments(blocks, wide, own_moments)

        self.tolerances = TOLERANCES[double]
        accuracy = self.tolerances.basis

        # With no more samples than features, noise is as strong in some directions as anything else.
        whitened = dict.fromkeys(i for i, reduction in wanted if reduction.kind != "none")
        noises = {i: noise_squares(i) for i in whitened if layers[i].n > layers[i].width}

        def reduce(key: tuple[int, Reduction]) -> Basis | Undefined:
            i, reduction = key
            if (noise := noises.get(i)) is None or reduction.kind == "none":
                return by_rtol(key)
            # A ridge needs no cut, but its rank says how many correlations there are.
            basis = by_rtol((i, reduction._replace(kind="span") if reduction.kind == "ridge" else reduction))
            if isinstance(basis, Undefined):
                return basis
            if not (basis := rounding.above_noise(basis, noise)).rank:
                return Undefined(layers[i], rounding.ONLY_NOISE)
            ridged = by_rtol(key) if reduction.kind == "ridge" else None
            return dataclasses.replace(ridged, rank=basis.rank) if isinstance(ridged, Basis) else basis

        def by_rtol(key: tuple[int, Reduction]) -> Basis | Undefined:
            i, reduction = key
            try:
                if i in wide:
                    return from_gram(layers[i], reduction, accuracy)
                assert self._found is not None
                if self._found.margins[places[i]].trace == 0:
                    return Undefined(layers[i], CONSTANT)
                basis = from_moments(self._found, places[i], reduction, accuracy)
                inexact = basis.condition > self.tolerances.most_condition or reduction.rtol < RESOLUTION
                if inexact and rereadable and reduction.kind in ("span", "components"):
                    return refined(layers[i], self._found, places[i], reduction)
            except Undefined as error:
                return error
            return basis

        work = 3.0 * size**3 if own or wide else 0
        for key, result in zip(wanted, _parallel.each(reduce, wanted, work), strict=True):
            if isinstance(result, Undefined):
                self.undefined[key[0]] = result.cause
            else:
                self.all_bases[key] = result
        self._places, self.size = places, size
        self._crossed: dict[Pair, Floats] = {}

    def _narrow_moments(
        self, blocks: Sequence[Pair], wide: set[int], own_moments: Callable[[Sequence[Pair]], Moments]
    ) -> tuple[Moments | None, dict[int, int]]:
        narrow = [i for i in range(len(self._layers)) if i not in wide]
        places = {i: place for place, i in enumerate(narrow)}
        if not wide or not narrow:
            return (own_moments(blocks) if narrow else None), places
        blocks = [(places[i], places[j]) for i, j in moments.with_diagonal(blocks) if i in places and j in places]
        return moments.collect([self._layers[i] for i in narrow], blocks), places

    def defined(self, pairs: Sequence[Pair]) -> list[Pair]:
        usable = self.all_bases.keys() - self.saturated.keys()
        return [(i, j) for i, j in pairs if (i, self.reductions[0]) in usable and (j, self.reductions[1]) in usable]

    def bases(self, pair: Pair) -> tuple[Basis, Basis]:
        return self.all_bases[pair[0], self.reductions[0]], self.all_bases[pair[1], self.reductions[1]]

    def cross_stand_ins(self, pairs: Sequence[Pair]) -> None:
        """One more pass, for those of these pairs in which a layer has a stand-in."""
        pairs = [pair for pair in pairs if any(basis.stand_in for basis in self.bases(pair))]
        if not pairs:
            return
        ends = [
            [basis.stand_in or self._layers[i] for i, basis in zip(pair, self.bases(pair), strict=True)]
            for pair in pairs
        ]
        layers = list({id(layer): layer for both in ends for layer in both}.values())
        links = [(layers.index(first), layers.index(second)) for first, second in ends]
        found = moments.collect(layers, sorted({(min(link), max(link)) for link in links}))
        for pair, link in zip(pairs, links, strict=True):
            # This pass chose its own units.
            first, second = (
                found.margins[place].exponents - (0 if basis.stand_in else basis.margin.exponents)
                for place, basis in zip(link, self.bases(pair), strict=True)
            )
            self._crossed[pair] = np.ldexp(found.block(*link), first[:, None] + second)

    def cosines(self, pair: Pair) -> Floats:
        """The first layer's basis, transposed, times the second's."""
        if pair in self._crossed:
            cross = self._crossed[pair]
        else:
            assert self._found is not None
            cross = self._found.block(self._places[pair[0]], self._places[pair[1]])
        for basis in self.bases(pair):
            cross = cross.T if basis.weights is None else product(cross, basis.weights)
        return cross if cross.strides[1] == cross.itemsize and cross.strides[0] > 0 else np.ascontiguousarray(cross)
