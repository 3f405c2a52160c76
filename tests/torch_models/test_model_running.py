"""Models that put time first, are random, return several tensors, or are offloaded, compiled or checkpointed."""

import copy
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import LABELS, TEXTS, Calls, Reader, X, by_hand, cross_entropy, deep, mlp, named, noise, padded
from torch import nn
from torch.utils.checkpoint import checkpoint

import layersim as ls
from layersim.torch import capture, compare_models

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2).eval()


@pytest.mark.parametrize("samples", [50, 12, 1])
def test_torchs_encoder_takes_time_first(samples):
    model, x = encoder(), noise(12, samples, 8)
    assert_allclose(capture(model, x)["layers.1"], model(x).transpose(0, 1).flatten(1).detach(), atol=1e-5)


@pytest.mark.parametrize("samples", [50, 12])
@pytest.mark.parametrize("layers", [None, "before"])
def test_a_model_of_ones_own_that_takes_time_first_needs_sample_axis(samples, layers):
    model, x = named(before=nn.Linear(8, 8), encoder=encoder()), noise(12, samples, 8)
    with pytest.raises(ValueError, match="pass sample_axis=1"):
        capture(model, x, layers=layers)
    found = capture(model, x, layers=layers, sample_axis=1)
    assert_allclose(found["before"], model.before(x).transpose(0, 1).flatten(1).detach(), atol=1e-5)


@pytest.mark.parametrize("sizes", [[6, 6], [6, 4, 2], [1, 6, 5], [5, 6, 1]])
def test_blocks_that_put_time_first_without_saying_so(sizes):
    def block():
        return Calls(lambda self, x: self.fc(x).cumsum(0), fc=nn.Linear(4, 4))

    model = Calls(lambda self, x: self.blocks(x.transpose(0, 1)), blocks=nn.Sequential(block(), block()))
    x = noise(12, 6, 4)
    assert_allclose(capture(model, x.split(sizes))["blocks.1"], model(x).transpose(0, 1).flatten(1).detach(), atol=1e-5)


def test_a_layer_that_mixes_a_square_batch_is_refused_until_it_is_not_square():
    model, x = named(mix=Calls(lambda _, x: x + 9 * x.sum((0, 1)))), noise(12, 6, 4)
    with pytest.raises(ValueError, match="another batch size"):
        capture(model, x.split(6))
    assert capture(model, x.split(4))["mix"].shape == (12, 24)


@pytest.mark.parametrize("draw", [lambda: torch.rand(()), random.random, lambda: np.random.rand()])  # noqa: NPY002
def test_both_models_draw_the_same_numbers_and_the_callers_are_left(draw):
    model = named(noisy=Calls(lambda _, x: x * torch.tensor([[float(draw()) for _ in row] for row in x])))

    def seed():
        torch.manual_seed(1), random.seed(1), np.random.seed(1)  # noqa: NPY002

    seed()
    expected = draw()
    seed()
    with pytest.warns(ls.InterpretationWarning, match="random in eval mode"):
        assert compare_models(model, model, X.split(16))[0, 0] == pytest.approx(1, abs=1e-6)
    assert draw() == expected
    found = capture(model, [X, X])["noisy"]
    assert not np.allclose(found[:50], found[50:])


@pytest.mark.parametrize(("layer", "part"), [("rnn:1", lambda h, c: h), ("rnn:1:1", lambda h, c: c)])
@pytest.mark.parametrize("size", [2, 5])
def test_another_of_a_modules_outputs_can_be_chosen(layer, part, size):
    model, x = named(rnn=nn.LSTM(4, 3, 2, batch_first=True)), noise(10, 6, 4)
    found = capture(model, x.split(size), layers=["rnn", layer])
    assert_allclose(found["rnn"], model(x)[0].flatten(1).detach(), atol=1e-6)
    assert_allclose(found[layer], part(*model(x)[1]).transpose(0, 1).flatten(1).detach(), atol=1e-6)


