"""Running a model so that its layers can be observed, and leaving it and the process as they were found."""

import collections
import functools
import itertools
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import CheckpointFunction

from layersim.torch import _batches
from layersim.torch._layers import Tap

#: One call of one layer, counted from 1.
type Call = tuple[str, int]
type Output = torch.Tensor | PackedSequence
#: Sees each output, or None if there is no tensor, and may return a tensor for the model to use in its place.
type Visit = Callable[[Call, Output | None], torch.Tensor | None]

# Two runs on the same sample differ by up to so many roundings of the model's coarsest type, since the shape of a batch
# changes the order of its sums. In float32 that is far below what could move a score, so a larger share is let pass.
_ROUNDINGS, _LEAST_NOISE = 6, 1e-3


def unwrapped(model: nn.Module, label: str) -> nn.Module:
    """The module within wrappers that would skip its hooks, or call them on parts of a batch."""
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"{label} is TorchScript, whose layers cannot be observed: pass the Python module")
    if not isinstance(model, nn.Module):
        raise TypeError(f"{label} must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module, label)
    compiled = getattr(model, "_orig_mod", None)
    return unwrapped(compiled, label) if isinstance(compiled, nn.Module) else model


def devices_of(model: nn.Module) -> list[torch.device]:
    """Those of its weights, in order. Offloaded weights are on none, and their modules fetch their own input."""
    weights = itertools.chain(model.parameters(), model.buffers())
    return list(dict.fromkeys(weight.device for weight in weights if not weight.is_meta))


def noise_floor(model: nn.Module) -> float:
    """The relative difference between two runs on the same sample that the model's arithmetic could explain."""
    dtypes = {weight.dtype for weight in model.parameters()} or {torch.float32}
    devices = devices_of(model) or [torch.device("cpu")]
    quantised = any("quantiz" in type(module).__module__ for module in model.modules())
    if quantised or not dtypes <= {torch.float32, torch.float64, torch.float16}:
        dtypes = {torch.bfloat16}
    for kind in {device.type for device in devices}:
        if torch.is_autocast_enabled(kind):
            dtypes.add(torch.get_autocast_dtype(kind))
        if kind != "cpu":  # a GPU may round float32's products to the digits of float16
            dtypes.add(torch.float16)
    return max(_LEAST_NOISE, _ROUNDINGS * max(torch.finfo(dtype).eps for dtype in dtypes))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, and give every module its own mode back afterwards."""
    modes = {module: module.training for module in model.modules()}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        model.eval()
        # On that path nn.TransformerEncoder's layers give nested tensors, which have lost their positions.
        torch.backends.mha.set_fastpath_enabled(False)
        with ExitStack() as eager:
            if "torch._dynamo" in sys.modules:  # compiled code ignores hooks that are newer than itself
                eager.enter_context(torch.compiler.set_stance("force_eager"))
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training


@contextmanager
def without_reentrant_checkpoints() -> Iterator[None]:
    """Such a checkpoint builds no graph until `backward` is called on the parameters, so it is run as a plain call."""
    from unittest import mock

    with mock.patch.object(CheckpointFunction, "apply", lambda function, _, *arguments: function(*arguments)):
        yield


class Dice(NamedTuple):
    """The random state from which a forward pass starts."""

    seed: int
    devices: list[torch.device]

    @contextmanager
    def cast(self) -> Iterator[Callable[[], bool]]:
        """Seed every generator until the block ends. It gives a function that says whether any has been drawn from."""
        # ruff: disable[NPY002]  (the global generator is the one that models use)
        accelerators = {device: torch.get_device_module(device) for device in self.devices if device.type != "cpu"}

        def states() -> list[Any]:
            of_devices = [module.get_rng_state(device) for device, module in accelerators.items()]
            return [random.getstate(), np.random.get_state(), torch.get_rng_state(), *of_devices]

        def fingerprint() -> list[Any]:
            of_python, of_numpy, *of_torch = states()
            return [of_python, of_numpy[1].tobytes(), of_numpy[2:], *(state.numpy().tobytes() for state in of_torch)]

        def set_devices(of_devices: list[torch.Tensor]) -> None:
            for (device, module), state in zip(accelerators.items(), of_devices, strict=True):
                module.set_rng_state(state, device)

        callers, seed = states(), self.seed % 2**32
        try:
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            set_devices([torch.Generator(device).manual_seed(seed).get_state() for device in accelerators])
            start = fingerprint()
            yield lambda: fingerprint() != start
        finally:
            random.setstate(callers[0])
            np.random.set_state(callers[1])
            torch.set_rng_state(callers[2])
            set_devices(callers[3:])
        # ruff: enable[NPY002]


@contextmanager
def watching(taps: Mapping[str, Tap], visit: Visit) -> Iterator[None]:
    """Show `visit` the output of each tap as it is returned, before a later module can overwrite it."""
    calls = collections.Counter[str]()

    def hook(name: str, _module: nn.Module, _inputs: Any, result: Any) -> Any:
        calls[name] += 1
        output = next(_batches.tensors_in(_followed(result, taps[name].path, name)), None)
        if (replacement := visit((name, calls[name]), output)) is None:
            return None
        replaced = output.data if isinstance(output, PackedSequence) else output
        return _batches.map_arrays(lambda each: replacement if each is replaced else each, result)

    with ExitStack() as hooks:
        for name, tap in taps.items():
            hooks.enter_context(tap.module.register_forward_hook(functools.partial(hook, name)))
        yield


def _followed(result: Any, path: tuple[str, ...], name: str) -> Any:
    for step in path:
        parts = list(result.values()) if isinstance(result, Mapping) else result
        parts = parts if isinstance(parts, tuple | list) else []
        steps = {str(place): part for place, part in enumerate(parts)}
        steps |= {str(key): part for key, part in result.items()} if isinstance(result, Mapping) else {}
        if step not in steps:
            choice = f"choose from {', '.join(steps)}" if steps else "it returns only one"
            raise ValueError(f"layer {name!r} has no output {step!r}: {choice}")
        result = steps[step]
    return result
