"""The feature route: centred second moments, which can be merged.

Every figure is in its layer's units: column j has been divided by 2**exponents[j], so that nothing overflows. A column
whose exponent is not the layer's is negligible in any norm of the layer, so only results in the columns' own terms
need `exponents`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from layersim._config import threads
from layersim._inputs import Layer
from layersim._inputs.layer import block_rows
from layersim._memory import reserve
from layersim._native import core
from layersim._progress import progress, tracked
from layersim._routes import precision
from layersim._types import Floats, Pair

T = TypeVar("T")

# Rounding errors of repeated values add up along one sum. Parts of this many rows keep them below CCA's rank cut.
_PART_ROWS = 2**20


class Margin(NamedTuple):
    """One layer's units, mean and spread."""

    exponent: int
    exponents: NDArray[np.intc]
    shift: Floats  # the mean is shift + offset, which together are exact to well below the spread
    offset: Floats
    squares: Floats  # each column's centred sum of squares

    @property
    def trace(self) -> float:
        return float(np.add.reduce(self.squares))

    @property
    def mean(self) -> Floats:
        """In the data's own units."""
        return np.ldexp(self.shift + self.offset, self.exponents)

    def deviations(self, values: Floats) -> Floats:
        """Rows of data, less the mean, in the layer's units."""
        return (np.ldexp(values, -self.exponents) - self.shift) - self.offset


@dataclasses.dataclass
class Moments:
    """Sums over n centred rows x̄ of several layers, with a = ‖x̄‖². Pairs of layers (i, j) have i ≤ j."""

    n: int
    margins: list[Margin]
    blocks: dict[Pair, Floats]  # Σ x̄ᵢ x̄ⱼᵀ
    quartics: dict[Pair, float]  # Σ aᵢ aⱼ; within a few percent unless there are cubics
    cubics: dict[Pair, Floats] | None = None  # Σ x̄ᵢ aⱼ, for both orders of each pair; debiased scores need them

    def block(self, i: int, j: int) -> Floats:
        return self.blocks[i, j] if i <= j else self.blocks[j, i].T

    def squared_norm(self, i: int, j: int) -> float:
        return core.squared_norm(self.blocks[min(i, j), max(i, j)], threads())

    def copy(self) -> Moments:
        return dataclasses.replace(self, blocks={pair: block.copy() for pair, block in self.blocks.items()})

    def absorb(self, other: Moments | None) -> Moments:
        """The moments of both sets of rows. They take over this object's blocks, and leave `other` as it was."""
        if other is None:
            return self
        n = self.n + other.n
        units = [_common_units(*margins) for margins in zip(self.margins, other.margins, strict=True)]
        ours, theirs = self.in_units(units), other.in_units(units)

        margins, gaps = [], []
        weight = self.n * other.n / n
        for mine, base in zip(ours.margins, theirs.margins, strict=True):
            gap = (mine.shift - base.shift) + (mine.offset - base.offset)
            squares = mine.squares + base.squares + weight * gap * gap
            shift, offset = _two_sum(base.shift, base.offset + gap * (self.n / n))
            margins.append(base._replace(shift=shift, offset=offset, squares=squares))
            gaps.append(gap)

        our_quartics, our_cubics = ours._about([gap * (other.n / n) for gap in gaps])
        quartics, cubics = theirs._about([gap * (-self.n / n) for gap in gaps])
        for (i, j), block in ours.blocks.items():
            core.join_block(block, theirs.blocks[i, j], gaps[i] * weight, gaps[j], threads())
        return Moments(
            n,
            margins,
            ours.blocks,
            {pair: value + our_quartics[pair] for pair, value in quartics.items()},
            cubics and our_cubics and {pair: value + our_cubics[pair] for pair, value in cubics.items()},
        )

    def in_units(self, units: Sequence[tuple[int, NDArray[np.intc]]]) -> Moments:
        if all(exponents is margin.exponents or np.array_equal(exponents, margin.exponents)
               for margin, (_, exponents) in zip(self.margins, units, strict=True)):  # fmt: skip
            return self
        steps = [margin.exponents - exponents for margin, (_, exponents) in zip(self.margins, units, strict=True)]
        whole = [2 * (margin.exponent - exponent) for margin, (exponent, _) in zip(self.margins, units, strict=True)]
        return Moments(
            self.n,
            [
                Margin(*unit, np.ldexp(old.shift, step), np.ldexp(old.offset, step), np.ldexp(old.squares, 2 * step))
                for old, unit, step in zip(self.margins, units, steps, strict=True)
            ],
            {(i, j): np.ldexp(block, steps[i][:, None] + steps[j]) for (i, j), block in self.blocks.items()},
            {(i, j): float(np.ldexp(value, whole[i] + whole[j])) for (i, j), value in self.quartics.items()},
            self.cubics and {(i, j): np.ldexp(value, steps[i] + whole[j]) for (i, j), value in self.cubics.items()},
        )

    def _about(self, moves: Sequence[Floats]) -> tuple[dict[Pair, float], dict[Pair, Floats] | None]:
        """The quartics and cubics of x̄ + move."""
        lengths = [inner(move, move) for move in moves]
        traces = [margin.trace for margin in self.margins]
        quartics = {
            (i, j): value + traces[i] * lengths[j] + traces[j] * lengths[i] + self.n * lengths[i] * lengths[j]
            for (i, j), value in self.quartics.items()
        }
        if self.cubics is None:
            return quartics, None
        pulls = {(i, j): np.einsum("ab,b->a", self.block(i, j), moves[j]) for i, j in self.cubics}
        for i, j in quartics:
            quartics[i, j] += 2 * inner(moves[i], self.cubics[i, j] + 2 * pulls[i, j])
            quartics[i, j] += 2 * inner(moves[j], self.cubics[j, i])
        return quartics, {
            (i, j): value + 2 * pulls[i, j] + moves[i] * (traces[j] + self.n * lengths[j])
            for (i, j), value in self.cubics.items()
        }


