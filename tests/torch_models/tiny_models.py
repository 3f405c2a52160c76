"""Tiny models and their inputs, and activations taken by hand to check against."""

import collections
import copy

import torch
from numpy.testing import assert_allclose
from torch import nn

import layersim as ls


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, IMAGES, LABELS = noise(50, 6), noise(50, 2, 8, 8), torch.arange(50) % 3


def named(**modules):
    return nn.Sequential(collections.OrderedDict(modules))


def mlp(width=8):
    return named(fc1=nn.Linear(6, width), relu=nn.ReLU(), drop=nn.Dropout(), fc2=nn.Linear(width, 3))


def convnet(channels=4):
    return named(
        conv=nn.Conv2d(2, channels, 3, padding=1),
        relu=nn.ReLU(inplace=True),
        norm=nn.BatchNorm2d(channels),
        pool=nn.MaxPool2d(2),
        flat=nn.Flatten(),
        head=nn.Linear(16 * channels, 3),
    )


class Calls(nn.Module):
    """A module whose forward pass is `function(self, x)`."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


class Reader(nn.Module):
    """Treats each token alone, so that padding changes no other token's activations."""

    def __init__(self, width=5):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(30, width), nn.Linear(width, 7), nn.Linear(7, 2)

    def forward(self, input_ids):
        return self.head(self.mix(self.embed(input_ids).tanh())[:, 0])


TEXTS = [torch.randint(1, 30, (2 + i * 5 % 7,), generator=torch.Generator().manual_seed(i)) for i in range(21)]


def padded(texts, side="right"):
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "label": torch.zeros(len(ids)), "source": "a book"}


TEXT_BATCHES = [TEXTS[start : start + 2] for start in range(0, 21, 2)]


@torch.no_grad()
def by_hand(model, x):
    """The outputs of a Sequential's modules in eval mode, without those that only repeat their input."""
    outputs = {}
    for name, module in copy.deepcopy(model).eval().named_children():
        x = module(x)
        outputs[name] = x.clone().numpy()
    return {name: output for name, output in outputs.items() if name not in ("drop", "flat")}


def check_grid(grid, a, b, debiased=True):
    expected = [[ls.reference.cka(x, y, debiased=debiased) for y in b.values()] for x in a.values()]
    assert (grid.rows, grid.columns) == (tuple(a), tuple(b))
    assert_allclose(grid.values, expected, atol=5e-6, rtol=0, equal_nan=False)


def untouched(model):
    return not any(module._forward_hooks for module in model.modules()) and all(
        p.grad is None for p in model.parameters()
    )


def deep():
    def block():
        return Calls(lambda self, x: x + self.up(self.down(x).relu()), down=nn.Linear(6, 2), up=nn.Linear(2, 6))

    def forward(self, x):
        x = self.stem(x)
        for each in self.blocks:
            x = each(x)
        return self.head(x.relu())

    blocks = nn.ModuleList([block(), block()])
    return Calls(forward, head=nn.Linear(6, 3), blocks=blocks, stem=nn.Tanh(), spare=nn.Linear(1, 1))


def cross_entropy(output, batch):
    return nn.functional.cross_entropy(output, batch[1], reduction="none")


PAIRS = list(zip(IMAGES.split(16), LABELS.split(16), strict=True))
