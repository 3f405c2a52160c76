"""The rounding of 16-bit and narrower floats does not pass for further directions of a layer."""

import pickle

import numpy as np
import pytest
from support import Measure

import layersim as ls

ml_dtypes = pytest.importorskip("ml_dtypes")
torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)
SOURCES = RNG.normal(size=(3000, 32))
MIXTURES = SOURCES @ RNG.normal(size=(2, 32, 100))
TYPES = {
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "float16": lambda x: x.astype(np.float16),
    "swapped float16": lambda x: x.astype(">f2"),
    "float8": lambda x: x.astype(ml_dtypes.float8_e4m3fn),
    "torch bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "torch float8": lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
}


@pytest.mark.parametrize("name", TYPES)
def test_mixtures_of_the_same_columns_have_their_rank(name):
    x, y = map(TYPES[name], MIXTURES)
    result, expected = ls.cca(x, y), ls.reference.cca(x, y)
    assert result.ranks == expected.ranks == (32, 32)
    assert result.mean == pytest.approx(expected.mean, abs=5e-6)
    assert result.mean > (0.99 if "float8" in name else 0.9999)
    assert ls.verify(x, y, measure="cca")
    u, v = result.transform(x, y)
    np.testing.assert_allclose((u * v).sum(0), result.correlations, atol=1e-6)


@pytest.mark.parametrize(
    "measure",
    [
        Measure("cca_r2"),
        Measure("cca", {"ridge": 1e-6}),
        Measure("svcca", {"components": 50}),
        Measure("pwcca"),
        Measure("regression_r2"),
    ],
    ids=str,
)
@pytest.mark.parametrize("n", [300, 3000])
def test_every_interface_agrees(measure, n):
    x, y = MIXTURES[:, :n, :60].astype(np.float16)
    assert measure.expected(x, y) > 0.999
    measure.check(x, y, measure.pair(x, y), measure.grid(x, y), measure.stream(x, y, batch=50))


def test_a_stream_counts_the_rounding_of_each_batch_as_its_own_type():
    x, y = np.random.default_rng(0).standard_normal((2, 90, 4)).astype(np.float16)
    mixed, coarse = ls.Stream(), ls.Stream()
    for number, rows in enumerate(np.split(np.arange(90), 9)):
        is_coarse = number in (2, 3, 4, 7)
        mixed.update(x[rows] if is_coarse else x[rows].astype(np.float32), y[rows].astype(np.float32))
        if is_coarse:
            coarse.update(x[rows], y[rows].astype(np.float32))
    noise = mixed.__getstate__()["noise_0"]
    assert noise.min() > 0
    np.testing.assert_allclose(noise, coarse.__getstate__()["noise_0"], rtol=1e-12)


def test_a_stream_remembers_when_added_and_pickled():
    x, y = MIXTURES.astype(np.float16)
    streams = [ls.Stream(), ls.Stream()]
    for number, rows in enumerate(np.split(np.arange(3000), 30)):
        streams[number % 2].update(x[rows], y[rows])
    grid = pickle.loads(pickle.dumps(sum(streams))).compare("cca")
    assert (grid.ranks, grid[0, 0]) == (((32,), (32,)), pytest.approx(ls.cca(x, y).mean, abs=5e-6))


def test_real_directions_stay():
    x = (SOURCES * np.geomspace(1, 1e-3, 32)).astype(ml_dtypes.bfloat16)
    assert ls.cca(x, SOURCES).ranks == (32, 32)


def test_a_layer_of_nothing_but_rounding_has_no_score():
    x = 1000 + SOURCES / 10
    with pytest.raises(ValueError, match=r"no more than its own rounding.*compute it in float32"):
        ls.cca(x.astype(np.float16), SOURCES)
    assert ls.cca(x.astype(np.float32), SOURCES).mean > 0.999


@pytest.mark.parametrize("memory", [None, "4MB"], ids=["held", "streamed"])
def test_models_and_their_captures_remember_their_type(tmp_path, memory):
    from layersim.torch import capture, compare_models

    torch.manual_seed(0)
    models = [torch.nn.Linear(32, 100).bfloat16() for _ in "ab"]
    batches = torch.tensor(SOURCES).bfloat16().split(300)
    with ls.config(memory=memory):
        assert compare_models(*models, batches, measure="cca").ranks == ((32,), (32,))
    for model, name in zip(models, "ab", strict=True):
        capture(model, batches, save=tmp_path / name)
    assert ls.compare(tmp_path / "a", tmp_path / "b", measure="cca").ranks == ((32,), (32,))
