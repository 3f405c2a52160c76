"""Which modules are captured, and what is kept of their outputs."""

import re

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import IMAGES, LABELS, Calls, X, by_hand, convnet, deep, mlp, named
from torch import nn

from layersim.torch import capture, compare_models


def test_an_in_place_relu_leaves_the_captured_convolution_alone():
    model = convnet()
    found = capture(model, IMAGES.split(16))["conv"]
    assert found.min() < 0
    assert_allclose(found, by_hand(model, IMAGES)["conv"].reshape(50, -1), atol=1e-6)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (None, ["blocks.0", "blocks.1"]),
        ("head", ["head"]),
        ("", [""]),
        (["head", "stem"], ["head", "stem"]),
        ("blocks.*", ["blocks.0", "blocks.1"]),
        ("*", ["stem", "blocks.0", "blocks.1", "head"]),
        (["*.up", nn.Tanh], ["stem", "blocks.0.up", "blocks.1.up"]),
        (re.compile(r"blocks\.1.*"), ["blocks.1.down", "blocks.1.up", "blocks.1"]),
        (nn.Linear, ["blocks.0.down", "blocks.0.up", "blocks.1.down", "blocks.1.up", "head"]),
        (lambda name, module: getattr(module, "out_features", 0) == 2, ["blocks.0.down", "blocks.1.down"]),
    ],
)
def test_choosing_layers(layers, expected):
    assert list(capture(deep(), X, layers=layers)) == expected


def test_default_layers_of_other_shapes_of_model():
    assert list(capture(nn.Linear(6, 2), X)) == ["output"]
    assert list(capture(nn.DataParallel(mlp()), X)) == ["fc1", "relu", "fc2"]
    assert list(capture(named(fc=nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))), X)) == ["fc"]
    stages = nn.Sequential(nn.Sequential(*deep().blocks), nn.Sequential(*deep().blocks), nn.Linear(6, 2))
    assert list(capture(stages, X)) == ["0.0", "0.1", "1.0", "1.1", "2"]


def test_each_model_has_its_own_layers():
    assert compare_models(mlp(), deep(), X, layers=("fc?", "head")).shape == (2, 1)
    assert compare_models(mlp(), mlp(), X, layers=(["fc1"], None)).shape == (1, 3)
    assert compare_models(mlp(), mlp(), X, layers=["fc1", "fc2"]).shape == (2, 2)


@pytest.mark.parametrize("wrap", [lambda y: (y, -y), lambda y: [None, (y,)], lambda y: {"loss": y.sum(), "hidden": y}])
def test_a_tuple_or_a_dict_gives_its_first_tensor(wrap):
    model = named(odd=Calls(lambda _, x: wrap(2 * x)))
    assert_array_equal(capture(model, X)["odd"], 2 * X)


def test_a_module_that_runs_twice_gives_two_layers():
    found = capture(Calls(lambda self, x: self.act(self.act(x)), act=nn.Tanh()), X.split(16), layers="act")
    assert list(found) == ["act", "act#2"]
    assert_allclose(found["act#2"], X.tanh().tanh(), atol=1e-6)


@pytest.mark.parametrize("batch_size", [4, 8])
def test_modules_that_put_time_first(batch_size):
    model, x = Calls(lambda self, x: self.rnn(x.transpose(0, 1)), rnn=nn.GRU(16, 3)), IMAGES.reshape(50, 8, 16)
    found = capture(model, x.split(batch_size), features="last", channel_axis=-1)
    assert_allclose(found["rnn"], model(x)[1][0].detach(), atol=1e-6)


def test_a_transformer_encoder_with_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), 2)
    x, padding = IMAGES.reshape(50, 8, 16), torch.arange(8) >= 2 + LABELS[:, None]
    found = capture(encoder, {"src": x, "src_key_padding_mask": padding}, mask=lambda b: ~b["src_key_padding_mask"])
    assert_allclose(found["layers.1"], encoder.eval()(x, src_key_padding_mask=padding)[~padding].detach(), atol=1e-5)
