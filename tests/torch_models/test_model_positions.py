"""Convolution maps and padded tokens, captured from models."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from tiny_models import IMAGES, LABELS, TEXT_BATCHES, TEXTS, Reader, X, by_hand, check_grid, convnet, mlp, padded
from torch.utils.data import DataLoader, TensorDataset

from layersim.torch import capture, compare_models


def test_maps_of_different_sizes_position_by_position():
    a, b = convnet(), convnet(5)
    grid = compare_models(
        a, b, IMAGES.split(16), layers=(["conv"], ["pool"]), features="positions", channel_axis=1, size=(4, 4)
    )
    pooled = by_hand(a, IMAGES)["conv"].reshape(50, 4, 4, 2, 4, 2).mean((3, 5))
    maps = {"conv": pooled}, {"pool": by_hand(b, IMAGES)["pool"]}
    check_grid(grid, *({name: x.transpose(0, 2, 3, 1).reshape(800, -1) for name, x in side.items()} for side in maps))


@torch.no_grad()
def read(model, pool=lambda rows: rows):
    """Each text alone, with no padding."""
    embedded = [model.embed(text) for text in TEXTS]
    outputs = {"embed": embedded, "mix": [model.mix(each.tanh()) for each in embedded]}
    return {name: np.vstack([pool(each.numpy()) for each in texts]) for name, texts in outputs.items()}


def test_padding_is_left_out_by_the_attention_mask():
    a, b = Reader(), Reader(9)
    grid = compare_models(a, b, TEXT_BATCHES, preprocess=(padded, lambda texts: padded(texts, "left")), outliers="keep")
    check_grid(grid, read(a), read(b))
    assert grid.n == sum(map(len, TEXTS))


@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"features": "mean"}, lambda rows: rows.mean(0)),
        ({"features": "last"}, lambda rows: rows[-1]),
        ({"mask": lambda batch: torch.arange(batch["input_ids"].shape[1])[None] > 0}, lambda rows: rows[1:]),
        (
            {"segments": lambda batch: (torch.arange(batch["input_ids"].shape[1])[None] > 0).long()},
            lambda rows: [rows[0], rows[1:].mean(0)],
        ),
    ],
    ids=["mean", "last", "mask", "segments"],
)
def test_other_rows_of_padded_tokens(options, pool):
    a, b = Reader(), Reader(9)
    grid = compare_models(a, b, map(padded, TEXT_BATCHES), layers=["embed", "mix"], outliers="keep", **options)
    check_grid(grid, read(a, pool), read(b, pool))


def test_a_mask_of_samples():
    model, kept = mlp(), LABELS > 0
    found = capture(model, DataLoader(TensorDataset(X, LABELS), batch_size=7), mask=lambda batch: batch[1] > 0)
    assert_allclose(found["fc2"], by_hand(model, X[kept])["fc2"], atol=1e-6)


def test_the_attention_mask_can_be_ignored():
    assert capture(Reader(), padded(TEXTS), mask=False)["embed"].shape == (21, 8 * 5)


@pytest.mark.parametrize(
    "other", [lambda text: 30 - text, lambda text: text.repeat_interleave(2)], ids=["ids", "counts"]
)
def test_different_tokens_are_refused_unless_pooled(other):
    preprocess = (padded, lambda texts: padded([other(text) for text in texts]))
    with pytest.raises(ValueError, match=r"tokens differ.*segments"):
        compare_models(Reader(), Reader(), TEXT_BATCHES, preprocess=preprocess)
    assert compare_models(Reader(), Reader(), TEXT_BATCHES, preprocess=preprocess, features="mean").n == 21


def test_hugging_face_models():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0)
    gpt2 = transformers.GPT2Model(config)
    found = capture(gpt2, map(padded, TEXT_BATCHES), layers=["wpe", "h.*"])
    with torch.no_grad():
        expected = torch.cat([gpt2.eval()(text[None], output_hidden_states=True).hidden_states[2][0] for text in TEXTS])
    assert_allclose(found["h.1"], expected, atol=1e-6)
    assert len(found["wpe"]) == len(expected)
    assert list(capture(gpt2, padded(TEXTS))) == ["h.0", "h.1", "h.2"]

    config = transformers.ResNetConfig(num_channels=2, embedding_size=4, hidden_sizes=[8, 8], depths=[1, 2])
    blocks = [f"encoder.stages.{stage}.layers.{layer}" for stage, layer in ("00", "10", "11")]
    assert list(capture(transformers.ResNetModel(config), {"pixel_values": IMAGES})) == blocks


def test_a_decoder_goes_by_its_own_mask():
    transformers = pytest.importorskip("transformers")
    model = transformers.T5Model(transformers.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=8, num_layers=2))
    source, target = padded(TEXTS), padded(TEXTS[::-1])
    batch = {key: source[key] for key in ("input_ids", "attention_mask")}
    batch |= {f"decoder_{key}": target[key] for key in batch}
    found = capture(model, batch, layers=["encoder", "decoder"])
    with torch.no_grad():
        output = model.eval()(**batch)
    assert_allclose(found["encoder"], output.encoder_last_hidden_state[source["attention_mask"] == 1], atol=1e-6)
    assert_allclose(found["decoder"], output.last_hidden_state[target["attention_mask"] == 1], atol=1e-6)
