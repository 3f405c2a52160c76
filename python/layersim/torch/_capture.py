"""The activations of one model over a data set."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import nn

from layersim._activations import GRADIENTS_FOLDER, Activations, Origin, file_name, origin_file
from layersim._config import memory_limit
from layersim._system import format_size
from layersim.torch import _batches, _running
from layersim.torch._choices import Choices, Loss, OfBatch
from layersim.torch._layers import Layers
from layersim.torch._recorder import Recorder
from layersim.torch._rows import Record, Rows
from layersim.torch._store import FileStore, MemoryStore, Part, size_of
from layersim.torch._transfer import widened

type _Key = tuple[str, str]  # (subfolder, layer)
type _Layers = dict[_Key, Part]


def capture(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    layers: Layers = None,
    features: str | None = None,
    channel_axis: int | None = None,
    sample_axis: int | None = None,
    mask: OfBatch | Literal[False] | None = None,
    segments: OfBatch | None = None,
    size: int | Sequence[int] | None = None,
    outliers: str | None = None,
    preprocess: OfBatch | None = None,
    loss: Loss | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Activations:
    """Run a model in eval mode and collect the outputs of its layers.

    A layer's output is the first tensor that its module returns, unless its name ends in the steps to another, as
    "lstm:1:0" does. A module that runs twice gives two layers, "relu" and "relu#2". The model is left as it was found,
    also after an error.

    Parameters
    ----------
    model : torch.nn.Module
        On any device; batches are moved to it.
    batches : iterable
        Of tensors, (input, label) pairs, or dicts of the model's keyword arguments.
    layers : str, pattern, type, function, or a list of them, optional
        A module's name; a wildcard pattern such as "blocks.*", of which the outermost matches count; a compiled regular
        expression; a module type; or a function of (name, module). By default the model's repeated blocks, or its
        innermost modules if it has none.
    features : {"flatten", "mean", "first", "last", "positions"}, optional
        As in `layersim.features`. By default maps are flattened, and tokens give their unpadded positions.
    channel_axis : int, optional
        As in `layersim.features`. For tokens it defaults to -1.
    sample_axis : {0, 1}, optional
        The input's axis of samples. By default the first, unless the model itself has ``batch_first=False``.
    mask : function of the batch, or False, optional
        Gives the positions that count. A batch's own mask of its padding applies as well, unless this is False.
    segments : function of the batch, optional
        Gives the word that each token belongs to, as in `layersim.features`.
    size : int or sequence of int, optional
        Average each layer's positions down to this shape first.
    outliers : {"drop", "keep"}, optional
        A position is an outlier if, in any of the layers, it is over 3 times as long as its sample's median one. Those
        of token ids are left out of any pooling, and where they are rows, they are marked for `layersim.compare` to
        leave out. "drop" does so for other input too, and "keep" for none.
    preprocess : function, optional
        Takes a whole batch, labels included, and returns the batch that the model, `mask`, `segments` and `loss` see.
    loss : function of (the model's output, the batch), optional
        Gives a loss for each sample. Its gradients with respect to the layers are then collected too.
    save : path, optional
        A new or empty folder, to which each layer is written as NAME.npy batch by batch, its gradients as
        gradients/NAME.npy, and its groups and outliers as rows/NAME.npz. The arrays returned are then memory maps.

    Returns
    -------
    Activations
        A dict of NumPy arrays in the layers' dtype, with bfloat16 widened to float32, and with each row's
        ``groups`` and ``outliers``.

    Raises
    ------
    MemoryError
        If the activations would exceed the `memory` setting and `save` is not given.
    OSError
        If the folder holds other files, or its disk lacks the space.
    """
    choices = Choices(
        layers=layers,
        features=features,
        channel_axis=channel_axis,
        sample_axis=sample_axis,
        mask=mask,
        segments=segments,
        size=size,
        outliers=outliers,
        preprocess=preprocess,
        loss=loss,
    )
    recorder, batches, origins = (
        Recorder(model, choices, "model"),
        _batches.as_batches(batches),
        _Origins(_batches.shuffles(batches)),
    )
    with _running.evaluating(recorder.model):
        parts = _parts(recorder, batches, origins)
        kept = _gather(parts) if save is None else _save(parts, Path(save), origins)
    result = Activations({name: rows.values for (kind, name), rows in kept.items() if kind != GRADIENTS_FOLDER})
    result.gradients = {name: rows.values for (kind, name), rows in kept.items() if kind == GRADIENTS_FOLDER}
    result.origins, result.model = origins.joined(), recorder.name
    return result


class _Origins:
    """Those of each layer, batch by batch."""

    def __init__(self, shuffled: bool) -> None:
        self._shuffle = 0 if shuffled else None
        self._parts: dict[str, list[Origin]] = {}
        self._samples = 0

    def note(self, batch: Any) -> None:
        if self._shuffle is not None:
            self._shuffle = _batches.checksum(batch, self._shuffle)

    def add(self, layers: Mapping[str, Rows]) -> None:
        for name, rows in layers.items():
            self._parts.setdefault(name, []).append(rows.origin(self._samples))
        self._samples += len(next(iter(layers.values())).counts)

    def joined(self) -> dict[str, Origin]:
        origins = {}
        for name, parts in self._parts.items():
            groups, marks, pooled, rounded_as, _ = zip(*parts, strict=True)
            judged = all(each is not None for each in marks)
            outliers = np.concatenate(marks) if judged else None
            origins[name] = Origin(np.concatenate(groups), outliers, sum(pooled), rounded_as[0], self._shuffle)
        return origins


def _parts(recorder: Recorder, batches: Iterable[Any], origins: _Origins) -> Iterator[tuple[_Layers, int]]:
    """Each batch's rows, with the bytes expected from that batch to the end."""

    def run(batch: Any) -> Record | None:
        origins.note(batch)
        return recorder.record(batch)

    for record, batches_left in _batches.results(run, batches):
        layers = recorder.rows_of(record)
        origins.add(layers)
        arrays = {("", name): rows.values for name, rows in layers.items()}
        arrays |= {
            (GRADIENTS_FOLDER, name): rows.gradients for name, rows in layers.items() if rows.gradients is not None
        }
        part = {key: Part(widened(values)) for key, values in arrays.items()}
        del layers, arrays  # or bfloat16 would be held beside its float32
        yield part, size_of(part) * batches_left


def _gather(parts: Iterator[tuple[_Layers, int]]) -> _Layers:
    store, limit = MemoryStore[_Key](), memory_limit()
    for part, expected in parts:
        if store.nbytes + expected > limit:
            raise MemoryError(
                f"the activations need about {format_size(store.nbytes + expected)}, and the memory setting allows "
                f"{format_size(limit)}: pass save= to write them to a folder, or keep less with "
                "layers=, or with features='mean' and channel_axis="
            )
        store.append(part)
    return store.finish()


def _save(parts: Iterator[tuple[_Layers, int]], folder: Path, origins: _Origins) -> _Layers:
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(errno.EEXIST, "save= needs a new or empty folder, so as to mix up nothing", str(folder))
    with ExitStack() as undo:
        _make_folder(folder, undo)
        store = None
        for part, expected in parts:
            if store is None:
                paths = {(kind, name): folder / kind / file_name(name) for kind, name in part}
                for subfolder in {path.parent for path in paths.values()}:
                    _make_folder(subfolder, undo)
                store = FileStore(paths, remedy="save them on a larger disk")
                undo.callback(store.discard)
            store.append(part, expected)
        for name, origin in origins.joined().items():
            if not origin.is_plain:
                path = origin_file(folder / file_name(name))
                _make_folder(path.parent, undo)
                undo.callback(path.unlink, missing_ok=True)
                origin.save(path)
        arrays = {} if store is None else store.finish()
        undo.pop_all()
    return arrays


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        undo.callback(folder.rmdir)
