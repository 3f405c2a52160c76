"""The activations of one model over a data set."""

import errno
import os
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from torch import nn

from layersim._config import memory_limit
from layersim._system import format_size
from layersim.torch import _batches
from layersim.torch._layers import Layers
from layersim.torch._recorder import Choices, Loss, OfBatch, Recorder
from layersim.torch._store import FileStore, MemoryStore, size_of

_Key: TypeAlias = tuple[str, str]  # (subfolder, layer)
_Part: TypeAlias = dict[_Key, NDArray[Any]]
_GRADIENTS = "gradients"


class Activations(dict[str, NDArray[Any]]):
    """A dict of layer names to arrays of samples × features, ready for `layersim.compare`.

    Attributes
    ----------
    gradients : dict
        For each layer, the gradients of each sample's loss, in the layer's shape. Empty unless `loss` was given.
    """

    gradients: dict[str, NDArray[Any]]


def capture(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    layers: Layers = None,
    features: str | None = None,
    channel_axis: int | None = None,
    mask: OfBatch | Literal[False] | None = None,
    segments: OfBatch | None = None,
    size: int | Sequence[int] | None = None,
    preprocess: OfBatch | None = None,
    loss: Loss | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Activations:
    """Run a model in eval mode and collect the outputs of its layers.

    A layer's output is the first tensor that its module returns. A module that runs twice gives two layers, "relu" and
    "relu#2". The model is left as it was found, also after an error.

    Parameters
    ----------
    model : torch.nn.Module
        On any device; batches are moved to it.
    batches : iterable
        Of tensors, (input, label) pairs, or dicts of the model's keyword arguments, with samples along the first axis.
    layers : str, pattern, type, function, or a list of them, optional
        A module's name; a wildcard pattern such as "blocks.*", of which the outermost matches count; a compiled regular
        expression; a module type; or a function of (name, module). By default the model's repeated blocks, or its
        innermost modules if it has none.
    features : {"flatten", "mean", "last", "positions"}, optional
        As in `layersim.features`. By default maps are flattened, and masked tokens give their kept positions.
    channel_axis : int, optional
        As in `layersim.features`. For masked tokens it defaults to -1.
    mask : function of the batch, or False, optional
        Gives the positions that count. A batch's "attention_mask" applies as well, unless this is False.
    segments : function of the batch, optional
        Gives the word that each token belongs to, as in `layersim.features`.
    size : int or sequence of int, optional
        Average each layer's positions down to this shape first.
    preprocess : function, optional
        Takes a whole batch, labels included, and returns the batch that the model, `mask`, `segments` and `loss` see.
    loss : function of (the model's output, the batch), optional
        Gives a loss for each sample. Its gradients with respect to the layers are then collected too.
    save : path, optional
        A new or empty folder, to which each layer is written as NAME.npy batch by batch, and its gradients as
        gradients/NAME.npy. The arrays returned are then memory maps of those files.

    Returns
    -------
    Activations
        A dict of NumPy arrays in the layers' dtype, with bfloat16 widened to float32.

    Raises
    ------
    MemoryError
        If the activations would exceed the `memory` setting and `save` is not given.
    OSError
        If the folder holds other files, or its disk lacks the space.
    """
    choices = Choices(layers, features, channel_axis, mask, segments, size, preprocess, loss)
    recorder, batches = Recorder(model, choices, "model"), _batches.as_batches(batches)
    with recorder.evaluating():
        parts = _parts(recorder, batches)
        arrays = _gather(parts) if save is None else _save(parts, Path(save))
    result = Activations({name: rows for (kind, name), rows in arrays.items() if kind != _GRADIENTS})
    result.gradients = {name: rows for (kind, name), rows in arrays.items() if kind == _GRADIENTS}
    return result


def _parts(recorder: Recorder, batches: Iterable[Any]) -> Iterator[tuple[_Part, int]]:
    """Each batch's rows, with the bytes expected from that batch to the end."""
    for record, batches_left in _batches.results(recorder.record, batches):
        kinds = {"": record.activations, _GRADIENTS: record.gradients}
        part = {(kind, name): rows for kind, layers in kinds.items() for name, rows in layers.items()}
        yield part, size_of(part) * batches_left


def _gather(parts: Iterator[tuple[_Part, int]]) -> _Part:
    store, limit = MemoryStore[_Key](), memory_limit()
    for part, expected in parts:
        if store.nbytes + expected > limit:
            raise MemoryError(
                f"the activations need about {format_size(store.nbytes + expected)}, and the memory setting allows "
                f"{format_size(limit)}: pass save= to write them to a folder, or keep less with layers= or features="
            )
        store.append(part)
    return store.finish()


def _save(parts: Iterator[tuple[_Part, int]], folder: Path) -> _Part:
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(errno.EEXIST, "save= needs a new or empty folder, so as to mix up nothing", str(folder))
    with ExitStack() as undo:
        _make_folder(folder, undo)
        store = None
        for part, expected in parts:
            if store is None:
                # A module's name may hold any character but a dot.
                paths = {key: folder / key[0] / f"{urllib.parse.quote(key[1], safe='# ')}.npy" for key in part}
                for subfolder in {path.parent for path in paths.values()}:
                    _make_folder(subfolder, undo)
                store = FileStore(paths, remedy="save them on a larger disk")
                undo.callback(store.discard)
            store.append(part, expected)
        arrays = {} if store is None else store.finish()
        undo.pop_all()
    return arrays


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        undo.callback(folder.rmdir)
