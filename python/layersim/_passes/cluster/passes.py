"""Passes over Dask arrays, as tasks on the active cluster."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layersim._host import NEEDS
from layersim._inputs import Layer, as_layer
from layersim._passes.cluster import neighbors, tasks, workers
from layersim._passes.cluster.tiles import ClusterGrams
from layersim._passes.disk import DiskPasses
from layersim._passes.totals import ColumnStats, RowPass, Totals, of_part

_FAN_IN = 2  # moments are large, and a merge holds all of its inputs beside their total


def _merging_bytes(moments: float) -> float:
    return (_FAN_IN + 1) * moments


def _of_part(job: tuple[Any, ...], size: float, part: Sequence[Layer]) -> tuple[Any, ...]:
    workers.make_room(_merging_bytes(size))
    totals = of_part(job, part)
    # The core pads its rows. Dask would copy such arrays each time that it stores or sends them.
    return tuple(totals._replace(products=list(map(np.ascontiguousarray, totals.products))))


def _merged(size: float, *parts: tuple[Any, ...]) -> tuple[Any, ...]:
    workers.make_room(_merging_bytes(size))
    return tuple(functools.reduce(Totals.merged, [Totals(*part) for part in parts]))


class ClusterPasses(DiskPasses):
    grams = ClusterGrams

    def totals(
        self, job: tuple[Any, ...], layers: Sequence[Any], size: float = 0, earlier: Totals | None = None
    ) -> Totals:
        layers = [as_layer(layer, "a basis") for layer in layers]
        if not any(layer.distributed for layer in layers):
            return super().totals(job, layers, size, earlier)
        what, remedy = NEEDS["covariance"]
        workers.reserve(_merging_bytes(size), what.format(max(layer.width for layer in layers)), remedy)
        workers.reserve_for_graphs((layer.data for layer in layers), _merging_bytes(size))
        parts = tasks.on_parts("moments", layers, functools.partial(_of_part, job, size))
        return Totals(*tasks.compute(tasks.tree(parts, functools.partial(_merged, size), _FAN_IN))).merged(earlier)

    def each_joint_part[T](self, layers: Sequence[Layer], function: Callable[[Sequence[Layer]], T]) -> list[T]:
        results: list[T] = tasks.compute(tasks.on_parts("part", layers, function))
        return results

    def resident(self, layer: Layer) -> Layer:
        if not layer.distributed:
            return layer.resident()
        workers.reserve_for_bands(layer.n, layer.width)
        return layer

    def neighbors(self, layer: Layer, k: int, geometry: str) -> tuple[Any, int, Any]:
        return neighbors.find(layer, k, neighbors.admitted_rows(layer, k), self._transform(layer, geometry))

    def ranks(self, layer: Layer, targets: Any) -> Any:
        rows = neighbors.admitted_rows(layer, targets.shape[1])
        return neighbors.ranks(layer, targets, rows, self._transform(layer, "euclidean"))

    def _transform(self, layer: Layer, geometry: str) -> tuple[Any, ...]:
        (stats,) = self.totals(RowPass("column_stats", geometry=geometry), [layer]).columns
        if geometry == "euclidean" and not ColumnStats(*stats).squares.any():
            raise layer.undefined("no_neighbors", 0, 0)
        return geometry, stats, None, None

    def of_first_rows[T](self, layer: Layer, count: int, function: Callable[[Layer], T]) -> T:
        if not layer.distributed:
            return super().of_first_rows(layer, count, function)
        result: T = tasks.compute(
            tasks.on_parts("sample", [layer], lambda part: function(part[0].first_rows(count)))[0]
        )
        return result

    def can_merge(self, size: float) -> bool:
        return workers.can_hold(_merging_bytes(size))
