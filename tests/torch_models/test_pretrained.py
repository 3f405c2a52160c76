"""`compare_models` on real networks, which these tests download."""

import re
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
    x, y = (layers[name][~layers.outliers] for name in (first, last))
    assert grids["cka"][first, last] == pytest.approx(ls.reference.cka(x, y), abs=5e-6)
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


SENTENCES = list(
    dict.fromkeys(re.findall(r"[A-Z][a-z]*(?: [a-z,]+){11,29}\.", " ".join(" ".join(topics.values()).split())))
)
no_warning = pytest.mark.filterwarnings("error::layersim.InterpretationWarning")


def sentences(name, count=64, **options):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name, **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return [
        tokenizer(SENTENCES[start : start + 16], padding=True, return_tensors="pt") for start in range(0, count, 16)
    ]


@no_warning
def test_gpt2_and_its_student_show_their_diagonal(pretrained):
    from layersim.torch import compare_models

    names = "openai-community/gpt2", "distilbert/distilgpt2"
    grid = compare_models(*map(pretrained, names), sentences(names[0], padding_side="left"))
    assert (grid.dropped, grid.models) == (64, names)
    assert np.abs(grid.values.argmax(0) - (2 * np.arange(6) + 0.5)).max() <= 1.5
    assert grid.values.max() < 0.99


@no_warning
@pytest.mark.parametrize("mask", [None, lambda batch: batch["attention_mask"].cumsum(1) > 1], ids=["all", "later"])
def test_smollm2_shows_a_smooth_band(pretrained, mask):
    from layersim.torch import compare_models

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    grid = compare_models(pretrained(name).float(), None, sentences(name, 48), mask=mask)
    assert grid.dropped > (0 if mask else 48)
    assert grid.values.diagonal(1).min() > 0.69
    assert grid[11, 27] < 0.9


@no_warning
def test_a_mean_of_tokens_does_not_measure_the_length_of_the_text(pretrained):
    from layersim.torch import capture

    model, batches = pretrained("distilbert/distilgpt2"), sentences("distilbert/distilgpt2")
    inverse = 1 / np.concatenate([batch.attention_mask.sum(1) for batch in batches])
    kept, default = (
        capture(model, batches, layers="h.3", features="mean", outliers=each)["h.3"] for each in ("keep", None)
    )
    assert ls.reference.cka(kept, inverse) > 0.9 > 0.5 > ls.reference.cka(default, inverse)


@no_warning
def test_plain_tokens_warn_for_gpt2_and_not_for_bert(pretrained):
    from layersim.torch import capture

    gpt2, bert = (
        capture(pretrained(name), sentences(name, 32))
        for name in ("distilbert/distilgpt2", "distilbert/distilbert-base-uncased")
    )
    first_tokens = np.flatnonzero(np.diff(gpt2.groups, prepend=-1))
    assert np.array_equal(np.flatnonzero(gpt2.outliers), first_tokens)
    with pytest.warns(
        ls.InterpretationWarning, match=f'rows {", ".join(map(str, first_tokens[:5]))}: .*outliers="drop"'
    ):
        ls.cka(gpt2["h.2"], gpt2["h.4"])
    assert ls.compare(dict(bert), debiased=True, outliers="keep").n == ls.compare(bert, debiased=True).n


@no_warning
def test_image_models_get_the_debiased_score(pretrained):
    from layersim.torch import capture, compare_models

    photograph = pytest.importorskip("sklearn.datasets").load_sample_image("china.jpg").transpose(2, 0, 1)
    corners = np.random.default_rng(0).integers((200, 400), size=(24, 2))
    crops = np.array([photograph[:, top : top + 224, left : left + 224] for top, left in corners], np.float32) / 64 - 2
    models = pretrained("microsoft/resnet-50"), pretrained("facebook/dinov2-small")
    grid = compare_models(*models, np.split(crops, 3))
    x, y = (
        capture(model, crops, layers=name)[name]
        for model, name in zip(models, (grid.rows[0], grid.columns[-1]), strict=True)
    )
    assert (grid.shape, grid.dropped) == ((16, 12), 0)
    assert grid[0, -1] == pytest.approx(ls.reference.cka(x, y, debiased=True), abs=1e-4)
    assert grid[0, -1] != pytest.approx(ls.reference.cka(x, y), abs=1e-4)
