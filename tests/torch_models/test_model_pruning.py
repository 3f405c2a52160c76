"""The angles between a model's blocks stream, and `features="first"` gives the first token whatever its length."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from tiny_models import TEXTS, Reader, named, noise, padded
from torch import nn

import layersim as ls
from layersim.torch import capture, compare_models


@pytest.mark.parametrize(
    ("width", "measures"), [(3000, ["row_cosine", "angular_distance"]), (40, ["cka", "row_cosine"])], ids=str
)
def test_angles_need_neither_the_rows_nor_a_disk(width, measures, monkeypatch):
    monkeypatch.setattr("layersim.torch._exact.FileStore.__init__", lambda *_, **__: pytest.fail("rows were spilled"))
    model = named(wide=nn.Linear(6, width), tanh=nn.Tanh(), soft=nn.Softplus())
    x = noise(2_400_000 // width, 6)
    pairs = [("wide", "tanh"), ("tanh", "soft")]
    with ls.config(memory="20MB"):
        grids = compare_models(model, None, x.chunk(20), measure=measures, pairs=pairs)
    layers = capture(model, [x])
    for name, grid in grids.items():
        expected = [getattr(ls.reference, name)(layers[row], layers[column]) for row, column in pairs]
        assert_allclose([grid[pair] for pair in pairs], expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_first_token_counts_though_it_is_an_outlier(side):
    model, texts = Reader(), [text for text in TEXTS if len(text) > 3]
    firsts = torch.stack([text[0] for text in texts])
    with torch.no_grad():
        model.embed.weight[firsts[:2]] *= 1000
    batches = [padded(texts, side)]
    assert capture(model, batches, layers="embed").outliers.any()
    rows = capture(model, batches, layers="embed", features="first")
    assert_allclose(rows["embed"], model.embed.weight.detach()[firsts])
    assert not np.any(rows.outliers)


def test_a_captures_dimensions_leave_out_its_outliers():
    model = Reader()
    with torch.no_grad():
        model.embed.weight[TEXTS[1][0]] *= 1000
    saved = capture(model, [padded(TEXTS)], layers=["embed", "mix"])
    assert saved.outliers.any()
    kept = {name: rows[~saved.outliers] for name, rows in saved.items()}
    assert ls.participation_ratio(saved) == pytest.approx(ls.reference.participation_ratio(kept), rel=5e-6)
    assert ls.effective_rank(saved, outliers="keep") == pytest.approx(ls.reference.effective_rank(saved), rel=5e-6)
