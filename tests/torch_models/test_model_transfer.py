"""What crosses from a model to the host: in which type, in how many copies, and after which reducers."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import IMAGES, TEXTS, Calls, Reader, X, convnet, mlp, named, noise, padded
from torch import nn

import layersim as ls
from layersim.torch import capture, compare_models
from layersim.torch._choices import Choices
from layersim.torch._recorder import Recorder

IDS = torch.randint(1, 30, (40, 50), generator=torch.Generator().manual_seed(0))


def with_outlier_token(model):
    with torch.no_grad():
        model.embed.weight[7] *= 100
    return model


def wide_reader(dtype=torch.float32):
    """Its later modules work in place, on the tensor that the earlier ones gave."""
    model = named(embed=nn.Embedding(30, 1000), relu=nn.ReLU(inplace=True), clip=nn.Hardtanh(inplace=True))
    return with_outlier_token(model).to(dtype)


def traced_peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_are_held_once_in_their_own_type(dtype):
    model = wide_reader(dtype)
    expected = ls.compare(capture(model, IDS.split(8)))
    grid, peak = traced_peak(lambda: compare_models(model, None, IDS.split(8), measure="cka"))
    assert peak < 4.5 * IDS.numel() * 1000 * dtype.itemsize  # three layers, and one of them again as it is joined
    assert grid.dropped == (IDS == 7).sum() > 0
    assert_allclose(grid.values, expected.values, atol=5e-6, rtol=0)


def test_token_rows_outlast_work_in_place():
    model = wide_reader()
    assert_array_equal(capture(model, IDS)["embed"], model.embed(IDS).detach().flatten(0, 1))


@pytest.mark.parametrize("options", [{"measure": "cka"}, {"measure": "cka", "kernel": "rbf"}, {"measure": "rsa"}])
def test_bfloat16_is_spilled_as_it_is(tmp_path, options):
    model, ids, sizes = wide_reader(torch.bfloat16), IDS[:12], []

    def batches():
        yield from ids.split(4)
        sizes.extend(path.stat().st_size for path in tmp_path.rglob("*.partial"))

    with ls.config(memory="6MB"):
        grid = compare_models(model, None, batches(), spill_dir=tmp_path, **options)
    assert [size // 2000 for size in sizes] == [(ids != 7).sum()] * 3
    assert_allclose(grid.values, ls.compare(capture(model, ids), **options).values, atol=5e-6, rtol=0)


@pytest.mark.parametrize("measure", ["cka", "minibatch_cka"])
def test_a_layer_may_be_bfloat16_in_some_batches(measure):
    def scores(cast):
        inner = Calls(lambda _, x: cast(x) if len(x) > 2 else x)
        model = Calls(lambda self, x: self.tanh(self.inner(x).float()), inner=inner, tanh=nn.Tanh())
        return compare_models(model, None, X.split(16), measure=measure).values

    assert_allclose(scores(torch.Tensor.bfloat16), scores(lambda x: x.bfloat16().float()), atol=5e-6, rtol=0)


def test_a_saved_capture_is_float32(tmp_path):
    model = wide_reader(torch.bfloat16)
    capture(model, IDS.split(8), save=tmp_path)
    assert_array_equal(np.load(tmp_path / "embed.npy"), model.embed(IDS).detach().flatten(0, 1).float(), strict=True)


def recorder_of(model, **choices):
    defaults = dict.fromkeys(field.name for field in dataclasses.fields(Choices))
    return Recorder(model.eval(), Choices(**defaults | choices), "model")


def rows_of(recorder, batch):
    return recorder.rows_of(recorder.record(batch))


def two_sums(rows):
    return rows.float() @ torch.stack([torch.ones(rows.shape[1]), torch.arange(rows.shape[1]) % 2], dim=1)


@pytest.mark.parametrize(
    ("model", "batch", "name", "choices"),
    [
        (convnet(), IMAGES, "conv", {}),
        (with_outlier_token(Reader()), padded(TEXTS), "embed", {"layers": ["embed", "mix"]}),
        (with_outlier_token(Reader()), padded(TEXTS), "embed", {"layers": ["embed", "mix"], "features": "mean"}),
        (nn.Linear(6, 5), X, "output", {}),
    ],
    ids=["maps", "tokens", "pooled", "whole model"],
)
def test_a_reducer_changes_only_its_layers_values(model, batch, name, choices):
    recorder = recorder_of(model, **choices)
    recorded = recorder.record(batch)
    recorder.reduce_with({name: two_sums})
    whole, reduced = recorder.rows_of(recorded), rows_of(recorder, batch)
    assert whole[name].values.shape[1] > 2
    for each, rows in whole.items():
        values = two_sums(torch.from_numpy(rows.values)).numpy() if each == name else rows.values
        np.testing.assert_equal(tuple(reduced[each]), tuple(rows._replace(values=values)))
    if "layers" in choices:
        assert reduced[name].outliers.any() or reduced[name].pooled_outliers


def test_a_reducer_gets_the_models_type_and_escapes_autocast():
    recorder, given = recorder_of(mlp()), []
    recorder.reduce_with({"fc1": lambda rows: given.append(rows) or two_sums(rows)})
    with torch.autocast("cpu", torch.bfloat16):
        rows = rows_of(recorder, X)["fc1"]
    assert [each.dtype for each in given] == [torch.bfloat16]
    assert_array_equal(rows.values, two_sums(given[0]).numpy(), strict=True)
    assert rows.rounded_as is None


@pytest.mark.parametrize("outliers", [None, "drop"], ids=["in the hook", "after the pass"])
def test_another_width_is_refused_before_it_reaches_a_reducer(outliers):
    recorder, widths = recorder_of(named(tanh=nn.Tanh()), outliers=outliers), []
    recorder.reduce_with({"tanh": lambda rows: widths.append(rows.shape[1]) or two_sums(rows)})
    rows_of(recorder, noise(5, 6))
    with pytest.raises(ValueError, match=r"^model: layer 'tanh' has 7 features in this batch and had 6 before"):
        rows_of(recorder, noise(5, 7))
    assert widths == [6]