def test_outputs_are_chosen_by_key_and_through_patterns():
    model = named(head=Calls(lambda _, x: {"hidden": x, "logits": 2 * x}))
    found = capture(model, X, layers=[":logits", "h*:1"])
    assert sorted(found) == [":logits", "head:1"]
    assert_array_equal([*found.values()], [2 * X, 2 * X])
    with pytest.raises(ValueError, match="no output 'scores': choose from 0, 1, hidden, logits"):
        capture(model, X, layers="head:scores")


def test_positions_follow_the_mask_in_any_model_that_takes_them():
    class Placed(nn.Module):
        def __init__(self):
            super().__init__()
            self.place, self.out = nn.Embedding(9, 30), nn.Tanh()

        def forward(self, input_ids, position_ids=None):
            position_ids = torch.arange(input_ids.shape[1])[None] if position_ids is None else position_ids
            return self.out(self.place(position_ids) + input_ids[..., None] / 30)

    model = Placed()
    assert_allclose(capture(model, padded(TEXTS, "left"))["out"], capture(model, padded(TEXTS))["out"], atol=1e-6)


def test_no_default_layer_vanishes_in_silence():
    with pytest.warns(ls.InterpretationWarning, match=r"leave out 'head' .*no row for each position.*layers="):
        assert list(capture(Reader(), padded(TEXTS))) == ["embed", "mix"]
    model = deep()
    model.function = lambda self, x: self.blocks[1](x)
    with pytest.warns(ls.InterpretationWarning, match=r"leave out 'blocks.0' .*never ran"):
        capture(model, X)
    with pytest.warns(ls.InterpretationWarning, match=r"leave out 'flip' .*\(6, 50\)"):
        assert list(capture(named(fc=nn.Linear(6, 6), flip=Calls(lambda _, x: x.T)), X)) == ["fc"]


def test_offloaded_weights(tmp_path):
    model = mlp()
    offloaded = pytest.importorskip("accelerate").disk_offload(copy.deepcopy(model), tmp_path, torch.device("cpu"))
    assert offloaded.fc1.weight.is_meta
    assert_allclose(capture(offloaded, X.split(16))["fc2"], by_hand(model, X)["fc2"], atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_that_was_compiled_and_has_run():
    model = deep().eval()
    expected = capture(model, X)
    model.compile(backend="eager")
    with torch.no_grad():
        model(X)
    assert_allclose(capture(model, X)["blocks.1"], expected["blocks.1"], atol=1e-6)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_through_checkpoints(reentrant, frozen):
    model, options = deep().requires_grad_(not frozen), {"layers": ["blocks.*", "*.down"], "loss": cross_entropy}
    expected = capture(model, [(X, LABELS)], **options)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=reentrant)
        return self.head(x.relu())

    model.function = forward
    found = capture(model, [(X, LABELS)], **options)
    assert list(found) == list(expected)
    assert_allclose(np.hstack([*found.gradients.values()]), np.hstack([*expected.gradients.values()]), atol=1e-6)


@pytest.mark.parametrize("form", [iter, list])
def test_work_that_cannot_fit_is_refused_after_the_first_batch(form):
    model, calls = named(wide=nn.Linear(6, 600)), []
    model.register_forward_hook(lambda *_: calls.append(1))
    batches = noise(1280, 6).split(64)
    with ls.config(memory="8MB"), pytest.raises(MemoryError, match=r"600 dimensions.*8 MB"):
        compare_models(model, None, form(batches), measure="cca")
    assert len(calls) == 1
    with ls.config(memory="80MB"):
        assert compare_models(model, None, form(batches), measure="cca")[0, 0] == pytest.approx(1)


def test_a_convolution_with_as_many_channels_as_tokens_keeps_one_row_a_text():
    model = Calls(lambda self, ids: self.conv(self.embed(ids).mT), embed=nn.Embedding(30, 4), conv=nn.Conv1d(4, 6, 1))
    assert capture(model, torch.randint(30, (8, 6)))["conv"].shape == (8, 36)
