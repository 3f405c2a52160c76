"""The forms of batches that `capture` and `compare_models` take."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import (
    IMAGES,
    LABELS,
    TEXT_BATCHES,
    Calls,
    Reader,
    X,
    by_hand,
    check_grid,
    convnet,
    mlp,
    named,
    padded,
    untouched,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from layersim.torch import capture, compare_models


@pytest.mark.parametrize(
    "batches",
    [
        X.split(16),
        X,
        list(X.numpy().reshape(5, 10, 6)),
        DataLoader(TensorDataset(X, LABELS), batch_size=7),
        DataLoader(TensorDataset(X), batch_size=1),
        [{"input": part, "label": 0} for part in X.split(16)],
        [((part,), None) for part in X.split(16)],
        [X[:0], X[:48], X[:0], X[48:].clone().requires_grad_()],
    ],
    ids=["tensors", "one tensor", "arrays", "pairs", "singles", "dicts", "arguments", "empty and short"],
)
def test_forms_of_batches(batches):
    a, b = mlp(), mlp(12)
    grid = compare_models(a, b, batches)
    check_grid(grid, by_hand(a, X), by_hand(b, X))
    assert grid.n == 50


def test_a_model_that_takes_the_whole_dict():
    model = Calls(lambda self, batch: self.fc(batch["values"]), fc=nn.Linear(6, 2))
    assert_allclose(capture(model, [{"values": X}])["fc"], model.fc(X).detach())


def test_a_shuffling_loader_and_training_mode():
    a, b = convnet().train(), nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(128, 9)).train()
    a.pool.eval()
    before = copy.deepcopy(a.state_dict())
    grid = compare_models(a, b, DataLoader(TensorDataset(IMAGES, LABELS), batch_size=8, shuffle=True))
    check_grid(grid, by_hand(a, IMAGES), {"2": by_hand(b, IMAGES)["2"]})
    assert [module.training for module in a.modules()] == [True, True, True, True, False, True, True]
    assert all(torch.equal(value, before[key]) for key, value in a.state_dict().items())
    assert untouched(a)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_models_are_restored_after_an_error(failure):
    def fail(self, x):
        if len(x) < 16:
            raise failure
        return self.fc(x)

    a, b = mlp().train(), Calls(fail, fc=nn.Linear(6, 2)).train()
    with pytest.raises(failure):
        compare_models(a, b, X.split(16))
    assert all(module.training for module in [*a.modules(), *b.modules()])
    assert untouched(a)
    assert untouched(b)
    assert torch.is_grad_enabled()


def test_work_in_place_reaches_neither_the_other_model_nor_the_data():
    a, b, x = named(relu=nn.ReLU(inplace=True)), named(tanh=nn.Tanh()), X.clone()
    grid = compare_models(a, b, x.split(16), preprocess=(lambda batch: batch.sub_(1), None))
    check_grid(grid, {"relu": (X - 1).relu().numpy()}, {"tanh": X.tanh().numpy()})
    assert torch.equal(x, X)


def test_a_shared_random_preprocess_gives_both_models_the_same_batch():
    model = mlp()
    assert_allclose(compare_models(model, model, X.split(16), preprocess=torch.randn_like).diagonal(), 1, atol=1e-6)


def test_a_model_against_itself():
    model = mlp()
    check_grid(compare_models(model, None, iter(X.split(16))), by_hand(model, X), by_hand(model, X))


def test_bfloat16():
    model = mlp().bfloat16()
    found = capture(model, X.split(16), preprocess=lambda batch: batch.bfloat16())["fc1"]
    assert found.dtype == np.float32
    assert_array_equal(found, torch.cat([model.fc1(part) for part in X.bfloat16().split(16)]).detach().float())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_models_on_different_devices():
    model = Reader()
    grid = compare_models(model, copy.deepcopy(model).cuda(), TEXT_BATCHES, preprocess=padded, features="mean")
    assert_allclose(grid.diagonal(), 1, atol=1e-5)
