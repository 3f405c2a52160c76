"""Two models on the same batches, scored layer against layer."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from torch import nn

from layersim._errors import unknown
from layersim._inputs import Cells, Layout, lay_out
from layersim._measures.request import Request, UnknownOption, requests_for
from layersim._measures.table import GRADIENTS, MEASURES
from layersim.torch import _batches, _minibatch
from layersim.torch._exact import ExactScores, Numbered, title
from layersim.torch._layers import Layers, could_mean_both
from layersim.torch._recorder import Choices, Loss, OfBatch, Record, Recorder

T = TypeVar("T")
PerModel: TypeAlias = T | tuple[T, T]


def compare_models(
    model_a: nn.Module,
    model_b: nn.Module | None,
    batches: Iterable[Any],
    *,
    measure: str | list[str] | tuple[str, ...] = "cka",
    pairs: Cells = "all",
    layers: PerModel[Layers] = None,
    features: PerModel[str | None] = None,
    channel_axis: PerModel[int | None] = None,
    mask: PerModel[OfBatch | Literal[False] | None] = None,
    segments: PerModel[OfBatch | None] = None,
    size: PerModel[int | Sequence[int] | None] = None,
    preprocess: PerModel[OfBatch | None] = None,
    loss: PerModel[Loss | None] = None,
    spill_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Run two models on the same batches, and score every layer of one against every layer of the other.

    The result is that of `layersim.compare` on what `capture` gives for each model: exact over the whole data set,
    whatever the batch size. The batches are read once, and both models run in eval mode and are left as they were.

    Parameters
    ----------
    model_a, model_b : torch.nn.Module
        They give the rows and the columns. With None for `model_b`, `model_a` is compared with itself.
    batches : iterable
        Of tensors, (input, label) pairs, or dicts of keyword arguments, as for `capture`.
    measure : str or list of str
        As in `layersim.compare`, or "minibatch_cka": the estimate of Nguyen, Raghu and Kornblith (2021), which averages
        debiased HSIC over the batches and keeps no activations.
    pairs : "all", "matched" or list of (row, column)
        As in `layersim.compare`.
    layers, features, channel_axis, mask, segments, size, preprocess, loss
        As for `capture`. A tuple of two gives each model its own, so several layers for both go in a list. For `size`,
        a tuple of two integers is a height and a width. `loss` is for "gradient_cka".
    spill_dir : path, optional
        Where to make the temporary folder for activations that fit neither in memory nor in a stream. By default the
        system's, which follows ``TMPDIR``.
    **options
        Those of the measures.

    Returns
    -------
    Grid, or a dict of them for a list of measures or a sequence of bandwidths

    Raises
    ------
    ValueError
        If the layers' rows do not correspond, as when the models tokenise a text differently.
    OSError
        If activations must go to a disk that lacks the space.

    Examples
    --------
    >>> compare_models(teacher, student, loader, layers=("encoder.layer.*", "blocks.*")).plot()
    """
    names = list(measure) if isinstance(measure, list | tuple) else [measure]
    requests = _requests(names, options, loss)
    if spill_dir is not None and not Path(spill_dir).is_dir():
        raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
    # A random augmentation that both models share must give both the same batch.
    shared = preprocess if callable(preprocess) else None
    chosen = (layers, features, channel_axis, mask, segments, size, None if shared else preprocess, loss)
    recorders = _recorders(model_a, model_b, chosen)
    paired = _minibatch.NAME in names or any(request.measure.paired for request in requests)

    def run(batch: Any) -> list[Record] | None:
        batch = batch if shared is None else _batches.prepared(batch, shared, None)
        records = [record for recorder in recorders if (record := recorder.record(batch))]
        if 0 < len(records) < len(recorders):
            raise ValueError("preprocess left one model a batch with no samples: both need the same samples")
        return records or None

    with ExitStack() as cleanup:
        for recorder in recorders:
            cleanup.enter_context(recorder.evaluating())
        layout = exact = minibatch = None
        for records, batches_ahead in _batches.results(run, _batches.as_batches(batches)):
            if layout is None:
                layout = lay_out(records[0].activations, None if model_b is None else records[1].activations, pairs)
                exact = ExactScores(layout, requests, options, spill_dir, cleanup) if requests else None
                minibatch = _minibatch.MinibatchCKA(layout) if _minibatch.NAME in names else None
            numbered = _numbered(layout, records, paired)
            if exact:
                exact.add(numbered, batches_ahead)
            if minibatch:
                minibatch.add({i: rows for i, rows in numbered.items() if i >= 0})
            del records, numbered  # or they would be held through the next batch
        grids = (exact.grids() if exact else {}) | ({_minibatch.NAME: minibatch.grid()} if minibatch else {})
    several = isinstance(measure, list | tuple) or any(request.varied for request in requests)
    return grids if several else next(iter(grids.values()))


