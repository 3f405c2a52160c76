"""One model run on one batch, with its layers' outputs turned into rows."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from layersim._errors import unknown
from layersim._features import HOWS, Recipe
from layersim.torch import _batches
from layersim.torch._layers import Layers, Selection

OfBatch: TypeAlias = Callable[[Any], Any]
Loss: TypeAlias = Callable[[Any, Any], torch.Tensor]
Rows: TypeAlias = dict[str, NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Choices:
    """The options that each model can have for itself, as `capture` describes them."""

    layers: Layers
    features: str | None
    channel_axis: int | None
    mask: OfBatch | Literal[False] | None
    segments: OfBatch | None
    size: int | Sequence[int] | None
    preprocess: OfBatch | None
    loss: Loss | None

    def __post_init__(self) -> None:
        if self.features is not None and self.features not in HOWS:
            raise unknown("way to make features", self.features, HOWS)
        for name in ("mask", "segments", "preprocess", "loss"):
            value = getattr(self, name)
            if not (value is None or callable(value) or (name == "mask" and value is False)):
                raise TypeError(
                    f"{name} must be a function, since each batch needs its own, not {type(value).__name__}"
                )


@dataclasses.dataclass
class Record:
    """What one batch gave."""

    activations: Rows
    gradients: Rows
    rows_per_sample: dict[str, NDArray[np.intp]]
    #: The token that each row stands for, when the rows are tokens by default.
    tokens: NDArray[Any] | None


@dataclasses.dataclass
class _Output:
    """One call of one module."""

    rows: NDArray[Any]
    recipe: Recipe
    probe: torch.Tensor | None


class Recorder:
    """Runs a model on batch after batch, and checks that its layers stay the same."""

    def __init__(self, model: nn.Module, choices: Choices, label: str) -> None:
        self.model, self.choices, self.label = _unwrapped(model, label), choices, label
        with _blaming(label):
            self._selection = Selection(self.model, choices.layers)
        self._widths: dict[str, int] | None = None

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in eval mode, and give every module its own mode back afterwards."""
        modes = {module: module.training for module in self.model.modules()}
        fast_path = torch.backends.mha.get_fastpath_enabled()
        try:
            self.model.eval()
            # On that path nn.TransformerEncoder's layers give nested tensors, which have lost their positions.
            torch.backends.mha.set_fastpath_enabled(False)
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            self.model.train(modes[self.model])
            for module, training in modes.items():
                module.training = training

    def record(self, batch: Any) -> Record | None:
        """The rows of every chosen layer, or None for an empty batch, which few models accept."""
        loss = self.choices.loss
        weight = next(itertools.chain(self.model.parameters(), self.model.buffers()), None)
        # Leaving inference mode lets gradients flow even where the caller has entered it.
        with torch.inference_mode(False), torch.set_grad_enabled(loss is not None), ExitStack() as hooks:
            batch = _batches.prepared(batch, self.choices.preprocess, None if weight is None else weight.device)
            run = _Pass(self, batch, lenient=self._selection.is_default)
            if not run.samples:
                return None
            for name, module in self._selection.modules.items():
                hooks.enter_context(module.register_forward_hook(functools.partial(run.on_output, name)))
            result = _batches.call(self.model, run.input)
            hooks.close()  # a loss may run modules again, and so does a checkpointed backward pass
            with _blaming(self.label):
                outputs = self._named(run)
            gradients = {} if loss is None else self._gradients(loss(result, batch), outputs, run.samples)

        activations = {name: output.rows for name, output in outputs.items()}
        self._check_widths({name: rows.shape[1] for name, rows in activations.items()})
        counts = {name: np.diff(output.recipe.offsets) for name, output in outputs.items()}
        return Record(activations, gradients, counts, run.tokens(next(iter(outputs.values())).recipe))

    def _named(self, run: "_Pass") -> dict[str, _Output]:
        if run.unfit and not run.outputs:
            raise run.unfit[0]
        outputs = {
            (name or "output") + (f"#{call}" if call > 1 else ""): run.outputs[name, call]
            for name, call in self._selection.in_order(list(run.outputs))
        }
        if self._selection.is_default:  # a pooled head has no row for each token
            return {name: each for name, each in outputs.items() if each.recipe.how == "positions"} or outputs
        return outputs

    def _gradients(self, losses: object, outputs: dict[str, _Output], samples: int) -> Rows:
        if not isinstance(losses, torch.Tensor) or losses.shape[:1] != (samples,):
            got = f"shape {tuple(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
            raise ValueError(
                f"{self.label}: loss must return a tensor with a loss for each of the batch's {samples} samples, "
                f"not {got}: use reduction='none'"
            )
        # In eval mode samples do not interact, so row i of the total's gradient is the gradient of sample i's loss.
        probes = [output.probe for output in outputs.values() if output.probe is not None]
        found = torch.autograd.grad(losses.sum(), probes, allow_unused=True) if losses.requires_grad else ()
        gradients = {}
        for (name, output), gradient in itertools.zip_longest(outputs.items(), found):
            if gradient is None:
                raise ValueError(f"{self.label}: the loss does not depend on layer {name!r}, so leave that layer out")
            gradients[name] = _rows(output.recipe, gradient)
        return gradients

    def _check_widths(self, widths: dict[str, int]) -> None:
        self._widths = self._widths or widths
        for name in {**self._widths, **widths}:
            before, now = self._widths.get(name), widths.get(name)
            if before is None or now is None:
                raise ValueError(f"{self.label}: layer {name!r} runs for some batches only, so leave it out of layers=")
            if before != now:
                raise ValueError(
                    f"{self.label}: layer {name!r} has {now} features in this batch and had {before} before: for "
                    "inputs of varying size pass features='mean' or 'positions', or size=, with channel_axis="
                )


