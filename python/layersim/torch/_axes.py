"""Which axis of a layer's output runs over the samples.

The shape usually tells. Where it does not, one sample of the batch is changed, to see where the output changes.
"""

from typing import Any

import torch
from torch import nn

TIME_FIRST = "if the model's input has time first, pass sample_axis=1"
# Changing one sample may move the others by this share of its own change, as a batch's statistics do.
_MOST_LEAK = 0.5


def puts_time_first(module: nn.Module) -> bool:
    """Recurrent and attention modules say so. A transformer's layers, and stacks of them, go by their attention."""
    if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder):
        module = module.layers[0]
    return not getattr(getattr(module, "self_attn", module), "batch_first", True)


def candidates(shape: torch.Size, samples: int, *, time_first: bool, expected: int) -> list[int]:
    """The axes that are as long as the batch, the likelier first. `time_first` is what the module itself says."""
    axes = [0] if len(shape) < 3 else [1] if time_first and len(shape) == 3 else [expected, 1 - expected]
    return [axis for axis in axes if shape[axis] == samples]


def with_first_sample_changed(values: torch.Tensor, axis: int) -> torch.Tensor:
    """It becomes a copy of the sample least like it, which the model is sure to accept."""
    changed = values.clone()
    samples = changed.movedim(axis, 0)
    differences = (samples != samples[0]).reshape(len(samples), -1).sum(1)
    samples[0] = samples[int(differences.argmax())] if differences.any() else samples[0].flip(-1)
    return changed


def axis_of_change(before: torch.Tensor, after: Any, axes: list[int], noise: float) -> int | None:
    """Of these axes, the one along which only the first entry has changed."""
    if not isinstance(after, torch.Tensor) or after.shape != before.shape:
        return None
    change = (after.float() - before.float()).abs().nan_to_num(0.0, 0.0)

    def leak(axis: int) -> float:
        own, *others = change.movedim(axis, 0).flatten(1).amax(1).tolist()
        return 0.0 if max(others) <= noise * own else float(max(others) / own) if own else float("inf")

    best = min(axes, key=leak)
    return best if leak(best) < _MOST_LEAK else None