def _requests(names: Sequence[str], options: Mapping[str, Any], loss: Any) -> list[Request]:
    """Check the measures and their options before any model runs."""
    valid = [*MEASURES, _minibatch.NAME]
    for name in names:
        if name not in valid:
            raise unknown("measure", name, valid)
    exact = [name for name in names if name != _minibatch.NAME]
    known = [each for name in exact for each in MEASURES[name].options if each not in GRADIENTS]
    for option in options:
        if option not in known:
            own = [field.name for field in dataclasses.fields(Choices)]
            raise UnknownOption(*unknown("option", option, [*known, *own, "measure", "pairs", "spill_dir"]).args)
    if "gradient_cka" in names and None in _for_each_model("loss", loss):
        raise TypeError("gradient_cka needs loss=, a function of (output, batch) that gives each sample's loss")
    if "gradient_cka" not in names and loss is not None:
        raise TypeError("loss= serves only measure='gradient_cka'")
    return requests_for(exact, options) if exact or not names else []


def _for_each_model(name: str, value: Any) -> tuple[Any, Any]:
    is_pair = isinstance(value, tuple if name in ("layers", "size") else tuple | list) and len(value) == 2
    if is_pair and not (name == "size" and all(isinstance(each, int | np.integer) for each in value)):
        return value[0], value[1]
    return value, value


def _recorders(model_a: nn.Module, model_b: nn.Module | None, chosen: Sequence[Any]) -> list[Recorder]:
    given = dict(zip((field.name for field in dataclasses.fields(Choices)), chosen, strict=True))
    if model_b is None:
        return [Recorder(model_a, Choices(**given), "model_a")]
    for_a, for_b = zip(*(_for_each_model(name, value) for name, value in given.items()), strict=True)
    a, b = Recorder(model_a, Choices(*for_a), "model_a"), Recorder(model_b, Choices(*for_b), "model_b")
    if could_mean_both(a.model, a.choices.layers, b.model, b.choices.layers):
        first, second = a.choices.layers, b.choices.layers
        raise ValueError(
            f"layers={(first, second)} is ambiguous, since both models have both: pass {[first, second]} for both "
            f"in each model, or {([first], [second])} for one in each"
        )
    return [a, b]


def _numbered(layout: Layout, records: Sequence[Record], paired: bool) -> Numbered:
    """The rows of the layers that some cell uses, once they are known to stand for the same things."""
    used = layout.used
    sources = {i: (records[i >= len(layout.rows)], layout.names[i]) for i in used}
    if paired:
        first, last = records[0].tokens, records[-1].tokens
        if first is not None and last is not None and not np.array_equal(first, last):
            raise ValueError(
                "the two models' tokens differ, so their positions do not correspond: pool the tokens into words with "
                "segments=, or take one row a text with features='mean' or 'last'"
            )
        counts = {i: record.rows_per_sample[name] for i, (record, name) in sources.items()}
        for i in used:
            if not np.array_equal(counts[i], counts[used[0]]):
                raise ValueError(_mismatch(layout, {each: counts[each] for each in (used[0], i)}))
    activations = {i: record.activations[name] for i, (record, name) in sources.items()}
    return activations | {~i: record.gradients[name] for i, (record, name) in sources.items() if record.gradients}


def _mismatch(layout: Layout, counts: Mapping[int, Any]) -> str:
    (i, ours), (j, theirs) = counts.items()
    if len(ours) != len(theirs):
        return f"preprocess gave the models batches of {len(ours)} and {len(theirs)} samples: they must be the same"
    sample = int(np.argmax(ours != theirs))
    return (
        f"a sample gives {ours[sample]} rows in {title(layout, i)} but {theirs[sample]} in {title(layout, j)}, so "
        "their rows do not correspond: match maps with size= and tokens with segments=, or take one row a sample with "
        "features='mean'"
    )
