"""The sample route: passes over the tiles of the layers' Gram matrices, none of which is ever whole."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from layersim._config import thread_count, threads
from layersim._inputs import Layer
from layersim._memory import reserve, workspace
from layersim._native import core
from layersim._progress import tracked
from layersim._routes.moments import explained
from layersim._routes.precision import CYCLES_PER_TERM, ITEM_SIZE
from layersim._types import Floats, Pair

TILE = core.tile_side
# A squared distance under this share of its samples' squared lengths has lost too many digits, and is recomputed.
RELIABLE = {arithmetic: core.reliable_share(arithmetic) for arithmetic in ITEM_SIZE}
MAX_SAMPLES = 2**31 - 1
_BAND_BYTES = 64 * 2**20  # for each layer; wider bands save packing, but little


class TooCoarse(Exception):
    """This arithmetic cannot tell the samples apart. A finer one must be used."""


@dataclasses.dataclass
class Kernel:
    """A function of pairs of samples. cpp/reductions/kernel_sums.hpp describes the fields."""

    kind: str
    layer: int
    other: int = 0
    rate: float = 0.0
    floor: float = 0.0
    offsets: Sequence[float] = (0.0,)
    effects: Floats | None = None
    out: Floats | None = None


class Watch(NamedTuple):
    """Which of a layer's squared distances to count and collect, and how exact they must be."""

    slack: float = 0.0
    low: float = -1.0
    high: float = -1.0
    thinning: int = 1
    capacity: int = 0
    reliable: float = 0.0  # 0 stands for the arithmetic's usual share


class Census(NamedTuple):
    below: int
    at_low: int
    between: int
    at_high: int
    least: float
    values: Floats


class Sums(NamedTuple):
    products: Floats  # for each pair of lines, over the entries above the diagonal
    row_sums: Floats  # line × sample, without the diagonal
    diagonals: Floats  # of linear and product kernels, before offsets and effects
    censuses: list[Census]


def with_geometry(layer: Layer, geometry: str) -> core.Source:
    """The layer with rows of unit length, if the geometry calls for that."""
    if geometry in ("cosine", "correlation"):
        return explained([layer], layer.source().with_unit_rows, geometry == "correlation", threads())
    return layer.source()


def framed(layer: Layer, geometry: str) -> core.Source:
    """The layer as the core is to read it.

    "euclidean" centres it; "cosine" and "correlation" first give its rows unit length; "uncentred" and "precomputed"
    only scale it.
    """
    if layer.distributed:
        from layersim._dask.sources import ClusterSource

        return cast("core.Source", ClusterSource.of(layer, geometry))
    layer = layer.resident()
    source = with_geometry(layer, geometry)
    if geometry in ("cosine", "correlation"):
        return source.near_centred(threads())
    return explained([layer], source.scaled if geometry in ("uncentred", "precomputed") else source.centred, threads())


def shuffled(layer: Layer, widest: int) -> tuple[Layer, NDArray[np.intp]]:
    """The layer in a fixed order in which neighbouring rows are a fair sample, however the data was sorted, unless
    gathering its rows would cost more than an unlucky order could."""
    if layer.n <= 2 * TILE or (layer.n < 12 * TILE and widest > 256):
        return layer, np.arange(layer.n)
    order = core.fixed_shuffle(layer.n)
    return layer.take(order), order


