"""A measure that is only a function and an entry of the table works in every interface, and borrows nothing."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import streamed

import layersim as ls
from layersim._cli.program import main
from layersim._measures import cosine
from layersim._measures.scores import Scores
from layersim._measures.table import MEASURES, Measure


def plain(x, y):
    """The largest covariance of two features, relative to the layers' total variances."""
    x, y = x - x.mean(0), y - y.mean(0)
    return np.abs(x.T @ y).max() / np.linalg.norm(x) / np.linalg.norm(y)


def peak_covariance(study):
    moments = study.moments()
    roots = [margin.trace**0.5 for margin in moments.margins]
    return [Scores({(i, j): np.abs(moments.block(i, j)).max() / roots[i] / roots[j] for i, j in study.pairs})]


@pytest.fixture
def layers(monkeypatch, rng):
    monkeypatch.setattr(cosine, "peak_covariance", peak_covariance, raising=False)
    monkeypatch.setattr(ls.reference, "peak", plain, raising=False)
    monkeypatch.setitem(MEASURES, "peak", Measure("peak", "peak", "cosine.peak_covariance", "blocks", own_score=None))
    x = rng.normal(size=(60, 3))
    return x, x[:, :2] + rng.normal(size=(60, 2))


def test_grids_streams_and_the_command_line(layers, tmp_path, capsys):
    x, y = layers
    np.savez(tmp_path / "layers.npz", x=x, y=y)
    assert main(["compare", str(tmp_path / "layers.npz"), "--measure", "peak", "--json", "--verify"]) == 0
    grids = [ls.compare([x, y], measure="peak").values, streamed(*[{"x": x, "y": y}] * 2, 7).compare("peak").values]
    for values in [*grids, json.loads(capsys.readouterr().out)[0]["values"]]:
        assert_allclose(values, [[plain(a, b) for b in layers] for a in layers], atol=1e-12)


def test_its_null_distribution_is_its_own(layers):
    x, y = layers
    rng = np.random.default_rng(0)
    expected = [plain(x, y[rng.permutation(len(y))]) for _ in range(20)]
    assert_allclose(ls.permutation_test(x, y, measure="peak", permutations=20).null, expected, atol=1e-12)


def test_it_has_no_interval_until_one_has_been_simulated(layers):
    with pytest.raises(ValueError, match="coverage has not been simulated"):
        ls.bootstrap(*layers, measure="peak")