def inner(a: Floats, b: Floats) -> float:
    """An inner product that leaves BLAS asleep: once woken, its threads spin and slow the core's."""
    return float(a.dot(b) if len(a) <= 4096 else np.einsum("i,i->", a, b))


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _common_units(a: Margin, b: Margin) -> tuple[int, NDArray[np.intc]]:
    if not (a.exponents.any() or b.exponents.any()):
        # Each part fits its units, and so do both, unless their means lie far apart or only those differ.
        gap = np.abs(a.shift - b.shift)
        if gap.max() < 2.0**24 and (a.trace + b.trace > 0) and not ((gap < 2.0**-200) & (gap > 0)).any():
            return 0, a.exponents
    with np.errstate(divide="ignore"):
        sizes = np.maximum(*(np.log2(np.abs(m.shift)) + m.exponents for m in (a, b)))
        top = np.where(sizes > -np.inf, sizes, 0).astype(np.intc)
        gap = np.ldexp(a.shift, a.exponents - top) - np.ldexp(b.shift, b.exponents - top)
        ranges = np.maximum(*(np.log2(np.abs(m.squares)) / 2 + m.exponents for m in (a, b)))
        ranges = np.maximum(ranges, np.log2(np.abs(gap)) + top)
    # Keeping the old units, where they still fit, saves rescaling the blocks.
    if (b.exponents == b.exponent).all() and abs(ranges.max() - b.exponent) < 24:
        live = ranges[ranges > -np.inf]
        if live.min() - b.exponent > -200 and sizes.max() - b.exponent < 100:
            return b.exponent, b.exponents
    return core.choose_exponents(np.floor(ranges), np.floor(sizes))


def with_diagonal(pairs: Iterable[Pair]) -> list[Pair]:
    """The blocks that these pairs of layers need: their own, and each layer's with itself."""
    return sorted({block for i, j in pairs for block in ((i, i), (j, j), (i, j) if i < j else (j, i))})


def entries(widths: Sequence[int], blocks: Iterable[Pair]) -> int:
    return sum(widths[i] * widths[j] for i, j in blocks)


def terms(widths: Sequence[int], blocks: Iterable[Pair]) -> float:
    """The terms that one row adds to the blocks. Symmetry halves those on the diagonal."""
    return sum(widths[i] * widths[j] / (2 if i == j else 1) for i, j in blocks)


def working_bytes(layers: Sequence[Layer], blocks: Sequence[Pair]) -> int:
    widths = [layer.width for layer in layers]
    copies = 2 if _part_rows(layers) < layers[0].n else 1
    return 8 * copies * entries(widths, blocks) + min(layers[0].n, 1024) * 8 * sum(widths)


