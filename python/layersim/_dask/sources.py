"""A layer on the cluster, in the one origin and scale that all its tiles must share."""

import dataclasses
import functools
from typing import Any

import numpy as np

from layersim._config import threads
from layersim._dask import cluster, workers
from layersim._inputs import Layer
from layersim._routes import moments
from layersim._routes.grams import framed, with_geometry
from layersim._routes.moments import Margin, Moments
from layersim._types import Floats


def read(source: Any, start: int, stop: int) -> Floats:
    """Rows of a `core.Source`, as the core sees them."""
    values = np.empty((min(stop, source.shape[0]) - start, source.shape[1]))
    source.copy_into(start, values, threads())
    return values


def _margin(geometry: str, part: list[Layer]) -> Moments:
    source = framed(part[0], geometry)
    margin = Margin(source.exponent, source.exponents, source.shift, source.residual, source.column_squares(threads()))
    return Moments(part[0].n, [margin], {}, {})


def margin_of(layer: Layer, geometry: str) -> Margin:
    """One pass, which also finds any value that the geometry cannot take."""
    if geometry != "uncentred":
        return cluster.total([layer], functools.partial(_margin, geometry), products=False).margins[0]
    found = margin_of(layer, "euclidean")
    with np.errstate(divide="ignore"):
        sizes = np.log2(np.abs(found.shift) + np.sqrt(found.squares / layer.n)) + found.exponents
    exponent, zeros = int(sizes.max()) if np.isfinite(sizes.max()) else 0, np.zeros(layer.width)
    return Margin(exponent, np.full(layer.width, exponent, np.intc), zeros, zeros, zeros)


def _framed_values(geometry: str, margin: Margin, part: Layer) -> Floats:
    return margin.deviations(read(with_geometry(part, geometry), 0, part.n))


@dataclasses.dataclass(frozen=True)
class ClusterSource:
    """Stands where a `core.Source` would."""

    values: Any  # a Dask array
    exponent: int
    exponents: Any
    shift: Floats
    residual: Floats
    squares: Floats

    @classmethod
    def of(cls, layer: Layer, geometry: str) -> "ClusterSource":
        workers.reserve_for_bands(layer.n, layer.width)
        whole = Layer(layer.data, layer.title)
        margin = margin_of(whole, geometry)
        values = cluster.mapped(whole, functools.partial(_framed_values, geometry, margin), layer.width)
        return cls(values if layer.rows is None else values[layer.rows], *margin)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape  # type: ignore[no-any-return]

    def column_squares(self, _threads: int) -> Floats:
        return self.squares

    def with_gain(self, gain: Floats) -> "ClusterSource":
        return dataclasses.replace(self, values=self.values * gain)

    def transposed_times(self, variables: Floats) -> Floats:
        found = moments.collect([Layer(self.values, "the layer"), Layer(variables, "its components")], [(0, 1)])
        rows, columns = (margin.exponents for margin in found.margins)
        result: Floats = np.ldexp(found.blocks[0, 1], rows[:, None] + columns)
        return result