class Grams:
    """The Gram matrices of some layers, in one arithmetic.

    `revisited` ones are kept between passes if they fill under half the usual space for a layer, or half of `room`.
    Those that serve only `distances` may take a quicker product.
    """

    def __new__(cls, sources: Sequence[core.Source], *arguments: Any, **options: Any) -> Any:
        if all(isinstance(source, core.Source) for source in sources):
            return super().__new__(cls)
        from layersim._dask.tiles import ClusterGrams

        return ClusterGrams(sources, *arguments, **options)

    def __init__(
        self,
        sources: Sequence[core.Source],
        arithmetic: str,
        *,
        given: Sequence[bool] | None = None,
        mixed: bool = False,
        distances: bool = False,
        revisited: bool = False,
        room: int = 0,
        extra_bytes: float = 0,
        divisible: bool = False,
    ) -> None:
        self.n: int = sources[0].shape[0]
        if self.n > MAX_SAMPLES:
            raise ValueError(f"measures of pairs of samples take at most {MAX_SAMPLES:,} rows, not {self.n:,}")
        self.arithmetic = arithmetic
        self.exponents = [source.exponent for source in sources]
        self._widths = [0 if given and given[i] else source.shape[1] for i, source in enumerate(sources)]

        modes, self._band, held = _plan(self.n, self._widths, ITEM_SIZE[arithmetic], revisited, room)
        scratch = 8 * min(TILE, self.n) * TILE * len(sources) * min(thread_count(), math.ceil(self.n / TILE) ** 2)
        frames = 24 * sum(self._widths)
        size = held + scratch + frames + 32 * self.n * len(sources) + extra_bytes
        remedy = "pool the features" if 2 * frames > size else "use fewer samples"
        reserve(size, f"comparing all pairs of {self.n:,} samples", remedy, divisible=divisible)

        kept = self._band >= self.n
        self.cycles_per_pass = sum(
            width * CYCLES_PER_TERM[arithmetic]
            for width, mode in zip(self._widths, modes, strict=True)
            if not (kept and mode == "stored")
        )
        """What the products of one pair of samples cost in a further pass."""
        self._grams = [
            core.Gram(source, mode, arithmetic, mixed, seed, distances)
            for seed, (source, mode) in enumerate(zip(sources, modes, strict=True))
        ]

    def __len__(self) -> int:
        return len(self._grams)

    def squares(self, layer: int) -> Floats:
        """Each sample's squared length. Known after the first pass."""
        return self._grams[layer].squares

    def unit(self, layer: int) -> float:
        return self._grams[layer].unit

    def workspace(self, wanted: int) -> int:
        """The bytes for what a pass collects, wherever it runs."""
        return workspace(wanted)

    def sums(
        self,
        kernels: Sequence[Kernel] = (),
        pairs: Sequence[Pair] = (),
        watches: Sequence[Watch] | None = None,
        *,
        row_sums: bool = True,
        group: int = 0,
        split: int = 0,
    ) -> Sums:
        """One pass over all pairs of samples, or those within each `group`, or those on both sides of `split`."""
        usual = RELIABLE[self.arithmetic]
        checks = [(*watch[:-1], watch.reliable or usual) for watch in watches or [Watch()] * len(self)]
        with tracked(self.n * (group or self.n) / 2 * sum(self._widths), "pairs of samples"):
            found = core.kernel_sums(
                self._grams, checks, list(kernels), pairs, row_sums, threads(), self._band, group, split
            )
        if found is None:
            raise TooCoarse
        products, sums, diagonals, censuses = found
        return Sums(products, sums, diagonals, [Census(*census) for census in censuses])

    def neighbors(self, order: NDArray[np.intp], k: int) -> tuple[NDArray[np.int32], int]:
        """The first layer's neighbours, where its i-th row is sample order[i], and how many samples have a tie."""
        with tracked(self.n**2 / 2 * self._widths[0], "neighbours"):
            found = core.nearest_neighbors(self._grams[0], order, k, self._band, threads())
        if found is None:
            raise TooCoarse
        found[0].sort(axis=1)
        return found


def _plan(n: int, widths: Sequence[int], item_size: int, revisited: bool, room: int) -> tuple[list[str], int, int]:
    """Each layer's mode, the samples in a band, and the bytes that the bands take."""
    budget = workspace(max(room, _BAND_BYTES) * min(len(widths), 16))
    keep_whole = revisited and 8 * n * n * len(widths) <= budget / 2
    dear = 32 if n <= 3 * TILE else 512 // item_size  # the width beyond which products cost more than fetching them

    def sized(band: int) -> tuple[list[str], int]:
        rows = min(band, n)
        packed = [(1 if band >= n else 2) * rows * (width * item_size + width // 8 + 32) for width in widths]
        stored = [8 * rows * rows + 4096 * rows * (1 if band >= n else 2)] * len(widths)
        modes = [
            "given" if width == 0 else "stored" if whole < features or (keep_whole and width > dear) else "packed"
            for width, features, whole in zip(widths, packed, stored, strict=True)
        ]
        sizes = [{"given": 0, "packed": a, "stored": b}[mode] for mode, a, b in zip(modes, packed, stored, strict=True)]
        return modes, sum(sizes)

    bands = 1
    while True:
        band = TILE * math.ceil(n / bands / TILE)
        modes, size = sized(band)
        if size <= budget or band == TILE:
            return modes, band, size
        bands = max(bands + 1, int(bands * 1.1))
