"""The measures, through `compare_models`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import IMAGES, LABELS, PAIRS, Calls, X, by_hand, check_grid, convnet, cross_entropy, mlp, untouched
from torch import nn

import layersim as ls
from layersim.torch import capture, compare_models


def test_several_measures_and_chosen_pairs():
    a, b = mlp(), mlp(12)
    options = {"measure": ["cka", "cca", "neighborhood_overlap"], "pairs": [("fc2", "relu")], "k": 5}
    grids, expected = compare_models(a, b, X, **options), ls.compare(by_hand(a, X), by_hand(b, X), **options)
    assert list(grids) == list(expected)
    for name, grid in grids.items():
        assert_allclose(grid.values, expected[name].values, atol=5e-6)


def test_a_dead_layer_is_named_and_spoils_only_its_cells():
    model = mlp()
    nn.init.zeros_(model.fc2.weight)
    for measure in ("cka", "minibatch_cka"):
        with pytest.warns(ls.UndefinedScoreWarning, match="layer 'fc2' of model_b is constant"):
            grid = compare_models(mlp(), model, X.split(16), measure=measure)
        assert_array_equal(np.isnan(grid.values), [[False, False, True]] * 3)


@pytest.mark.parametrize(("batch_size", "groups"), [(20, [20, 20, 10]), (16, [16, 16, 18]), (3, [6] * 7 + [8])])
def test_minibatch_cka(batch_size, groups):
    a, b = mlp(), mlp(12)

    def hsic(x, y):
        parts = (np.split(layer, np.cumsum(groups)[:-1]) for layer in (x, y))
        return np.mean([ls.reference.hsic(*pair, debiased=True) for pair in zip(*parts, strict=True)])

    rows, columns = by_hand(a, X).values(), by_hand(b, X).values()
    expected = [[hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)) for y in columns] for x in rows]
    grids = compare_models(a, b, X.split(batch_size), measure=["minibatch_cka", "cka"])
    assert_allclose(grids["minibatch_cka"].values, expected, atol=5e-6)
    check_grid(grids["cka"], by_hand(a, X), by_hand(b, X), debiased=False)


class Wide(nn.Module):
    """A layer that is wide enough to be narrowed in its hook, and then overwritten."""

    def __init__(self, seed, change=torch.clone):
        super().__init__()
        torch.manual_seed(seed)
        self.spread, self.wide, self.last = (
            nn.Linear(X.shape[1], 9000),
            Calls(lambda _, x: change(x)),
            nn.Linear(9000, 5),
        )
        self.passes = 0

    def forward(self, x):
        self.passes += 1
        return self.last(self.wide(self.spread(x) + 100).float().sub_(100).relu_())


@pytest.mark.parametrize(
    "change",
    [torch.clone, torch.Tensor.bfloat16, torch.Tensor.double, lambda x: x * 1e-25, lambda x: x.cumprod(0).clip(0, 1e9)],
    ids=["float32", "bfloat16", "float64", "tiny", "unequal rows"],
)
@pytest.mark.parametrize(("sizes", "passes"), [([20, 20, 10], 3), ([24, 24, 2], 4), ([20, 3, 17, 10], 5)])
def test_wide_layers_are_narrowed_unless_their_batch_is_joined(sizes, passes, change):
    def loader():
        buffer = torch.empty_like(X)
        return (buffer[: len(batch)].copy_(batch) for batch in X.split(sizes))

    a, b, layers = Wide(0, change), Wide(1), ["wide", "last"]
    found = compare_models(a, b, loader(), measure="minibatch_cka", layers=layers)
    assert b.passes == passes
    whole = compare_models(a, b, loader(), measure=["minibatch_cka", "cka"], layers=layers)["minibatch_cka"]
    assert_allclose(found.values, whole.values, atol=5e-6, rtol=0)


@pytest.mark.parametrize(("change", "cause"), [(torch.zeros_like, "constant"), (lambda x: x / 0, "inf")])
def test_a_wide_layer_without_a_minibatch_score_is_named(change, cause):
    with pytest.warns(ls.UndefinedScoreWarning, match=f"'wide'.*{cause}"):
        grid = compare_models(Wide(0, change), Wide(1), X.split(25), measure="minibatch_cka", layers=["spread", "wide"])
    assert_array_equal(np.isnan(grid.values), [[False, False], [True, True]])


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_are_each_samples_own(frozen):
    model = convnet().requires_grad_(not frozen)
    with torch.inference_mode(frozen):
        found = capture(model, PAIRS, loss=cross_entropy)
    assert untouched(model)
    for i in (0, 20, 49):
        maps = model.conv(IMAGES[i : i + 1]).detach().requires_grad_()
        (expected,) = torch.autograd.grad(
            cross_entropy(model[1:].eval()(maps.clone()), (None, LABELS[i : i + 1])), maps
        )
        assert_allclose(found.gradients["conv"][i], expected.flatten(), atol=1e-6)
        assert_allclose(found["conv"][i], maps.detach().flatten(), atol=1e-6)


def test_gradient_cka():
    a, b = convnet(), convnet(5)
    x, y = (capture(model, PAIRS, loss=cross_entropy) for model in (a, b))
    grid = compare_models(a, b, PAIRS, measure="gradient_cka", loss=cross_entropy, pairs="matched")
    expected = [ls.reference.gradient_cka(x[name], y[name], x.gradients[name], y.gradients[name]) for name in x]
    assert_allclose(grid.diagonal(), expected, atol=5e-6)
