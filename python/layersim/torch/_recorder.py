"""One model run on batch after batch, with checks that its rows are those of the samples alone."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from layersim._errors import warn
from layersim.torch import _axes, _batches, _padding, _running
from layersim.torch._blocks import configured_parts, descendants, is_block
from layersim.torch._choices import Choices
from layersim.torch._input import Input, encoder_of
from layersim.torch._layers import Selection, Tap
from layersim.torch._pass import Pass, dense
from layersim.torch._pooling import Pooling, Seen, blaming
from layersim.torch._rows import LoneTokens, Record, Rows
from layersim.torch._running import Call, Dice
from layersim.torch._transfer import Reducer

_PLAINLY_NOT_NOISE = 10  # times the noise floor


class Recorder:
    def __init__(self, model: nn.Module, choices: Choices, label: str) -> None:
        self.model, self.choices, self.label = _running.unwrapped(model, label), choices, label
        with blaming(label):
            self._selection = Selection(self.model, choices.layers)
        self._taps = dict(self._selection.taps)
        self._sample_axis = choices.sample_axis or 0
        if choices.sample_axis is None and _axes.puts_time_first(self.model):
            self._sample_axis = 1
        elif choices.sample_axis is None:
            # A module that says it puts time first can show that the input does, even if it is no chosen layer.
            witnesses = ((name, Tap(each)) for name, each in descendants(self.model) if _axes.puts_time_first(each))
            self._taps = dict(itertools.islice(witnesses, 1)) | self._taps
        self._devices, self._encoder = _running.devices_of(self.model), encoder_of(self.model)
        self._wrapped = [part for part in configured_parts(self.model) if part is not self.model]
        self._seeds = itertools.count(torch.initial_seed())
        self._axes: dict[Call, int] = {}
        self._widths: dict[str, int] | None = None
        self._is_random: bool | None = None  # unknown until the model draws a random number
        self._padding_checked = 0
        self._lone_tokens = LoneTokens(label)
        self._reducers: dict[str, Reducer] = {}
        self._other_reducer: Reducer | None = None

    @property
    def name(self) -> str:
        """What a picture calls the model: its name on the hub, the name of its folder, or that of its class."""
        name = str(getattr(getattr(self.model, "config", None), "name_or_path", ""))
        return (Path(name).name if Path(name).exists() else name) or type(self.model).__name__

    def reduce_with(self, reducers: Mapping[str, Reducer], others: Reducer | None = None) -> None:
        """From the next batch on, only what these make of their layers' rows leaves the model's device.

        A reducer sees the rows after masking and pooling, with the outliers among them. Gradients are not reduced.
        `others` is for the layers that are not named.
        """
        self._reducers, self._other_reducer = dict(reducers), others

    def record(self, batch: Any) -> Record | None:
        """The outputs of every chosen layer, or None for an empty batch, which few models accept."""
        choices, dice = self.choices, Dice(next(self._seeds), self._devices)
        # Leaving inference mode lets gradients flow even where the caller has entered it.
        with torch.inference_mode(False), torch.no_grad():
            batch = _batches.prepared(batch, choices.preprocess, next(iter(self._devices), None))
            given = Input(self.model, batch, self._sample_axis)
            if given.is_empty:
                return None
            if choices.mask is not False:
                _padding.align(given, may_move=choices.loss is None)  # a loss sees the batch as it came

            pooling = Pooling(choices, self.label, given, batch, self._reducer_of)
            run = Pass(self._selection, self._taps, choices, self.label, given, pooling, self._axes)
            with dice.cast() as drew:
                self._forward(run, given, batch)
                if self._is_random is None and drew():
                    self._check_randomness(run, given, dice)
            self._settle_axes(run, given, dice)
            layers = self._named(run)
            if choices.mask is not False and not self._is_random:
                self._check_padding(layers.values(), given, dice)
            return pooling.record(layers, self._lone_tokens)

    def rows_of(self, record: Record) -> dict[str, Rows]:
        with blaming(self.label):
            rows = record.take_rows()
            self._check_widths({name: each.width for name, each in rows.items()})
        return rows

    def _layer_name(self, call: Call) -> str:
        return _name_of(call) or ("output" if self._selection.is_default else "")

    def _reducer_of(self, call: Call) -> Reducer | None:
        name = self._layer_name(call)
        if (reducer := self._reducers.get(name, self._other_reducer)) is None:
            return None

        def reduce(rows: torch.Tensor) -> torch.Tensor:
            if self._widths and rows.shape[1] != self._widths.get(name):
                return rows[:, :0]  # `rows_of` is about to refuse the batch
            # Under the model's or the caller's autocast, a product would be rounded to 16 bits.
            with torch.no_grad(), torch.autocast(rows.device.type, enabled=False):
                return reducer(rows)

        return reduce

    def _forward(self, run: Pass, given: Input, batch: Any) -> None:
        loss = self.choices.loss
        with torch.set_grad_enabled(loss is not None), ExitStack() as hooks:
            if loss is not None:
                hooks.enter_context(_running.without_reentrant_checkpoints())
            hooks.enter_context(_running.watching(self._taps, run.visit))
            for part in self._wrapped:
                hooks.enter_context(part.register_forward_pre_hook(given.follow, with_kwargs=True))
            if self._encoder is not None:
                hooks.enter_context(self._encoder.register_forward_hook(run.end_of_encoder))
            # Further passes need the input as it was, whatever the model does to it in place.
            result = _batches.call(self.model, _batches.prepared(given.given, None, None))
            run.close()  # a loss may run modules again, and so does a checkpointed backward pass
            if loss is not None:
                run.differentiate(loss(result, batch))

    def _outputs(self, given: Any, calls: Iterable[Call], dice: Dice) -> dict[Call, torch.Tensor]:
        """Of a further pass, as the modules return them."""
        outputs, wanted = {}, set(calls)

        def keep(call: Call, output: Any) -> None:
            if call in wanted and output is not None:
                outputs[call] = dense(output).clone()

        with dice.cast(), _running.watching(self._taps, keep):
            _batches.call(self.model, _batches.prepared(given, None, None))
        return outputs

    def _check_randomness(self, run: Pass, given: Input, dice: Dice) -> None:
        """Some models draw numbers that only training uses, so two passes must show that they matter."""
        last = list(run.seen)[-1:]
        first, second = (self._outputs(given.given, last, dice._replace(seed=dice.seed + step)) for step in (1, 2))
        floor = _running.noise_floor(self.model)
        self._is_random = any(call not in second or _differ(first[call], second[call]) > floor for call in first)
        if self._is_random:
            warn(
                f"{self.label} is random in eval mode, so its rows depend on torch's seed and on the batching, though "
                "each model starts a batch from the same random state: turn its randomness off, or put its noise in "
                "the batch, as ViT-MAE takes it under 'noise'"
            )

    def _settle_axes(self, run: Pass, given: Input, dice: Dice) -> None:
        if not (doubtful := {call: seen for call, seen in run.seen.items() if seen.axis is None}):
            return
        main, after = given.main, {}
        if isinstance(main, torch.Tensor):
            other = _axes.with_first_sample_changed(main, given.sample_axis if main.ndim > 1 else 0)
            after = self._outputs(_batches.map_arrays(lambda x: other if x is main else x, given.given), doubtful, dice)
        floor = _running.noise_floor(self.model)
        for call, seen in doubtful.items():
            axis = _axes.axis_of_change(seen.output, after.get(call), seen.candidates, floor)
            if axis is None:
                run.reject(
                    call,
                    f"no axis of its output, of shape {tuple(seen.output.shape)}, runs over the {given.samples} "
                    f"samples alone: {_axes.TIME_FIRST}; if it mixes the samples of a batch, use another batch size",
                )
            else:
                seen.axis = self._axes[call] = axis

    def _named(self, run: Pass) -> dict[str, Seen]:
        """The chosen layers by name. The default choice says which it had to leave out."""
        selection = self._selection
        ran = {call: seen for call, seen in run.seen.items() if call[0] in selection.taps}
        if run.rejected and not ran:
            raise ValueError(next(f"{self.label}, layer {call[0]!r}: {cause}" for call, cause in run.rejected.items()))
        with blaming(self.label):
            order = selection.in_order(list(ran))
        run.pooling.lay_out([ran[call] for call in order])
        left_out = {_name_of(call): cause for call, cause in run.rejected.items()}
        if selection.is_default:
            if any(seen.gives_positions for seen in ran.values()):
                heads = [call for call in order if ran[call].is_head]
                order = [call for call in order if call not in heads]
                left_out |= dict.fromkeys(map(_name_of, heads), "it has no row for each position")
            idle = selection.taps.keys() - {name for name, _ in (*ran, *run.rejected)}
            left_out |= {
                name: "it never ran" for name, tap in selection.taps.items() if name in idle and is_block(tap.module)
            }
        if left_out and self._widths is None:
            names = ", ".join(map(repr, list(left_out)[:5])) + (", …" if len(left_out) > 5 else "")
            first, cause = next(iter(left_out.items()))
            warn(f"{self.label}: the default layers leave out {names} (of {first!r}, {cause}): choose with layers=")
        return {self._layer_name(call): ran[call] for call in order}

    def _check_padding(self, layers: Iterable[Seen], given: Input, dice: Dice) -> None:
        """Run the most padded sample alone, and again whenever one has twice as much padding."""
        sample, padding = _padding.most_padded(given)
        # Of a second text, which only a part of the model sees, it is not known how to cut the padding.
        padded = {
            seen.call: seen
            for seen in layers
            if seen.padding is not None
            and (seen.packed or seen.sequences is given.source or seen.sequences is given.target)
        }
        if not padded or not isinstance(given.given, Mapping) or padding <= 2 * self._padding_checked:
            return
        self._padding_checked = padding
        try:
            alone = self._outputs(_padding.alone(given, sample), padded, dice)
        except RuntimeError, ValueError, IndexError, AssertionError:  # the model takes one length only
            return
        gaps = {call: _differ(*seen.beside(alone[call], sample)) for call, seen in padded.items() if call in alone}
        floor, worst = _running.noise_floor(self.model), max(gaps, key=gaps.__getitem__, default=None)
        if worst is None or gaps[worst] <= floor:
            return
        sequences = padded[worst].sequences
        remedy = "" if sequences is None or sequences.is_padded_at_the_end else "pad on the right, or "
        message = (
            f"{self.label}: padding changes the other positions of layer {_name_of(worst)!r} by {gaps[worst]:.1%}, so "
            f"the scores depend on the batching: {remedy}use batches that need no padding, such as of one sample each"
        )
        if gaps[worst] > _PLAINLY_NOT_NOISE * floor:
            raise ValueError(message)
        warn(message)

    def _check_widths(self, widths: dict[str, int]) -> None:
        self._widths = self._widths or widths
        for name in {**self._widths, **widths}:
            before, now = self._widths.get(name), widths.get(name)
            if before is None or now is None:
                raise ValueError(f"layer {name!r} runs for some batches only, so leave its module out of layers=")
            if before != now:
                raise ValueError(
                    f"layer {name!r} has {now} features in this batch and had {before} before: for inputs of varying "
                    "size pass features='mean' or 'positions', with channel_axis=1 for maps or -1 for tokens"
                )


def _name_of(call: Call) -> str:
    name, count = call
    return f"{name}#{count}" if count > 1 else name


def _differ(first: torch.Tensor, second: torch.Tensor) -> float:
    """The mean relative difference along the last axis, in which no long row outweighs the others."""
    if first.shape != second.shape:
        return np.inf
    first, second = first.float(), second.float()
    sizes = torch.maximum(first.norm(dim=-1), second.norm(dim=-1))
    return float(((first - second).norm(dim=-1) / sizes).nan_to_num(0.0).mean())