class _Pass:
    """The state of one forward pass, which the hooks fill in."""

    def __init__(self, recorder: Recorder, batch: Any, *, lenient: bool) -> None:
        self._recorder, self._choices, self._lenient = recorder, recorder.choices, lenient
        self.input = _batches.input_of(batch)
        self.samples = len(next(_batches.tensors_in(self.input)))
        self.outputs: dict[tuple[str, int], _Output] = {}
        self.unfit: list[ValueError] = []
        self._calls = collections.Counter[str]()

        mask, segments = self._choices.mask, self._choices.segments
        self._entries: Mapping[str, Any] = self.input if isinstance(self.input, Mapping) else {}
        self._mask = _on_host(mask(batch)) if mask and self.samples else None
        self._segments = _on_host(segments(batch)) if segments and self.samples else None

    def on_output(self, name: str, module: nn.Module, _inputs: Any, result: Any) -> Any:
        """The forward hook. It copies at once, before a later module can overwrite the output."""
        self._calls[name] += 1
        tensor = next(_batches.tensors_in(result), None)
        with _blaming(f"{self._recorder.label}, layer {name!r}"):
            try:
                values, swapped = _samples_first(tensor, module, self.samples)
            except ValueError as error:
                if not self._lenient:
                    raise
                self.unfit.append(ValueError(f"layer {name!r}: {error}"))
                return None
            recipe = self._recipe(name, tuple(values.shape))
            output = self.outputs[name, self._calls[name]] = _Output(_rows(recipe, values), recipe, None)
            if self._choices.loss is None:
                return None
            if not values.is_floating_point():
                raise ValueError(f"its output has dtype {values.dtype}, which has no gradient")
        # An added zero has the layer's own gradient, even in a frozen model or before an in-place ReLU.
        output.probe = values.new_zeros(()).expand(values.shape).requires_grad_()
        zero = output.probe.transpose(0, 1) if swapped else output.probe

        def probed(each: torch.Tensor) -> torch.Tensor:
            return each + zero if each is tensor else each

        return _batches.map_arrays(probed, result)

    def _recipe(self, name: str, shape: tuple[int, ...]) -> Recipe:
        choices, mask, is_tokens = self._choices, self._mask, len(shape) == 3
        if len(shape) <= 2:  # already one row a sample, which only a mask of samples can affect
            of_samples = mask is not None and mask.ndim < 2
            return Recipe(shape, "positions" if of_samples else "flatten", -1, mask if of_samples else None, None, None)
        padding = self._padding(name) if is_tokens and choices.mask is not False else None
        if mask is None:
            mask = padding
        elif padding is not None and mask.shape in (padding.shape, (1, *padding.shape[1:])):
            mask = mask * padding
        marked = mask is not None or self._segments is not None
        how = choices.features or ("positions" if marked else "flatten")
        axis = -1 if choices.channel_axis is None and marked and is_tokens else choices.channel_axis
        return Recipe(shape, how, axis, mask, self._segments, choices.size)

    def _padding(self, name: str) -> NDArray[Any] | None:
        two_sided = getattr(getattr(self._recorder.model, "config", None), "is_encoder_decoder", False)
        key = "decoder_attention_mask" if two_sided and "decoder" in name.split(".") else "attention_mask"
        return _on_host(self._entries[key]) if self._entries.get(key) is not None else None

    def tokens(self, recipe: Recipe) -> NDArray[Any] | None:
        if self._choices.features is not None or recipe.how != "positions" or self._segments is not None:
            return None
        ids = self._entries.get("input_ids", next(_batches.tensors_in(self.input)))
        if ids.is_floating_point() or ids.ndim != 2:
            return None
        if recipe.kept is None:
            return _on_host(ids).ravel()
        return _on_host(ids)[recipe.kept] if recipe.kept.shape == ids.shape else None


