"""The benchmarks compute what they claim to, and judge it fairly. Nothing here asserts a speed."""

import dataclasses
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from layersim import reference

pytest.importorskip("numpy", minversion="2")
pytest.importorskip("scipy")
sys.path.insert(0, str(Path(__file__).parents[2]))

from bench import baselines, calibration, data_sets, large_work, report, sweep, sweep_cases, tolerance
from bench.measure import judge
from bench.rows import ROWS
from bench.worker import Timing, Worker, WorkerError

CALLS = [
    *((measure, {"kernel": kernel, "debiased": debiased})
      for measure in ("cka", "hsic") for kernel in ("linear", "rbf") for debiased in (False, True)),
    *((measure, {}) for measure in ("cka", "cosine", "procrustes", "distance_correlation", "imd", "rsa")),
    ("match_units", {}),
    ("predictivity", {}),
    ("svcca", {"components": 5}),
    ("rsa", {"method": "pearson"}),
    ("rsa", {"method": "kendall", "metric": "cosine"}),
    *((measure, {}) for measure in ("row_cosine", "angular_distance", "shape_distance")),
    ("gulp", {"ridge": 0.01}),
    ("neighborhood_overlap", {"k": 7, "metric": "cosine"}),
    ("neighborhood_jaccard", {}),
    ("rank_similarity", {"metric": "euclidean"}),
    ("cknna", {}),
    ("information_imbalance", {"k": 2}),
]  # fmt: skip


def layers(n, p, count=2):
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((n, p))
    return [3 + shared + rng.standard_normal((n, p)) * rng.random(p) for _ in range(count)]


def expected(measure, *data, **options):
    result = getattr(reference, measure)(*data, **options)
    return result.mean if measure in ("cca", "svcca") else getattr(result, "score", result)


@pytest.mark.parametrize("shape", [(90, 12), (40, 150)])
@pytest.mark.parametrize(("measure", "options"), CALLS, ids=str)
def test_baseline_grids_match_the_reference(measure, options, shape):
    x, y, z = layers(*shape, count=3)
    wanted = [[expected(measure, x, other, **options) for other in (y, z)]]
    np.testing.assert_allclose(baselines.float64_grid([x], [y, z], measure, **options), wanted, rtol=1e-6)
    single = baselines.score(x.astype(np.float32), y.astype(np.float32), measure, **options)
    assert single == pytest.approx(wanted[0][0], rel=1e-3)


@pytest.mark.parametrize("measure", sweep_cases.STREAMED)
def test_baselines_from_moments_match_the_reference(measure):
    x, y = layers(5000, 10)
    batches = zip(np.array_split(x, 37), np.array_split(y, 37), strict=True)
    assert baselines.score(x, y, measure) == pytest.approx(expected(measure, x, y), rel=1e-9)
    assert baselines.stream(batches, measure) == pytest.approx(expected(measure, x, y), rel=1e-9)


@pytest.mark.parametrize("name", ["gulp", "eigenspace_overlap", "participation_ratio", "effective_rank"])
def test_geometry_baselines_match_the_reference(name):
    data = layers(90, 12, count=2 if name in sweep_cases.SPANS else 1)
    score = baselines.score(*data, name) if len(data) == 2 else getattr(baselines.geometry, name)(*data)
    assert score == pytest.approx(expected(name, *data), rel=1e-9)


def test_gradient_baseline_matches_the_reference():
    x, y, grad_x, grad_y = layers(50, 9, count=4)
    score = baselines.score(x, y, "gradient_cka", grad_x=[grad_x], grad_y=[grad_y])
    assert score == pytest.approx(reference.gradient_cka(x, y, grad_x, grad_y), rel=1e-9)


def test_exact_baseline_breaks_ties_by_index():
    x, y = (layer.astype(np.int8) for layer in layers(200, 3))
    grid = baselines.float64_grid([x], [y], "neighborhood_overlap")
    assert grid[0, 0] == pytest.approx(reference.neighborhood_overlap(x, y), abs=1e-12)


MACHINE = {"peak": {"int16": 1e12}, "forced_avx2": False, "unfolded": False}


def timed(name, seconds, error=0.0):
    return {"name": name, "seconds": seconds, "memory": 0, "error": error}


def test_the_rival_is_the_fastest_right_peer():
    contenders = [timed("layersim", 1), timed("NumPy", 3), timed("right", 2), timed("wrong", 1, error=0.01)]
    verdict = judge(ROWS["1"], contenders, MACHINE)
    assert (verdict["rival"], verdict["ratio"], verdict["met"]) == ("right", 2, False)
    assert judge(ROWS["1"], contenders, MACHINE | {"forced_avx2": True})["met"] is True
    assert judge(ROWS["1"], contenders, MACHINE | {"unfolded": True})["target"] == "2.5×"


def test_a_target_is_not_judged_without_its_rival():
    contenders = [timed("layersim", 1), timed("NumPy", 30), {"name": "xgfs/imd", "skipped": "not installed"}]
    row = {"key": "14", "title": "IMD", "inputs": "real", "floor": None, "contenders": contenders}
    assert "30.00× NumPy; target 12× xgfs/imd: not judged" in report.row_text(
        row | judge(ROWS["14"], contenders, MACHINE)
    )


def test_a_worker_measures_memory_and_outlives_failures():
    with Worker() as worker:
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            worker.run(divmod, 1, 0)
        with pytest.raises(WorkerError, match="status 3"):
            worker.run(os._exit, 3)
        timing = worker.load(partial(partial, np.ones, 5_000_000))
    assert timing.value.sum() == 5_000_000
    assert timing.memory is None or 38e6 < timing.memory < 50e6