def explained(layers: Sequence[Layer], call: Callable[..., T], *arguments: Any) -> T:
    """Call the core, and put any complaint about one of the layers into words."""
    try:
        return call(*arguments)
    except core.BadValue as error:
        raise layers[error.args[0]].undefined(error) from None


def centred_sources(layers: Sequence[Layer]) -> list[core.Source]:
    return [explained([layer], layer.source().finely_centred, threads()) for layer in layers]


class Pass(NamedTuple):
    """What one pass of the core finds."""

    moments: Moments
    units: list[float]  # each layer's int16 unit
    norms: dict[Pair, float]  # the blocks' squared norms


def of_sources(
    sources: Sequence[core.Source],
    blocks: Sequence[Pair],
    arithmetic: str = "float64",
    seed: int = 0,
    with_cubics: bool = False,
) -> Pass:
    columns, products = core.moment_blocks(sources, blocks, arithmetic, seed, with_cubics, threads())
    found = Moments(sources[0].shape[0], [Margin(*fields) for fields, _ in columns], {}, {})
    norms, cubics = {}, {}
    for (i, j), (block, norm, quartic, forward, backward) in zip(blocks, products, strict=True):
        found.blocks[i, j], norms[i, j], found.quartics[i, j] = block, norm, quartic
        if forward is not None:
            cubics[i, j], cubics[j, i] = forward, forward if backward is None else backward
    found.cubics = cubics or None
    return Pass(found, [unit for _, unit in columns], norms)


def of_layers(layers: Sequence[Layer], blocks: Sequence[Pair], **options: Any) -> Pass:
    """`of_sources`, for layers in memory."""
    return explained(layers, lambda: of_sources([layer.source() for layer in layers], blocks, **options))


def exact(layers: Sequence[Layer], blocks: Sequence[Pair]) -> Moments:
    """In float64, of layers in memory."""
    return of_layers(layers, blocks).moments


def extended_roughly(total: Moments | None, layers: Sequence[Layer], blocks: Sequence[Pair]) -> Moments:
    """`total` with more rows, in the cheapest arithmetic that keeps a biased linear CKA of them all right.

    Norms only grow as rows are added, so rounding that is small enough now stays so.
    """
    seen = total.n if total else 0
    widths = [layers[i].width for i, j in blocks if i == j]
    for arithmetic in precision.linear_ladder(precision.needs_double(layers), seen + layers[0].n, min(widths)):
        part, units, _ = of_layers(layers, blocks, arithmetic=arithmetic, seed=seen)
        joined = part.absorb(total)
        if arithmetic != "int16" or all(
            precision.quiet_enough(
                np.ldexp(units[i], part.margins[i].exponent - joined.margins[i].exponent), joined.squared_norm(i, i)
            )
            for i, j in blocks
            if i == j
        ):
            break
    return joined


def _part_rows(layers: Sequence[Layer]) -> int:
    return min(_PART_ROWS, block_rows(layers))


def parts(layers: Sequence[Layer], description: str = "moments") -> Iterable[Sequence[Layer]]:
    """The layers in memory, a block of rows at a time."""
    n, step = layers[0].n, _part_rows(layers)
    if n <= step and not any(layer.lazy for layer in layers):
        return [layers]
    starts = progress(range(0, n, step), description=description)
    return ([layer.block(start, start + step) for layer in layers] for start in starts)


def reserve_blocks(layers: Sequence[Layer], blocks: Sequence[Pair], *, divisible: bool) -> None:
    """Refuse moments that are too large for this process, or for the workers that are to find them."""
    widths = [layer.width for layer in layers]
    what, remedy = f"the covariance of layers with up to {max(widths):,} features", "pool the features"
    reserve(working_bytes(layers, blocks), what, remedy, divisible=divisible)
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        cluster.reserve_moments(layers, 8 * entries(widths, blocks), what, remedy)


def collect(
    layers: Sequence[Layer], blocks: Sequence[Pair], *, rough: bool = False, divisible: bool = False
) -> Moments:
    """The moments of any layers, from one pass: exact, or `rough` as in `extended_roughly`."""
    reserve_blocks(layers, blocks, divisible=divisible)
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        return cluster.total(layers, lambda part: collect(part, blocks, rough=rough))
    total = None
    with tracked(layers[0].n * terms([layer.width for layer in layers], blocks), "moments"):
        for part in parts(layers):
            total = extended_roughly(total, part, blocks) if rough else exact(part, blocks).absorb(total)
    assert total is not None
    return total
