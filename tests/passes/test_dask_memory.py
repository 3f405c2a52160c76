"""Dask workers with little memory: work is tiled to fit or refused, and no worker is killed."""

import contextlib
import math
import os

import numpy as np
import pytest
from support import CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, Measure, each

import layersim as ls
from layersim._system import free_memory

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


def running(memory, threads):
    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
    )


@pytest.fixture(scope="module")
def small():
    with running("500MB", threads=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def large():
    with running("4GB", threads=1) as cluster:
        yield cluster


@contextlib.contextmanager
def on(cluster):
    """Fails if the worker is replaced meanwhile."""
    with distributed.Client(cluster) as client:
        client.wait_for_workers(1)
        before = client.run(os.getpid)
        yield client
        assert client.run(os.getpid) == before


def layers(n, width, chunks=500, dtype=np.float32):
    """Two related layers that the workers make themselves."""
    x, noise = (da.random.default_rng(seed).random((n, width), chunks=chunks, dtype=dtype) for seed in (1, 2))
    return x, x + noise


def in_memory(arrays):
    return [array.compute(scheduler="synchronous") for array in arrays]


def steps_of(call):
    with distributed.get_task_stream() as stream:
        result = call()
    return result, {task["key"].split("-")[1] for task in stream.data if str(task["key"]).startswith("layersim")}


def test_cka_is_tiled_only_where_its_moments_do_not_fit(small, large):
    x, y = layers(2600, 1100, (1300, 1100))
    expected = ls.cka(*in_memory((x, y)))
    for cluster, tiled in (small, True), (large, False):
        with on(cluster):
            score, steps = steps_of(lambda: ls.cka(x, y))
        assert ("tile" in steps) == tiled
        assert score == pytest.approx(expected, abs=5e-6)


@pytest.mark.slow
@each([CKA, DEBIASED_CKA, RBF_CKA, OVERLAP, Measure("cosine"), Measure("distance_correlation")])
def test_layers_whose_copies_exceed_the_worker(small, measure):
    x, y = layers(8000, 3000, (1000, 3000))
    expected = measure.pair(*in_memory((x, y)))
    with on(small):
        assert measure.pair(x, y) == pytest.approx(expected, abs=5e-6)


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(2000, 1000), (30_000, 100)], ids=["rows", "columns"])
def test_the_largest_moments_that_are_admitted(small, chunks):
    x, y = layers(30_000, 1000, chunks, np.float64)
    expected = ls.cka(*in_memory((x, y)), debiased=True)
    with on(small):
        score, steps = steps_of(lambda: ls.cka(x, y, debiased=True))
    assert steps == {"moments", "merge"}
    assert score == pytest.approx(expected, abs=1e-10)


def test_a_matrix_larger_than_the_worker_comes_back_in_pieces(small):
    x, _ = layers(8500, 3)
    with on(small):
        gram = ls.gram(x, center=False)
    values = in_memory([x])[0].astype(float)
    np.testing.assert_allclose(gram[::97], values[::97] @ values.T, atol=1e-12)


def test_a_grid_is_done_a_few_pairs_at_a_time(small):
    a = [layer for width in (700, 701) for layer in layers(1500, width, (750, width))]
    expected = ls.compare(in_memory(a), measure="procrustes", pairs="matched").values
    with on(small):
        np.testing.assert_allclose(ls.compare(a, measure="procrustes", pairs="matched").values, expected, atol=5e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ls.cca(*layers(8000, 3000, (1000, 3000))),
        lambda: ls.covariance(layers(8000, 3000, (1000, 3000))[0]),
        lambda: ls.cka(*layers(10**6, 3000, (1000, 3000))),
        lambda: ls.cka(*layers(1000, 10**5, (50, 10**5)), kernel="rbf"),
        lambda: ls.neighbors(layers(10**4, 3)[0], k=9000),
        lambda: ls.cosine(*layers(8000, 3000, (8000, 3000))),
    ],
    ids=["cca", "covariance", "tall cka", "wide cka", "neighbors", "one chunk"],
)
def test_what_cannot_fit_is_refused_before_any_task_runs(small, call):
    with on(small), distributed.get_task_stream() as stream, pytest.raises(MemoryError, match="on a Dask worker"):
        call()
    assert stream.data == []


def test_fewer_features_or_larger_workers_lift_the_refusal(small, large):
    x, _ = layers(2000, 2000, (1000, 2000))
    with on(small):
        with pytest.raises(MemoryError, match="pool the features, or give the workers more memory for each thread"):
            ls.covariance(x)
        assert ls.covariance(da.coarsen(np.mean, x, {1: 10})).shape == (200, 200)
    with on(large):
        assert ls.covariance(x).shape == (2000, 2000)


def test_a_smaller_k_lifts_the_refusal(small):
    x, _ = layers(2500, 3)
    with on(small):
        with pytest.raises(MemoryError, match="use a smaller k"):
            ls.neighbors(x, k=2400)
        assert ls.neighbors(x, k=5).shape == (2500, 5)


def test_smaller_chunks_lift_the_refusal(small):
    with on(small):
        with pytest.raises(MemoryError, match="make the array with smaller chunks"):
            ls.cosine(*layers(12_000, 1000, -1))
        assert ls.cosine(*layers(12_000, 1000, 1000)) == pytest.approx((7 / 12) / np.sqrt(7 / 18), abs=1e-3)


def test_arrays_that_would_travel_within_tasks_are_refused_and_the_remedies_work(small, tmp_path):
    pytest.importorskip("zarr")
    x = np.random.default_rng(0).integers(0, 4, (2000, 13_000)).astype(float)  # 208 MB
    carried = da.from_array(x, (200, -1), name=False)
    carried.to_zarr(tmp_path / "x", compute=False).compute(scheduler="synchronous")
    with on(small):
        stored = da.from_zarr(tmp_path / "x")
        for other in carried, x:
            with pytest.raises(MemoryError, match=r"208 MB .* pass only NumPy arrays, or .*from_zarr"):
                ls.cosine(stored, other)
        assert ls.cosine(x, x) == pytest.approx(1) == ls.cosine(stored, stored)


def test_a_users_task_keeps_to_its_share_of_the_worker(small):
    def score(_):
        x, y = np.lib.stride_tricks.sliding_window_view(
            np.random.default_rng(0).random((2, 11_000), np.float32), 3000, axis=1
        )
        return ls.cka(x[:8000], y[:8000])

    with on(small) as client:
        found = client.gather(client.map(score, range(2)))
    assert found == pytest.approx([score(0)] * 2, abs=5e-6)


def test_a_users_task_is_refused_with_a_remedy_that_works(small, large):
    def gram(n, memory=None):
        with ls.config(memory=memory):
            return ls.gram(np.arange(float(n))).shape

    with on(small) as client:
        free = client.submit(free_memory).result()
        n = math.isqrt(int(0.7 * free / 8))
        with pytest.raises(MemoryError, match=r"allow more with config\(memory="):
            client.submit(gram, n).result()
        assert client.submit(gram, n, "400MB").result() == (n, n)
        for memory in None, "10GB":
            with pytest.raises(MemoryError, match=r"512 MB .* give the Dask worker more memory"):
                client.submit(gram, 8000, memory).result()
    with on(large) as client:
        assert client.submit(gram, 8000).result() == (8000, 8000)
