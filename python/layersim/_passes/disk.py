"""Passes over layers that are read a block of rows at a time. cpp/passes/passes.hpp describes the methods."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from layersim._config import settings
from layersim._inputs import Layer, as_layer
from layersim._inputs.layer import block_rows
from layersim._native import core
from layersim._passes.totals import Totals, of_part
from layersim._types import Floats

_ROWS_TO_SEARCH = 4096  # for outliers


class DiskPasses:
    """Passes over pairs of samples need no method here, since they read a resident copy."""

    def totals(
        self, job: tuple[Any, ...], layers: Sequence[Any], size: float = 0, earlier: Totals | None = None
    ) -> Totals:
        """`size` is the bytes of the moments. A layer that the core made itself comes as an array."""
        for part in _parts([as_layer(layer, "a basis") for layer in layers]):
            earlier = of_part(job, part, earlier)
        assert earlier is not None
        return earlier

    def each_part[T](self, layer: Layer, function: Callable[[Layer], T]) -> list[T]:
        """The function of each run of rows, in memory."""
        return self.each_joint_part([layer], lambda part: function(part[0]))

    def each_joint_part[T](self, layers: Sequence[Layer], function: Callable[[Sequence[Layer]], T]) -> list[T]:
        """The same for a run of rows in all these layers."""
        return list(map(function, _parts(layers)))

    def resident(self, layer: Layer) -> Layer:
        return layer.resident()

    def gathered(self, layer: Layer) -> Layer:
        return layer.resident()

    def of_first_rows[T](self, layer: Layer, count: int, function: Callable[[Layer], T]) -> T:
        """The function of up to so many rows, in memory."""
        return function(layer.first_rows(min(count, block_rows([layer]))))

    def sample(self, layer: Layer, count: int) -> Floats:
        return self.of_first_rows(layer, count, _values)

    def outliers(self, layer: Layer, effective_share: float) -> list[int]:
        return self.of_first_rows(layer, _ROWS_TO_SEARCH, functools.partial(_outliers, effective_share))

    def can_merge(self, size: float) -> bool:
        return True


def _values(head: Layer) -> Floats:
    return head.values(np.float32 if head.narrow else np.float64)


def _outliers(effective_share: float, head: Layer) -> list[int]:
    return core.deciding_outliers([head], effective_share, None, settings())


def _parts(layers: Sequence[Layer]) -> Iterable[Sequence[Layer]]:
    if not any(layer.lazy for layer in layers):
        return [layers]
    step = block_rows(layers)
    return ([layer.block(start, start + step) for layer in layers] for start in range(0, layers[0].n, step))
