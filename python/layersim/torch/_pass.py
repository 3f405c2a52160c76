"""One forward pass: the layers' outputs as the hooks see them, and their gradients."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from layersim.torch import _axes
from layersim.torch._choices import Choices
from layersim.torch._input import Input
from layersim.torch._layers import Selection, Tap
from layersim.torch._pooling import Pooling, Seen, blaming
from layersim.torch._running import Call, Output
from layersim.torch._transfer import copy_of


def dense(output: Output) -> torch.Tensor:
    """A detached tensor of real numbers. Packed sequences are padded, with samples first."""
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output, batch_first=True)[0].detach()
    if output.is_complex() or output.layout != torch.strided:
        raise TypeError("its output is complex or sparse, and the measures take dense real values")
    return output.detach().dequantize() if output.is_quantized else output.detach()


class Pass:
    def __init__(
        self,
        selection: Selection,
        taps: Mapping[str, Tap],
        choices: Choices,
        label: str,
        given: Input,
        pooling: Pooling,
        known_axes: Mapping[Call, int],
    ) -> None:
        """The `taps` may be more than the selection's: the others only show whether the samples are where expected."""
        self._selection, self._taps, self._choices, self._label = selection, taps, choices, label
        self._given, self._known_axes = given, known_axes
        self.pooling = pooling
        self._is_open, self._after_encoder = True, False
        self.seen: dict[Call, Seen] = {}
        self.rejected: dict[Call, str] = {}

    def visit(self, call: Call, output: Output | None) -> torch.Tensor | None:
        name = call[0]
        with blaming(self._label, name):
            if self._is_open and name in self._selection.taps:
                self._see(call, output)
            elif self._is_open:
                self._witness(call, output)
        if self._choices.loss is None or output is None or name not in self._selection.taps or call in self.rejected:
            return None
        values = output.data if isinstance(output, PackedSequence) else self._for_each_sample(name, output)
        if not values.is_floating_point():
            raise ValueError(f"{self._label}: layer {name!r} has dtype {values.dtype}, which has no gradient")
        # An added zero has the layer's own gradient, even in a frozen model or before an in-place ReLU. A checkpoint
        # that runs the layer again must meet one too.
        zero = values.new_zeros(()).expand(values.shape).requires_grad_()
        if self._is_open:
            self.seen[call].probe = zero
        return values + zero

    def end_of_encoder(self, *_: Any) -> None:
        self._after_encoder = True

    def close(self) -> None:
        self._is_open = False

    def _for_each_sample(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """An embedding of the positions is shared by all the samples."""
        shared = isinstance(self._taps[name].module, nn.Embedding) and values.ndim == 3 and len(values) == 1
        return values.expand(self._given.samples, -1, -1) if shared and not self._given.sample_axis else values

    def _see(self, call: Call, output: Output | None) -> None:
        if output is None:
            return self.reject(call, "its output holds no tensor")
        (name, _), given = call, self._given
        tap, returned = self._taps[name], dense(output)
        values = self._for_each_sample(name, returned)
        packed = output if isinstance(output, PackedSequence) else None
        time_first = not packed and not tap.path and _axes.puts_time_first(tap.module)
        expected = 0 if packed or values.ndim < 3 else 1 if time_first else given.sample_axis
        candidates = _axes.candidates(values.shape, given.samples, time_first=time_first, expected=expected)
        if not candidates:
            which = "second" if expected else "first"
            cause = f"its output has shape {tuple(values.shape)}, whose {which} axis is not the {given.samples} samples"
            if time_first and len(values) == given.samples:
                raise ValueError(f"{cause}: {_axes.TIME_FIRST}")
            return self.reject(call, f"{cause}: if its part of the model has samples of its own, pass that part alone")

        # A module's own word is no proof while the batch is as long as a sequence, since the input may have time first.
        plain = candidates == [expected] and not (time_first and len(values) == given.samples)
        axis = candidates[0] if plain or packed or values is not returned or given.samples == 1 else None
        if self._known_axes.get(call) in candidates:
            axis = self._known_axes[call]
        module_name = name.rsplit(":", len(tap.path))[0]
        sequences = given.sequences_for(module_name, self._after_encoder) if values.ndim == 3 else None
        seen = self.seen[call] = Seen(call, tap.module, values, candidates, axis, sequences, packed)
        choices = self._choices
        if axis is None or sequences or packed or choices.loss or choices.outliers == "drop":
            seen.output = copy_of(values)
        else:
            self.pooling.finish(seen)
        return None

    def _witness(self, call: Call, output: Output | None) -> None:
        """A module that puts time first, and is no chosen layer."""
        samples = self._given.samples
        if not isinstance(output, torch.Tensor) or output.ndim != 3 or len(output) != samples or samples == 1:
            return
        if output.shape[1] != samples:
            self.reject(
                call,
                f"it puts time first, and has as many steps as there are samples: {_axes.TIME_FIRST}, and if not, 0",
            )
        elif call not in self._known_axes:
            self.seen[call] = Seen(call, self._taps[call[0]].module, output.detach().clone(), [1], None, None)

    def reject(self, call: Call, cause: str) -> None:
        """The default choice goes on without a layer that has no rows, unless the input itself is in doubt."""
        self.seen.pop(call, None)
        in_doubt = _axes.TIME_FIRST in cause
        if in_doubt or not self._selection.is_default:
            raise ValueError(cause if self._is_open else f"{self._label}, layer {call[0]!r}: {cause}")
        self.rejected[call] = cause

    def differentiate(self, losses: object) -> None:
        samples = self._given.samples
        if not isinstance(losses, torch.Tensor) or losses.shape[:1] != (samples,):
            got = f"shape {tuple(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
            raise ValueError(
                f"{self._label}: loss must return a tensor with a loss for each of the batch's {samples} samples, "
                f"not {got}: use reduction='none'"
            )
        # In eval mode samples do not interact, so row i of the total's gradient is the gradient of sample i's loss.
        probes = {call: seen.probe for call, seen in self.seen.items() if seen.probe is not None}
        if losses.requires_grad and probes:
            gradients = torch.autograd.grad(losses.sum(), list(probes.values()), allow_unused=True)
            for seen, gradient in zip(map(self.seen.__getitem__, probes), gradients, strict=True):
                packed = gradient is not None and seen.packed
                seen.gradient = dense(packed._replace(data=gradient)) if packed else gradient
