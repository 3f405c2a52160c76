"""`compare_models` equals `compare` on captured activations, with real networks. These download their models."""

from pydoc_data.topics import topics

import numpy as np
import pytest
from numpy.testing import assert_allclose

import layersim as ls

pytestmark = pytest.mark.models


@pytest.fixture
def pretrained():
    return pytest.importorskip("transformers").AutoModel.from_pretrained


def check(model, batches, memory, measures, **choices):
    from layersim.torch import capture, compare_models

    layers = capture(model, batches, **choices)
    expected = ls.compare(layers, layers, measure=measures)
    with ls.config(memory=memory):
        grids = compare_models(model, model, batches, measure=measures, **choices)
    for name, grid in grids.items():
        assert (grid.rows, grid.n) == (expected[name].rows, expected[name].n)
        assert_allclose(grid.values, expected[name].values, rtol=0, atol=5e-6, equal_nan=False)
    first, *_, last = layers
    assert grids["cka"][first, last] == pytest.approx(ls.reference.cka(layers[first], layers[last]), abs=5e-6)
    return layers


def test_distilgpt2_in_a_stream(pretrained):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    paragraphs = dict.fromkeys(" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    texts = [each for each in paragraphs if len(each) > 160][:96]
    options = {"padding": True, "truncation": True, "max_length": 64, "return_tensors": "pt"}
    batches = [tokenizer(texts[start : start + 8], **options) for start in range(0, 96, 8)]
    # With three layers a side, the rows outweigh their moments, which are therefore streamed.
    layers = check(pretrained("distilbert/distilgpt2"), batches, "1GB", ["cka", "cca"], layers=["h.0", "h.2", "ln_f"])
    assert layers["ln_f"].shape == (sum(batch.attention_mask.sum() for batch in batches), 768)


def test_resnet_50_spilled_to_disk(pretrained):
    photograph = pytest.importorskip("sklearn.datasets").load_sample_image("china.jpg").transpose(2, 0, 1)
    corners = np.random.default_rng(0).integers(200, size=(24, 2))
    crops = np.array([photograph[:, top : top + 224, left : left + 224] for top, left in corners], np.float32) / 64 - 2
    layers = check(pretrained("microsoft/resnet-50"), np.split(crops, 6), "600MB", ["cka"])
    assert len(layers) == 16
    assert layers["encoder.stages.0.layers.0"].shape == (24, 256 * 56 * 56)
