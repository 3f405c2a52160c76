"""Chooses the passes for some layers, by where they are."""

from collections.abc import Callable, Sequence
from typing import Any

from layersim._config import settings
from layersim._inputs import Layer
from layersim._native import core
from layersim._passes.disk import DiskPasses

ON_DISK = DiskPasses()


def passes_for(layers: Sequence[Layer]) -> DiskPasses | None:
    """None stands for the core's own, which read layers in memory."""
    lazy = [layer for layer in layers if layer.lazy]
    if not any(layer.distributed for layer in lazy):
        return ON_DISK if lazy else None
    from layersim._passes.cluster.passes import ClusterPasses  # Dask is optional, and slow to import

    return ClusterPasses()


def each_part[T](layer: Layer, function: Callable[[Layer], T]) -> list[T]:
    """The function of each run of the layer's rows, in memory and wherever they are."""
    return (passes_for([layer]) or ON_DISK).each_part(layer, function)


def ask_core[T](function: Callable[..., T], layers: Sequence[Layer], *options: Any) -> T:
    """Call one of the core's functions of layers, and put any complaint about one of them into words."""
    try:
        return function(layers, *options, passes_for(layers), settings())
    except core.Undefined as error:
        raise layers[error.args[0]].undefined(*error.args[1:]) from None
