"""How a tolerance is asked for, and how its error and the cost of long work are told."""

import json

import numpy as np
import pytest
from estimates import assert_estimated, decaying

import layersim as ls
from layersim import _cost, _progress
from layersim._cli.program import main

X, Y = decaying(3000, 900)
SMALL = decaying(200, 6)


@pytest.mark.parametrize("tolerance", [0, -1e-3, np.nan, np.inf, "1e-3", True, [1e-3]])
@pytest.mark.parametrize("call", [ls.cka, ls.compare, ls.rsa, lambda *_, **options: ls.Stream("cka", **options)])
def test_a_tolerance_is_a_positive_number(call, tolerance):
    with pytest.raises((TypeError, ValueError), match="tolerance must be"):
        call(*SMALL, tolerance=tolerance)


def test_calls_that_cannot_keep_a_tolerance_refuse_it():
    for call, options in [
        (ls.compare, {"measure": "imd"}),
        (ls.neighborhood_overlap, {"per_sample": True}),
        (ls.permutation_test, {}),
        (ls.bootstrap, {}),
    ]:
        with pytest.raises((TypeError, ValueError), match="no tolerance"):
            call(*SMALL, tolerance=1e-3, **options)


def test_the_exact_way_is_taken_where_it_is_cheaper_or_the_only_one():
    measures = ["cka", "cca", "rsa", "neighborhood_overlap"]
    exact = ls.compare(*SMALL, measure=measures)
    for name, grid in ls.compare(*SMALL, measure=measures, tolerance=1e-2).items():
        assert grid[0, 0] == exact[name][0, 0]
        assert 0 == exact[name].error < grid.error <= 1e-8


def test_a_tolerance_finer_than_float32_gets_float64():
    x, y = (each.astype(np.float32) for each in (X, Y))
    grid = ls.compare(x, y, tolerance=1e-9)
    assert abs(grid[0, 0] - ls.reference.cka(x, y)) <= grid.error <= 1e-9


def test_the_error_goes_with_the_grid(tmp_path):
    grid = ls.compare([X, Y], [Y], tolerance=3e-2)
    assert_estimated(grid, [X, Y], [Y])
    shown = float(repr(grid).partition("tolerance=0.03, error up to ")[2].split()[0])
    assert grid.error.max() <= shown < 1.1 * grid.error.max()
    assert f"error up to {shown:.1e}" in grid.plot(title="Mine").get_title()
    assert grid[1:, :].error == grid.error[1]
    grid.save(tmp_path / "grid.json")
    assert np.array_equal(ls.Grid.load(tmp_path / "grid.json").error, grid.error)


def test_verify_checks_against_the_error():
    result = ls.verify(X, Y, tolerance=3e-2, seed=2)
    assert result.ok
    assert 5e-6 < result.error < result.tolerance == ls.compare(X, Y, tolerance=3e-2, seed=2).error


def test_the_command_line(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("x.npy", "y.npy")]
    for path, layer in zip(paths, (X, Y), strict=True):
        np.save(path, layer)
    assert main(["compare", *paths, "--tolerance", "3e-2", "--seed", "2", "--json", "--verify"]) == 0
    out, err = capsys.readouterr()
    expected = ls.compare(X, Y, tolerance=3e-2, seed=2)
    assert [json.loads(out)[0][key] for key in ("values", "error")] == [[[expected[0, 0]]], expected.error.tolist()]
    assert "verified cka" in err
    assert main(["compare", *paths, "--tolerance", "0"]) == 1
    assert "tolerance must be positive" in capsys.readouterr().err


class Stopped(Exception):
    pass


@pytest.mark.parametrize("call", [ls.cka, ls.compare])
def test_long_work_says_so_before_it_starts(call, monkeypatch):
    def stop(message):
        raise Stopped(message)

    monkeypatch.setattr(_cost, "say", stop)
    rows = np.broadcast_to(np.zeros(768, np.float32), (2_000_000, 768))
    with ls.config(threads=1), pytest.raises(Stopped, match=r"take about \d+ \w+; with tolerance=0.001 .* seconds"):
        call(rows, rows, kernel="rbf")


def test_costs_are_said_off_a_terminal_unless_progress_is_off(capsys):
    _cost.announce_time(_cost.Forecast(1, 7000))
    _cost.announce_time(_cost.Forecast(1, 500))
    with ls.config(progress=False):
        _cost.announce_spill(1e12, "this", "there")
    assert capsys.readouterr().err == "layersim: this will take about 2 hours\n"


def test_one_bar_covers_all_passes_and_measures(monkeypatch):
    bars, new_bar = [], _progress._new_bar
    monkeypatch.setattr(_progress, "_new_bar", lambda *a, **options: bars.append(new_bar(*a, **options)) or bars[-1])
    x, y = decaying(6000, 700, dtype=np.float32)
    with ls.config(progress=True):
        ls.compare(x, y, measure=["distance_correlation", "cka"], kernel="rbf")
    (bar,) = bars
    assert bar.n > 0.6 * bar.total


def test_a_refusal_for_memory_names_the_tolerance():
    rows = np.broadcast_to(np.zeros(4096, np.float32), (40_000, 4096))
    with ls.config(memory="200MB"):
        with pytest.raises(MemoryError, match=r"Stream\('cka', tolerance=0.001\), which needs about 3.9\d MB"):
            ls.Stream().update(rows[:5], rows[:5])
        with pytest.raises(MemoryError, match="tolerance=1e-3"):
            ls.rsa(rows, rows)
