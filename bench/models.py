"""Rows for `compare_models`: its time and memory beyond the forward passes, beside pytorch-cka's.

Real forward passes vary from run to run by more than either library adds to them, so the models here replay recorded
activations. pytorch-cka averages a debiased score over minibatches of flattened layers, so it races layersim's version
of that. The exact score on all the samples is shown too.
"""

from functools import partial

import numpy as np

from bench.activations import TEXTS, TOKENS, activations, load_layers
from bench.baselines import kernels
from bench.baselines.arrays import unit_rows
from bench.inputs import Sides
from bench.row import OURS, Contender, Row

BATCH = 32


def _hidden_states(_source: str) -> Sides:
    a, b = (
        [layer.reshape(TEXTS, TOKENS, -1) for layer in load_layers(name, depths)]
        for name, depths in (("distilgpt2", range(1, 7)), ("gpt2", range(2, 13, 2)))
    )
    return a, b


def _stages(_source: str) -> Sides:
    stages = [np.load(activations("resnet-50") / f"stage{depth}.npy") for depth in range(5)]
    return stages, stages


def replaying(a, b):
    """Two models whose input is the samples' numbers and whose modules give fresh copies of the layers; and batches."""
    import torch

    class Recorded(torch.nn.Module):
        def __init__(self, layer: np.ndarray) -> None:
            super().__init__()
            self.outputs = torch.from_numpy(layer)

        def forward(self, samples):
            return self.outputs[samples[:, 0]]

    class Replay(torch.nn.ModuleList):
        def forward(self, samples):
            for module in self:
                output = module(samples)
            return output

    batches = torch.utils.data.DataLoader(torch.arange(len(a[0]))[:, None], BATCH)
    return Replay(map(Recorded, a)), Replay(map(Recorded, b)), batches


def _forward_passes(a, b):
    *models, batches = replaying(a, b)
    return lambda: sum(len(model(batch)) for batch in batches for model in models)


def _ours(measure: str, a, b):
    from layersim.torch import compare_models

    arguments = replaying(a, b)
    return lambda: compare_models(*arguments, measure=measure, layers=type(arguments[0][0]), features="flatten").values


def _pytorch_cka(a, b):
    from cka import compute_cka

    arguments = replaying(a, b)
    return lambda: compute_cka(*arguments, device="cpu", progress=False)[0]


def _float64(a, b, minibatch: bool) -> np.ndarray:
    def direction(x: np.ndarray) -> np.ndarray:
        gram = kernels.linear_gram(x.reshape(len(x), -1), np.float64)
        if not minibatch:
            return gram.ravel()
        spans = (slice(start, start + BATCH) for start in range(0, len(x), BATCH))
        return np.ravel([kernels.centre(gram[span, span].copy(), debiased=True) for span in spans])

    first, second = (unit_rows(np.array([direction(x) for x in side])) for side in (a, b))
    return first @ second.T


def _row(key: str, what: str, inputs, speedup: float) -> Row:
    contenders = [
        Contender(OURS, partial(_ours, "minibatch_cka")),
        Contender("layersim, exact", partial(_ours, "cka"), reference=partial(_float64, minibatch=False)),
        Contender("pytorch-cka", _pytorch_cka, "cka"),
        Contender("the replay", _forward_passes, reference=False),
    ]
    title, reference = f"compare_models, minibatch CKA, {what}", partial(_float64, minibatch=True)
    return Row(
        key,
        title,
        inputs,
        contenders,
        reference,
        floor="the replay",
        speedup=speedup,
        rival="pytorch-cka",
        needs_models=True,
    )


ROWS = [
    _row("distilgpt2", "6 × 6 blocks of DistilGPT2 and GPT-2 on 160 texts", _hidden_states, 2),
    _row("resnet-50", "5 × 5 stages of ResNet-50 on 128 images", _stages, 1),
]