def test_sweep_draws_repeat_and_cover_everything():
    cases = [sweep_cases.draw(0, index, 0.4) for index in range(400)]
    assert sweep_cases.draw(0, 123, 0.4) == cases[123] != dataclasses.replace(sweep_cases.draw(1, 123, 0.4), seed=0)
    assert {case.measure for case in cases} == {name for names in sweep_cases.MEASURES.values() for name in names}
    assert {case.dtype for case in cases} == set(sweep_cases.DTYPES)
    assert {case.layout for case in cases} == set(sweep_cases.LAYOUTS)


def test_a_few_sweep_cases_run_and_are_right():
    pytest.importorskip("ml_dtypes")
    with Worker() as ours, Worker() as numpy:
        results = [sweep.run(sweep_cases.draw(0, index, 0.01), ours, numpy, rounds=0) for index in range(12)]
    assert all(map(sweep.is_right, results)), sweep.summary(results)
    assert not sweep.is_right(results[0] | {"error": 2 * results[0]["tolerance"]})


def test_one_product_gives_every_windows_cka_of_repeated_rows():
    a, b = layers(60, 20)
    b = b[:, :13]
    first, second = (large_work.windows(np.tile(side, (3, 1)), 8, 4) for side in (a, b))
    np.testing.assert_array_equal(second[-1][:60], b[:, 5:])
    wanted = [[reference.cka(x, y) for y in second] for x in first]
    np.testing.assert_allclose(large_work.window_ckas(a, b, np.float64, 8, 4), wanted, rtol=1e-10)


def test_the_reference_of_repeated_rows_is_their_rbf_cka(monkeypatch, tmp_path):
    monkeypatch.setattr(large_work.cache, "ROOT", tmp_path)
    monkeypatch.setattr(large_work, "DISTINCT", 40)
    monkeypatch.setattr(large_work, "_pair", lambda: layers(50, 6))
    job = large_work.JOBS["29"]
    n = job.scaled(1.3e-4)
    (x,), (y,) = job.rows(n, np.arange(n))
    assert len(x) == 120
    assert job.reference(n)[0][0, 0] == pytest.approx(reference.cka(x, y, kernel="rbf"), rel=1e-9)


def test_mixtures_are_distinct_and_the_same_in_both_layers():
    x, _ = layers(300, 4)
    whole = large_work.mixtures(x, 2000, np.arange(2000))
    assert len(np.unique(whole, axis=0)) == 2000
    np.testing.assert_allclose(large_work.mixtures(2 * x + 1, 2000, np.array([7, 1500])), 2 * whole[[7, 1500]] + 1)


def test_asked_rows_have_their_overlap_among_all():
    (x, y), asked = layers(400, 5), np.arange(399, 0, -2)
    wanted = reference.neighborhood_overlap(x, y, per_sample=True)[asked]
    np.testing.assert_allclose(large_work.overlaps_of(asked, x, y), wanted)


def test_exact_work_is_scaled_from_its_quicker_way():
    paces = [tolerance.Pace(10, 100, 1), tolerance.Pace(1, 100, 2)]
    assert [tolerance.seconds_for(paces, n) for n in (200, 2000)] == [4, 200]
    assert [tolerance.rows_within(paces, seconds) for seconds in (4, 200)] == [200, 2000]


def test_a_large_job_is_judged_at_its_full_size_only():
    job, ours = large_work.JOBS["28"], Timing(np.array([[0.5, 0.7], [1e-4, 2e-3]]), 5 * 10**9, [10.0])
    result = tolerance.Result(job.n, ours, 0, 310.0, np.array([0.5003, 0.7]), 0.0, 900, 0.02)
    text = tolerance.text(job, result)
    for part in ("31×; target 30×: met", "4,000 MB: missed", "0.001: missed", "3.0e-04, under `error` in 1 of 2 cells"):
        assert part in text
    assert tolerance.text(job, result._replace(n=job.n // 10)).count("not judged") == 3


def test_calibration_counts_shortcuts_apart_and_nan_as_a_miss():
    exact = np.array([[1, 1, 1, 1, np.nan], [2, 2, 2, 2, 2]])
    values, stated = np.array([1 + 6e-5, 1.002, 1.008, 1.001, 1]), np.array([5e-6, 3e-3, 2e-3, 2e-3, 1e-3])
    cells = calibration.cells_of(values, stated, exact, 5e-3)
    assert calibration.figures(cells) == ["4", "75%", "66.7%", "3.0", "0.80", "3e-05"]
    values[1] = np.nan
    assert calibration.figures(calibration.cells_of(values, stated, exact, 5e-3))[2] == "33.3%"


def test_calibration_measures_hsic_against_the_layers_own():
    x, y, z = layers(50, 6, count=3)
    values, unit = calibration.exact_scores(calibration.CASES["hsic-debiased"], ([x], [5 * y, z]))
    hsic = partial(reference.hsic, debiased=True)
    np.testing.assert_allclose(values, [[hsic(x, each) for each in (5 * y, z)]], rtol=1e-5)
    np.testing.assert_allclose(unit**2, [[hsic(x, x) * hsic(each, each) for each in (5 * y, z)]], rtol=1e-5)


@pytest.mark.parametrize("make", [data_sets.whitened_noise, data_sets.one_hot])
def test_synthetic_data_sets_range_from_related_to_unrelated(make):
    a, b = make(2000, 16)
    scores = [reference.cka(x, y, debiased=True) for x, y in zip(a, b, strict=True)]
    assert scores[0] > 0.5 > scores[1] > 0.02 > abs(scores[2])
    if make is data_sets.whitened_noise:
        np.testing.assert_allclose(np.cov(a[0].T, ddof=0), np.eye(16), atol=1e-4)
