"""Rows for `compare_models`: its time and memory beyond the forward passes, beside pytorch-cka's.

Each model is compared with a copy of itself whose weights have a little noise added. pytorch-cka averages a debiased
score over minibatches, so it is raced with layersim's version of that as well as with the exact score.
"""

import copy

import numpy as np

from bench import activations
from bench.baselines import kernels
from bench.baselines.arrays import unit_rows
from bench.row import OURS, Contender, Row

SAMPLES, BATCH, TOKENS = 64, 16, 32
_LAYERS = {
    "distilgpt2": [f"h.{depth}" for depth in range(6)],
    "resnet-50": ["embedder", *(f"encoder.stages.{depth}" for depth in range(4))],
}


def _models_and_batches(name: str):
    import torch

    model = activations.load_model(name)
    other = copy.deepcopy(model)
    torch.manual_seed(0)
    with torch.no_grad():
        for weights, own in zip(other.parameters(), model.parameters(), strict=True):
            weights *= 1 + 0.1 * torch.randn_like(weights)
            own.data = own.data.clone()  # mapped weights would count as memory when first read
    samples = activations.images() if name == "resnet-50" else activations.token_ids()[:, :TOKENS]
    return [model, other], torch.utils.data.DataLoader(torch.from_numpy(samples[:SAMPLES].copy()), BATCH)


def _forward_passes(models, batches):
    import torch

    def call():
        with torch.inference_mode():
            for batch in batches:
                for model in models:
                    model(batch)
        return np.nan

    return call


def row(name: str) -> Row:
    layers = _LAYERS[name]

    def exact(models, batches):
        from layersim.torch import compare_models

        return lambda: compare_models(*models, batches, layers=layers, features="flatten").values

    def minibatch(models, batches):
        from layersim.torch import compare_models

        return lambda: (
            compare_models(*models, batches, measure="minibatch_cka", layers=layers, features="flatten").values
        )

    def pytorch_cka(models, batches):
        from cka import compute_cka

        return lambda: compute_cka(*models, batches, layers=layers, device="cpu", progress=False)[0]

    contenders = [
        Contender(OURS, minibatch),
        Contender("layersim, exact", exact, reference=_float64(name, whole=True)),
        Contender("pytorch-cka", pytorch_cka, "cka"),
        Contender("the forward passes", _forward_passes, reference=False),
    ]
    title = f"compare_models, {len(layers)} × {len(layers)} layers of {name}, {SAMPLES} samples"
    return Row(
        name,
        title,
        lambda _: _models_and_batches(name),
        contenders,
        _float64(name, whole=False),
        floor="the forward passes",
        rival="pytorch-cka",
        needs_models=True,
    )


def _float64(name: str, whole: bool):
    """The reference for the exact CKA, or for the minibatch one."""

    def outputs(model, batches) -> list[np.ndarray]:
        found = {model.get_submodule(layer): [] for layer in _LAYERS[name]}

        def keep(module, _, output):
            found[module].append((output[0] if isinstance(output, tuple) else output).flatten(1).numpy().copy())

        for module in found:
            module.register_forward_hook(keep)
        _forward_passes([model], batches)()
        return [np.concatenate(parts) for parts in found.values()]

    def reference(models, batches) -> np.ndarray:
        grams = [kernels.linear_gram(x, np.float64) for model in models for x in outputs(model, batches)]
        if not whole:
            spans = [slice(start, start + BATCH) for start in range(0, SAMPLES, BATCH)]
            grams = [np.stack([kernels.centre(k[span, span].copy(), debiased=True) for span in spans]) for k in grams]
        first, second = np.split(unit_rows(np.reshape(grams, (len(grams), -1))), 2)
        return first @ second.T

    return reference
