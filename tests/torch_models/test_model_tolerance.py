"""`compare_models` with a tolerance."""

import numpy as np
import pytest
import torch
from estimates import decaying, true_errors
from torch import nn

import layersim as ls
from layersim import _cost, _progress
from layersim.torch import _exact, capture, compare_models

INPUT = torch.from_numpy(decaying(6000, 30, 1, dtype=np.float32)[0] / 5)


def network(seed, dtype=torch.float32):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(30, 800), nn.Tanh(), nn.Linear(800, 8)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_wide_layers_cross_to_the_host_compressed_and_need_no_disk(dtype, monkeypatch):
    widths, add = [], _exact.ExactScores.add

    def watched(self, layers, ahead):
        widths.append([part.width for part in layers.values()])
        add(self, layers, ahead)

    monkeypatch.setattr(_exact.ExactScores, "add", watched)
    monkeypatch.setattr(_exact, "FileStore", type("NoDisk", (), {}))
    models, batches = [network(seed, dtype) for seed in (0, 1)], INPUT.to(dtype).split(200)
    with ls.config(memory="12MB"):
        grid = compare_models(*models, batches, layers=["1", "2"], tolerance=1e-2)
    assert widths[0] == [800, 8, 800, 8]
    assert max(widths[-1]) < 125
    assert grid.options["debiased"]
    a, b = (list(capture(model, batches, layers=["1", "2"]).values()) for model in models)
    assert np.all(true_errors(grid, a, b) <= grid.error)
    assert grid.largest_error <= 1e-2


def test_rows_that_fit_in_memory_are_sure_to_meet_the_tolerance():
    models, options = (network(0), network(1)), {"layers": ["1"], "measure": ["cka", "cca"]}
    exact = compare_models(*models, INPUT.split(200), **options)
    for name, grid in compare_models(*models, INPUT.split(200), tolerance=1e-4, **options).items():
        assert abs(grid[0, 0] - exact[name][0, 0]) <= grid.error <= 1e-4


@pytest.mark.parametrize("as_batches", [list, iter])
def test_a_large_spill_is_announced_once(as_batches, monkeypatch, capsys):
    monkeypatch.setattr(_cost, "LARGE_SPILL", 30e6)
    with ls.config(memory="32MB"):
        compare_models(network(0), network(1), as_batches(INPUT.split(200)), layers=["1"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "of temporary space" in line
    assert "with tolerance=0.001 they need no disk" in line


@pytest.mark.parametrize("as_batches", [list, iter])
def test_one_bar_covers_the_batches_and_their_scores(as_batches, monkeypatch):
    bars, new_bar = [], _progress._new_bar
    monkeypatch.setattr(_progress, "_new_bar", lambda *a, **options: bars.append(new_bar(*a, **options)) or bars[-1])
    with ls.config(progress=True):
        compare_models(network(0), network(1), as_batches(INPUT.split(200)), layers=["1"], kernel="rbf")
    (bar,) = bars
    assert bar.desc.startswith("scores")
    assert 0.6 < bar.n <= bar.total == 1
