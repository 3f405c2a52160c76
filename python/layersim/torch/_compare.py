"""Two models on the same batches, scored layer against layer."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from torch import nn

from layersim import _outliers
from layersim._compare import annotated
from layersim._errors import unknown
from layersim._inputs import Cells, Layout, lay_out
from layersim._measures.options import Tolerance
from layersim._measures.scorer import Scorer, UnknownOption, scorers_for
from layersim._measures.table import GRADIENTS, MEASURES
from layersim._progress import BatchBar
from layersim.torch import _batches, _minibatch, _narrowing, _running
from layersim.torch._choices import Choices, Loss, OfBatch
from layersim.torch._exact import ExactScores, Numbered, Plan, title
from layersim.torch._layers import Layers, could_mean_both
from layersim.torch._projection import Projection
from layersim.torch._recorder import Recorder
from layersim.torch._rows import Record, Rows
from layersim.torch._store import Part

T = TypeVar("T")
type PerModel[T] = T | tuple[T, T]


def compare_models(
    model_a: nn.Module,
    model_b: nn.Module | None,
    batches: Iterable[Any],
    *,
    measure: str | list[str] | tuple[str, ...] | None = None,
    pairs: Cells = "all",
    outliers: str | None = None,
    layers: PerModel[Layers] = None,
    features: PerModel[str | None] = None,
    channel_axis: PerModel[int | None] = None,
    sample_axis: PerModel[int | None] = None,
    mask: PerModel[OfBatch | Literal[False] | None] = None,
    segments: PerModel[OfBatch | None] = None,
    size: PerModel[int | Sequence[int] | None] = None,
    preprocess: PerModel[OfBatch | None] = None,
    loss: PerModel[Loss | None] = None,
    spill_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Run two models on the same batches, and score every layer of one against every layer of the other.

    The result is of the whole data set, whatever the batch size, and exact unless there is a `tolerance`. It leaves out
    padding and outlier tokens. The batches are read once, and both models run in eval mode and are left as they were.

    Parameters
    ----------
    model_a, model_b : torch.nn.Module
        They give the rows and the columns. With None for `model_b`, `model_a` is compared with itself.
    batches : iterable
        Of tensors, (input, label) pairs, or dicts of keyword arguments, as for `capture`.
    measure : str or list of str, optional
        By default, debiased CKA. Otherwise as in `layersim.compare`, or "minibatch_cka": the estimate of Nguyen, Raghu
        and Kornblith (2021), which averages debiased HSIC over the batches and keeps no activations.
    pairs : "all", "matched", "adjacent" or list of (row, column)
        As in `layersim.compare`.
    outliers : {"drop", "keep"}, optional
        By default, a token that is over 3 times as long as its text's median one, in any layer of either model, is left
        out of all of them, before any pooling. "drop" does so for other input too, and "keep" for none.
    layers, features, channel_axis, sample_axis, mask, segments, size, preprocess, loss
        As for `capture`. A tuple of two gives each model its own, so several layers for both go in a list. For `size`,
        a tuple of two integers is a height and a width. `loss` is for "gradient_cka".
    spill_dir : path, optional
        Where to make the temporary folder for activations that fit neither in memory nor in a stream. By default the
        system's, which follows ``TMPDIR``.
    **options
        Those of the measures. With `tolerance`, linear CKA and HSIC need neither the activations nor a disk, however
        wide the layers are: each is compressed on its model's device, and `Grid.error` says what that cost.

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
    if measure is None:
        measure, options = "cka", {"debiased": True, **options}
    names = list(measure) if isinstance(measure, list | tuple) else [measure]
    scorers = _scorers(names, options, loss)
    if spill_dir is not None and not Path(spill_dir).is_dir():
        raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
    # A random augmentation that both models share must give both the same batch.
    shared = preprocess if callable(preprocess) else None
    recorders = _recorders(
        model_a,
        model_b,
        layers=layers,
        features=features,
        channel_axis=channel_axis,
        sample_axis=sample_axis,
        mask=mask,
        segments=segments,
        size=size,
        outliers=_outliers.checked(outliers),
        preprocess=None if shared else preprocess,
        loss=loss,
    )
    paired = _minibatch.NAME in names or any(scorer.measure.paired for scorer in scorers)
    batches = _batches.as_batches(batches)

    def run(batch: Any) -> list[dict[str, Rows]] | None:
        batch = batch if shared is None else _batches.prepared(batch, shared, None)
        records = [record for recorder in recorders if (record := recorder.record(batch))]
        if 0 < len(records) < len(recorders):
            raise ValueError("preprocess left one model a batch with no samples: both need the same samples")
        if len(records) == 2 and paired:
            _check_same_tokens(*records)
            records[0].share_outliers_with(records[1])
        return [recorder.rows_of(record) for recorder, record in zip(recorders, records, strict=False)] or None

    with ExitStack() as cleanup:
        for recorder in recorders:
            cleanup.enter_context(_running.evaluating(recorder.model))
        bar = cleanup.enter_context(closing(BatchBar(_batches.count_of(batches))))
        layout = exact = minibatch = None
        dropped, pooled = 0, np.zeros(2, int)
        results = _batches.results(run, batches, bar) if scorers else _narrowing.results(run, recorders, batches, bar)
        for sides, batches_ahead in results:
            if layout is None:
                layout = lay_out(sides[0], None if model_b is None else sides[1], pairs)
                judged = any(rows.outliers is not None for side in sides for rows in side.values())
                # Rows that are whole samples can be judged only beside all the others.
                at_the_end = outliers == "drop" and not judged
                if _minibatch.NAME in names:
                    minibatch = _minibatch.MinibatchCKA(layout, at_the_end)
                if scorers:
                    open_ended = _batches.count_of(batches) is None
                    rounded_as = [rows.rounded_as for side in sides for rows in side.values()]
                    plan = Plan(layout, scorers, options, judged, at_the_end, open_ended, rounded_as)
                    exact = ExactScores(plan, spill_dir, cleanup)
            numbered, left_out = _numbered(layout, sides, paired)
            dropped, pooled = dropped + left_out, pooled + [_pooled_outliers(sides[i]) for i in (0, -1)]
            if exact:
                exact.add(numbered, batches_ahead)
                bar.scoring_seconds = exact.scoring_seconds
            if minibatch:
                minibatch.add({i: rows for i, rows in numbered.items() if i >= 0})
            sides.clear()  # the generator still has the list, and a stream may be about to make its first totals
            del numbered
            if exact and not minibatch and (projections := exact.projections()):
                _project_on_devices(recorders, layout, projections)
        with bar.scoring():
            grids = (exact.grids() if exact else {}) | ({_minibatch.NAME: minibatch.grid()} if minibatch else {})
    dropped += int(pooled.max()) + next(iter(grids.values())).dropped
    grids = annotated(grids, dropped, _model_names(recorders))
    several = isinstance(measure, list | tuple) or any(scorer.varied for scorer in scorers)
    return grids if several else next(iter(grids.values()))


def _scorers(names: Sequence[str], options: Mapping[str, Any], loss: Any) -> list[Scorer]:
    """Check the measures and their options before any model runs."""
    valid = [*MEASURES, _minibatch.NAME]
    for name in names:
        if name not in valid:
            raise unknown("measure", name, valid)
    exact = [name for name in names if name != _minibatch.NAME]
    known = [each for name in exact for each in MEASURES[name].options if each not in GRADIENTS]
    known += Tolerance._fields if exact else ()
    for option in options:
        if option not in known:
            own = [field.name for field in dataclasses.fields(Choices)]
            raise UnknownOption(*unknown("option", option, [*known, *own, "measure", "pairs", "spill_dir"]).args)
    with_gradients = [name for name, measure in MEASURES.items() if measure.needs_gradients]
    asked = [name for name in names if name in with_gradients]
    if asked and None in _for_each_model("loss", loss):
        raise TypeError(f"{asked[0]} needs loss=, a function of (output, batch) that gives each sample's loss")
    if not asked and loss is not None:
        raise TypeError(f"loss= serves only measure={' or '.join(map(repr, with_gradients))}")
    return scorers_for(exact, options) if exact or not names else []


def _for_each_model(name: str, value: Any) -> tuple[Any, Any]:
    is_pair = isinstance(value, tuple if name in ("layers", "size") else tuple | list) and len(value) == 2
    if is_pair and not (name == "size" and all(isinstance(each, int | np.integer) for each in value)):
        return value[0], value[1]
    return value, value


def _recorders(model_a: nn.Module, model_b: nn.Module | None, **given: Any) -> list[Recorder]:
    if model_b is None:
        return [Recorder(model_a, Choices(**given), "model_a")]
    for_a, for_b = ({name: _for_each_model(name, value)[side] for name, value in given.items()} for side in range(2))
    a, b = Recorder(model_a, Choices(**for_a), "model_a"), Recorder(model_b, Choices(**for_b), "model_b")
    if could_mean_both(a.model, a.choices.layers, b.model, b.choices.layers):
        first, second = a.choices.layers, b.choices.layers
        raise ValueError(
            f"layers={(first, second)} is ambiguous, since both models have both: pass {[first, second]} for both "
            f"in each model, or {([first], [second])} for one in each"
        )
    return [a, b]


def _project_on_devices(recorders: Sequence[Recorder], layout: Layout, projections: Mapping[int, Projection]) -> None:
    for side, recorder in enumerate(recorders):
        recorder.reduce_with(
            {layout.names[i]: each for i, each in projections.items() if (i >= len(layout.rows)) == side}
        )


def _model_names(recorders: Sequence[Recorder]) -> tuple[str, str]:
    first, second = recorders[0], recorders[-1]
    if first.name == second.name and first.model is not second.model:
        return f"{first.name} ({first.label})", f"{second.name} ({second.label})"
    return first.name, second.name


def _check_same_tokens(first: Record, second: Record) -> None:
    if first.tokens is not None and second.tokens is not None and not np.array_equal(first.tokens, second.tokens):
        raise ValueError(
            "the two models' tokens differ, so their positions do not correspond: pool the tokens into words with "
            "segments=, or take one row a text with features='mean' or 'last'"
        )


def _pooled_outliers(side: Mapping[str, Rows]) -> int:
    return max(rows.pooled_outliers for rows in side.values())


def _numbered(layout: Layout, sides: Sequence[Mapping[str, Rows]], paired: bool) -> tuple[Numbered, int]:
    """The rows of the layers that some cell uses, without the outliers, and how many those were."""
    used = {i: sides[i >= len(layout.rows)][layout.names[i]] for i in layout.used}
    marks = {i: rows.outliers for i, rows in used.items() if rows.outliers is not None and rows.outliers.any()}
    if paired:
        first = layout.used[0]
        for i, rows in used.items():
            if not np.array_equal(rows.counts, used[first].counts):
                raise ValueError(_mismatch(layout, {each: used[each].counts for each in (first, i)}))
        marks = dict.fromkeys(used, _outliers.of_any(marks.values())) if marks else {}
    numbered = {i: rows.values for i, rows in used.items()}
    numbered |= {~i: rows.gradients for i, rows in used.items() if rows.gradients is not None}
    kept = {i: np.flatnonzero(~each) for i, each in marks.items()}
    parts = {i: Part(rows, kept.get(max(i, ~i))) for i, rows in numbered.items()}
    return parts, max((int(each.sum()) for each in marks.values()), default=0)


def _mismatch(layout: Layout, counts: Mapping[int, Any]) -> str:
    (i, ours), (j, theirs) = counts.items()
    if len(ours) != len(theirs):
        return f"preprocess gave the models batches of {len(ours)} and {len(theirs)} samples: they must be the same"
    sample = int(np.argmax(ours != theirs))
    return (
        f"a sample gives {ours[sample]} rows in {title(layout, i)} but {theirs[sample]} in {title(layout, j)}, so "
        "their rows do not correspond: choose layers= that run along the same positions, match maps with size= and "
        "tokens with segments=, or take one row a sample with features='mean' and channel_axis=-1 (1 for maps), or "
        "with features='flatten'"
    )
