"""Cuts layers into parts of the same rows, and runs tasks on them with one core each."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from layersim._config import config, settings
from layersim._errors import require
from layersim._inputs import Layer, as_layer
from layersim._memory import limit_kept_memory
from layersim._passes.cluster import workers
from layersim._system import worker

dask, da, distributed = (require(module, "dask") for module in ("dask", "dask.array", "distributed"))

T = TypeVar("T")

# A part's moments cost as much to merge as a few hundred rows do to multiply.
_FEWEST_ROWS = 2048
_FAN_IN = 4
_MAPPED_ITEM_SIZE = 16  # a float64 result, and the float64 values that it is made from


def _on_one_core[T](function: Callable[..., T], precision: Any, *arguments: Any) -> T:
    limit_kept_memory(worker.current())
    token = worker.assumed.set(worker.PROVIDED_FOR)
    try:
        # A worker runs one task for each of its cores already.
        with config(threads=1, precision=precision, progress=False):
            return function(*arguments)
    finally:
        worker.assumed.reset(token)


def confined[T](function: Callable[..., T]) -> Callable[..., T]:
    """The function as a worker is to run it."""
    return functools.partial(_on_one_core, function, settings().precision)


def _key(name: str) -> str:
    return f"layersim-{name}-{uuid.uuid4().hex}"


def task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Only `arguments` are searched for other tasks, so bind everything else to `function`."""
    return dask.delayed(confined(function))(*arguments, dask_key_name=_key(name))


def compute(tasks: Any) -> Any:
    return dask.compute(tasks)[0]


def as_finished(tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Each task's number and result. To send them all at once, a worker would have to hold them all."""
    numbers = {future: number for number, future in enumerate(distributed.get_client().compute(tasks))}
    for future in distributed.as_completed(numbers):
        yield numbers.pop(future), future.result()


def tree(tasks: Sequence[Any], merge: Callable[..., Any], fan_in: int = _FAN_IN) -> Any:
    """A task that merges the results of these, a few at a time and in a fixed order, so that the bits repeat."""
    while True:
        tasks = [task("merge", merge, *tasks[start : start + fan_in]) for start in range(0, len(tasks), fan_in)]
        if len(tasks) == 1:
            return tasks[0]


def in_rows(array: Any, rows: int) -> Any:
    """The array in chunks of this many whole rows."""
    shape = (rows, *array.shape[1:])
    if not isinstance(array, da.Array):
        return da.from_array(array, shape, name=False)
    return array.rechunk(shape, **workers.rechunk_options())


def chunks(array: Any) -> list[Any]:
    return list(array.to_delayed().ravel())


def part_rows(layers: Sequence[Layer], item_size: int = 4) -> int:
    """Whole chunks of the first Dask array where they fit, so that its rows stay on their workers."""
    for layer in (layer for layer in layers if layer.distributed):
        size = math.prod(layer.data.chunksize) * layer.data.dtype.itemsize
        workers.reserve(2 * size, f"cutting a chunk of {layer.title} into parts", "make the array with smaller chunks")
    row_bytes = sum(layer.width * max(layer.data.dtype.itemsize, item_size) for layer in layers)
    most = max(1, workers.part_bytes() // row_bytes)
    chunk = max(1, *next(layer for layer in layers if layer.distributed).data.chunks[0])
    if chunk > most:
        return math.ceil(chunk / math.ceil(chunk / most))
    wanted = min(_FEWEST_ROWS, layers[0].n // workers.cores())
    return int(chunk * max(1, min(wanted, most) // chunk))


def loaded(layer: tuple[str, bool, str | None], first_row: int, values: Any) -> Layer:
    """A chunk as a layer that knows its place, for messages."""
    title, bfloat16, rounded_as = layer
    part = as_layer(values, title).resident()
    part.bfloat16 |= bfloat16
    part.first_row, part.rounded_as = first_row, rounded_as
    return part


def loader(layer: Layer) -> Callable[..., Layer]:
    """`loaded` for this layer, which leaves its values behind."""
    return functools.partial(loaded, (layer.title, layer.bfloat16, layer.rounded_as))


def _with_layers[T](
    function: Callable[[list[Layer]], T], loaders: Sequence[Callable[..., Layer]], *arguments: Any
) -> T:
    first_row, *values = arguments
    return function([load(first_row, each) for load, each in zip(loaders, values, strict=True)])


def on_parts(name: str, layers: Sequence[Layer], function: Callable[[list[Layer]], Any]) -> list[Any]:
    """A task for each run of rows, which calls the function with those rows of every layer."""
    rows = part_rows(layers)
    workers.reserve_for_graphs(layer.data for layer in layers)
    layers = [layer if layer.distributed else layer.resident() for layer in layers]
    call = functools.partial(_with_layers, function, list(map(loader, layers)))
    columns = [chunks(in_rows(layer.data if layer.rows is None else layer.data[layer.rows], rows)) for layer in layers]
    return [task(name, call, *part) for part in zip(itertools.count(0, rows), *columns)]


def mapped(layer: Layer, function: Callable[[Layer], Any], width: int) -> Any:
    """The float64 Dask array that the function makes of each run of the layer's rows."""
    array = in_rows(layer.data, part_rows([layer], _MAPPED_ITEM_SIZE))
    load = functools.partial(loader(layer), 0)
    return array.map_blocks(
        confined(lambda values: function(load(values))),
        chunks=(array.chunks[0], width),
        drop_axis=range(2, array.ndim) or None,
        new_axis=1 if array.ndim == 1 else None,
        meta=np.empty((0, 0)),
        name=_key("rows"),
    )
