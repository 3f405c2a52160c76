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

from bench import baselines, report, sweep, sweep_cases
from bench.measure import judge
from bench.rows import ROWS
from bench.worker import Worker, WorkerError

CALLS = [
    *((measure, {"kernel": kernel, "debiased": debiased})
      for measure in ("cka", "hsic") for kernel in ("linear", "rbf") for debiased in (False, True)),
    *((measure, {}) for measure in ("cka", "cosine", "procrustes", "distance_correlation", "imd", "rsa")),
    ("svcca", {"components": 5}),
    ("rsa", {"method": "pearson"}),
    ("neighborhood_overlap", {"k": 7, "metric": "cosine"}),
]  # fmt: skip


def layers(n, p, count=2):
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((n, p))
    return [3 + shared + rng.standard_normal((n, p)) * rng.random(p) for _ in range(count)]


def expected(measure, *data, **options):
    result = getattr(reference, measure)(*data, **options)
    return result.mean if measure in ("cca", "svcca") else result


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


def test_gradient_baseline_matches_the_reference():
    x, y, grad_x, grad_y = layers(50, 9, count=4)
    score = baselines.score(x, y, "gradient_cka", grad_x=[grad_x], grad_y=[grad_y])
    assert score == pytest.approx(reference.gradient_cka(x, y, grad_x, grad_y), rel=1e-9)


def test_exact_baseline_breaks_ties_by_index():
    x, y = (layer.astype(np.int8) for layer in layers(200, 3))
    grid = baselines.float64_grid([x], [y], "neighborhood_overlap")
    assert grid[0, 0] == pytest.approx(reference.neighborhood_overlap(x, y), abs=1e-12)


MACHINE = {"peak": {"int16": 1e12}, "forced_avx2": False}


def timed(name, seconds, error=0.0):
    return {"name": name, "seconds": seconds, "memory": 0, "error": error}


def test_the_rival_is_the_fastest_right_peer():
    contenders = [timed("layersim", 1), timed("NumPy", 3), timed("right", 2), timed("wrong", 1, error=0.01)]
    verdict = judge(ROWS["1"], contenders, MACHINE)
    assert (verdict["rival"], verdict["ratio"], verdict["met"]) == ("right", 2, False)
    assert judge(ROWS["1"], contenders, MACHINE | {"forced_avx2": True})["met"] is True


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
