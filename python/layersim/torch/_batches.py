"""The forms that a batch can take, and how a model is called on each."""

import copy
import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import Dataset, IterableDataset, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from layersim._progress import BatchBar, progress

Result = TypeVar("Result")
_LABEL_KEYS = ("label", "labels")
_CHECKED_VALUES = 1024  # of each sample


def as_batches(batches: Any) -> Iterable[Any]:
    """Iterating over a tensor or a data set would yield samples, whose first axis would then pass for the batch."""
    if isinstance(batches, torch.Tensor | np.ndarray | Mapping | PackedSequence):
        return [batches]
    if isinstance(batches, Dataset) and not isinstance(batches, IterableDataset):
        raise TypeError("batches is a data set of single samples: wrap it in a torch.utils.data.DataLoader")
    if not isinstance(batches, Iterable) or isinstance(batches, str):
        raise TypeError(f"batches must be a DataLoader or another iterable of batches, not {type(batches).__name__}")
    return batches


def shuffles(batches: Any) -> bool:
    """Whether it is a loader that gives its samples in another order each time."""
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", None) or getattr(batches, "sampler", None)
    random = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
    return isinstance(sampler, random) or getattr(sampler, "shuffle", False) is True


def checksum(batch: Any, earlier: int) -> int:
    """Of a batch as it came and of those before it, from a few values of each sample."""
    tensor = next(tensors_in(batch), None)
    if tensor is None:
        texts = batch if isinstance(batch, tuple | list) else []
        return zlib.crc32(repr([each for each in texts if isinstance(each, str | tuple | list)]).encode(), earlier)
    values = tensor.data.reshape(len(tensor.data), tensor.data[:1].numel())
    return zlib.crc32(on_host(values[:, :: 1 + values.shape[1] // _CHECKED_VALUES]).tobytes(), earlier)


def count_of(batches: Iterable[Any]) -> int | None:
    try:
        return len(batches)  # type: ignore[arg-type]
    except TypeError:  # generators, and loaders of an IterableDataset
        return None


def results[Result](
    run: Callable[[Any], Result | None], batches: Iterable[Any], bar: BatchBar | None = None
) -> Iterator[tuple[Result, int]]:
    """Each batch's result, if it has one, and how many such batches to plan for from that one on.

    Only the first batch looks ahead, which is enough to refuse a job early. Later ones vary in length, and should not
    end a job that would have fitted.
    """
    total, first = count_of(batches), True
    for batch in bar.counted(batches) if bar else progress(batches, total=total, description="batches"):
        if (result := run(batch)) is not None:
            yield result, (total or 1) if first else 1
            first = False
        del result  # or it would be held through the next batch
    if first:
        raise ValueError("batches holds no samples (a generator or an iterator can be used only once)")


def tensors_in(value: Any) -> Iterator[torch.Tensor | PackedSequence]:
    """The tensors within nested tuples, lists and mappings, in order, without the scalars."""
    if isinstance(value, PackedSequence):
        yield value
    elif isinstance(value, torch.Tensor):
        if value.ndim:
            yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples, lists and mappings with each tensor and numeric array changed."""
    if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        return change(value)
    if isinstance(value, PackedSequence):  # whose batch sizes must stay on the CPU
        return PackedSequence._make(item if item is value.batch_sizes else map_arrays(change, item) for item in value)
    if isinstance(value, Mapping):
        # A shallow copy keeps what a tokeniser's result knows beyond its items, such as word_ids.
        changed = copy.copy(value) if isinstance(value, MutableMapping) else dict(value)
        for key, item in value.items():
            changed[key] = map_arrays(change, item)
        return changed
    if isinstance(value, tuple | list):
        items = [map_arrays(change, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def prepared(batch: Any, preprocess: Callable[[Any], Any] | None, device: torch.device | None) -> Any:
    """One model's own copy of a batch, so that work done in place reaches neither the other model nor the caller."""
    batch = map_arrays(lambda array: array.copy() if isinstance(array, np.ndarray) else array.detach().clone(), batch)
    if preprocess is not None:
        batch = preprocess(batch)
    return map_arrays(lambda array: torch.as_tensor(array, device=device), batch)


def _is_several(value: Any) -> bool:
    return isinstance(value, tuple | list) and not isinstance(value, PackedSequence)


def on_host(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)


def takes(module: torch.nn.Module, argument: str) -> bool:
    return argument in inspect.signature(module.forward).parameters


def input_of(batch: Any) -> Any:
    """The part of a batch that goes to the model."""
    given = batch[0] if _is_several(batch) and batch else batch
    if next(tensors_in(given), None) is None:
        raise TypeError(
            f"a batch's input is of type {type(given).__name__} and holds no tensor: batches must be tensors, "
            "(input, label) pairs or dicts of tensors, or become one of those through preprocess="
        )
    return given


def by_name(model: torch.nn.Module, given: Any) -> Any:
    """Several arguments under the names that the model gives them, which say what each is."""
    if not _is_several(given):
        return given
    parameters = list(inspect.signature(model.forward).parameters.values())[: len(given)]
    if len(parameters) < len(given) or any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in parameters):
        return given
    return {each.name: item for each, item in zip(parameters, given, strict=True)}


def call(model: torch.nn.Module, given: Any) -> Any:
    """Run the model on the input of a batch."""
    if _is_several(given):
        return model(*given)
    if not isinstance(given, Mapping):
        return model(given)
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    keywords = {key: item for key, item in given.items() if key in parameters or (takes_any and key not in _LABEL_KEYS)}
    return model(**keywords) if keywords else model(given)