def _unwrapped(model: nn.Module, label: str) -> nn.Module:
    """The module within wrappers that would skip its hooks, or call them on parts of a batch."""
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"{label} is TorchScript, whose layers cannot be observed: pass the Python module")
    if not isinstance(model, nn.Module):
        raise TypeError(f"{label} must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module, label)
    compiled = getattr(model, "_orig_mod", None)
    return _unwrapped(compiled, label) if isinstance(compiled, nn.Module) else model


def _samples_first(tensor: torch.Tensor | None, module: nn.Module, samples: int) -> tuple[torch.Tensor, bool]:
    """The output with its samples along the first axis, and whether that took swapping two axes."""
    if tensor is None:
        raise ValueError("its output holds no tensor")
    values = tensor.detach()
    # Recurrent and attention modules say that they put time first; a transformer layer's attention says it for it.
    time_first = not getattr(getattr(module, "self_attn", module), "batch_first", True)
    if time_first and values.ndim == 3 and values.shape[1] == samples:
        return values.transpose(0, 1), True
    if isinstance(module, nn.Embedding) and values.ndim == 3 and len(values) == 1:  # positions, shared by all samples
        return values.expand(samples, -1, -1), False
    if len(values) != samples:
        raise ValueError(f"its output has shape {tuple(values.shape)}, whose first axis is not the {samples} samples")
    return values, False


def _rows(recipe: Recipe, values: torch.Tensor) -> NDArray[Any]:
    """The features of a tensor as an array that shares no memory with it."""
    if values.is_complex() or values.layout != torch.strided:
        raise TypeError("its output is complex or sparse, and the measures take dense real values")
    values = values.dequantize() if values.is_quantized else values
    rows: torch.Tensor = recipe.run(values)
    # NumPy has no bfloat16 or float8, and float32 holds both exactly.
    exotic = rows.is_floating_point() and rows.dtype not in (torch.float16, torch.float32, torch.float64)
    dtype = torch.float32 if exotic else rows.dtype
    shared = rows.untyped_storage().data_ptr() == values.untyped_storage().data_ptr()
    if not shared and rows.is_cpu and rows.dtype == dtype and rows.is_contiguous():
        return rows.numpy()
    # NumPy asks for huge pages, where faulting in torch's small ones takes several times as long as the copy.
    copy = np.empty(rows.shape, torch.empty(0, dtype=dtype, device="cpu").numpy().dtype)
    torch.from_numpy(copy).copy_(rows)
    return copy


def _on_host(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Say which model or layer a refusal is about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"{culprit}: {error}") from error
