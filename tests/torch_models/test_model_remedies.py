"""Each remedy that an error of `compare_models` or `capture` offers is followed, and gives a score."""

import shutil

import numpy as np
import pytest
import torch
from tiny_models import IMAGES, LABELS, PAIRS, TEXTS, Calls, Reader, X, convnet, cross_entropy, deep, mlp, named, padded
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import layersim as ls
from layersim.torch import capture, compare_models

pytestmark = pytest.mark.filterwarnings("error::layersim.InterpretationWarning")

MEANS = {"features": "mean", "channel_axis": 1}
TOKENS = {"layers": ["embed", "mix"]}


def sometimes():
    return Calls(lambda self, x: self.fc(self.act(x) if len(x) == 16 else x), fc=nn.Linear(6, 2), act=nn.Tanh())


def sidelined():
    return Calls(lambda self, x: [self.fc(x), self.aside(x)][0], fc=nn.Linear(6, 3), aside=nn.Tanh())


def doubled(texts):
    return padded([text.repeat_interleave(2) for text in texts])


def words(tokens_a_word):
    return lambda batch: (batch["attention_mask"].cumsum(1) - 1) // tokens_a_word


def mean_loss(output, batch):
    return cross_entropy(output, batch).mean()


# The model, the arguments that fail, the words that offer the remedies, and the arguments that each remedy changes.
CASES = {
    "data set": (mlp, {"batches": TensorDataset(X)}, "DataLoader", {"batches": DataLoader(TensorDataset(X), 16)}),
    "no tensors": (mlp, {"batches": [X.numpy().tolist()]}, "preprocess=", {"preprocess": torch.tensor}),
    "used up": (mlp, {"batches": iter([])}, "only once", {"batches": iter([X])}),
    "two names": (
        mlp,
        {"batches": X, "layers": ("fc1", "fc2")},
        r"pass \['fc1', 'fc2'\] .* or \(\['fc1'\], \['fc2'\]\)",
        {"layers": ["fc1", "fc2"]},
        {"layers": (["fc1"], ["fc2"])},
    ),
    "a list of blocks": (deep, {"batches": X, "layers": "blocks"}, r"'blocks\.\*'", {"layers": "blocks.*"}),
    "some batches": (sometimes, {"batches": X.split(16)}, "out of layers=", {"layers": "fc"}),
    "varying size": (
        lambda: convnet()[:3],
        {"batches": [IMAGES, IMAGES[..., :6]]},
        "features='mean' or 'positions', with channel_axis=1",
        MEANS,
        {"features": "positions", "channel_axis": 1},
    ),
    "no channel axis": (convnet, {"batches": IMAGES, "features": "mean"}, "1 for PyTorch's maps", MEANS),
    "other positions": (
        convnet,
        {"batches": IMAGES, "layers": ["conv", "pool"], "features": "positions", "channel_axis": 1},
        "choose layers= .* size= .* features='mean'",
        {"layers": ["conv", "norm"]},
        {"size": 4},
        MEANS,
    ),
    "other tokens": (
        Reader,
        {"batches": [TEXTS], "preprocess": (padded, doubled), **TOKENS},
        "segments=, .* features='mean' or 'last'",
        {"segments": (words(1), words(2))},
        {"features": "mean"},
        {"features": "last"},
    ),
    "a head": (Reader, {"batches": padded(TEXTS)}, "choose with layers=", TOKENS, {"layers": "head"}),
    "no loss": (
        convnet,
        {"batches": PAIRS, "measure": "gradient_cka", "debiased": True},
        "needs loss=",
        {"loss": cross_entropy},
    ),
    "one loss": (
        convnet,
        {"batches": PAIRS, "measure": "gradient_cka", "debiased": True, "loss": mean_loss},
        "reduction='none'",
        {"loss": cross_entropy},
    ),
    "no gradient": (
        sidelined,
        {"batches": [(X, LABELS)], "measure": "gradient_cka", "debiased": True, "loss": cross_entropy},
        "leave it out of layers=",
        {"layers": "fc"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_remedies_work(name):
    make, arguments, complaint, *remedies = CASES[name]
    with pytest.raises((ValueError, TypeError, ls.InterpretationWarning), match=complaint):
        compare_models(make(), make(), **arguments)
    for changes in remedies:
        assert np.isfinite(compare_models(make(), make(), **arguments | changes).values).all()


@pytest.mark.parametrize("changes", [{"layers": "head"}, MEANS, {"save": "folder"}], ids=["layers", "mean", "save"])
def test_a_capture_that_memory_cannot_hold(changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ls.config(memory="4MB"):
        with pytest.raises(MemoryError, match=r"save= .* layers=, or with features='mean' and channel_axis="):
            capture(convnet(400), IMAGES.split(5))
        assert len(capture(convnet(400), IMAGES.split(5), **changes)["head"]) == 50


@pytest.mark.parametrize("changes", [{"layers": "head"}, MEANS, {"spill_dir": "large"}], ids=["layers", "mean", "disk"])
def test_a_disk_that_is_too_small(changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "large").mkdir()
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage._replace(free=10**9 if "large" in str(path) else 10**6)
    )
    with ls.config(memory="8MB"):
        with pytest.raises(OSError, match=r"spill_dir= .* layers=, or with features='mean' and channel_axis="):
            compare_models(convnet(400), None, IMAGES.split(5))
        assert compare_models(convnet(400), None, IMAGES.split(5), **changes).n == 50


def test_rows_move_to_disk_when_the_work_needs_their_room():
    model, x = named(wide=nn.Linear(6, 200)), torch.randn(1000, 6)
    with ls.config(memory="5MB"):
        assert compare_models(model, None, x.split(100), measure=["cca", "distance_correlation"])["cca"].n == 1000


def test_a_shuffled_capture_goes_only_with_the_same_batches(tmp_path):
    model = mlp()

    def captured(seed, **options):
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        return capture(
            model, DataLoader(TensorDataset(X), 16, shuffle=seed is not None, generator=generator), **options
        )

    shuffled = captured(1, save=tmp_path)
    for ours in (shuffled, tmp_path):
        for other in (captured(2), captured(None), X):
            with pytest.raises(ValueError, match=r"a loader that shuffles.*shuffle=False.*dict\(\)"):
                ls.compare(ours, other)
    for pair in ((tmp_path, captured(1)), (shuffled, None), (captured(None), captured(None)), (dict(shuffled),) * 2):
        assert np.allclose(ls.compare(*pair).diagonal(), 1)
