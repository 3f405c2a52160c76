"""The library inside a real process: forks, threads, interrupts, other libraries and limits on memory."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import threadpoolctl
from support import (
    CCA,
    CKA,
    DEBIASED_CKA,
    OVERLAP,
    RBF_CKA,
    SECOND_MOMENT_MEASURES,
    Measure,
    output_of,
    related,
    streamed,
)

import layersim as ls
from layersim._config import describe

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FORK = """
    import multiprocessing, numpy as np
    x, y = np.random.default_rng(0).standard_normal((2, 4000, 64))

    def scores():
        import layersim as ls
        with ls.config(threads=2):
            return ls.cka(x, y), ls.cca(x, y).mean, ls.neighborhood_overlap(x[:900], y[:900])

    {before}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(scores).get(timeout=60)
    print(in_child == scores())
"""
USE_TORCH = "import torch; torch.set_num_threads(2); torch.ones(2000, 2000).exp().sum()"


@posix_only
@pytest.mark.parametrize(
    "before",
    ["scores()", f"import layersim; {USE_TORCH}", USE_TORCH],
    ids=["after a call", "after torch", "after torch and before the import"],
)
def test_a_forked_worker_finishes(before):
    if "torch" in before:
        pytest.importorskip("torch")
    assert output_of(FORK.format(before=before)) == "True"


@posix_only
def test_a_fork_while_another_thread_computes():
    script = """
        import multiprocessing, threading, layersim as ls
        from support import related
        x, y = related(4000, 64)
        expected, done = ls.cka(x, y), threading.Event()

        def keep_busy():
            while not done.is_set():
                ls.cka(x, y)

        thread = threading.Thread(target=keep_busy, daemon=True)
        thread.start()
        for _ in range(5):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.apply_async(ls.cka, (x, y)).get(timeout=60) == expected)
        done.set()
        thread.join()
    """
    assert output_of(script).split() == ["True"] * 5


@pytest.mark.parametrize("order", ["layersim, torch, sklearn.cluster", "sklearn.cluster, torch, layersim"])
def test_import_order(order):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    script = f"""
        import {order}
        from support import CKA, related
        x, y = related(4000, 64)
        for _ in range(2):
            CKA.check(x, y, layersim.cka(x, y))
            print(torch.ones(500, 500).matmul(torch.ones(500, 500)).max().item())
            sklearn.cluster.KMeans(2, n_init=1).fit(x)
    """
    assert output_of(script).split() == ["500.0"] * 2


def test_importing_loads_no_optional_package_and_leaves_subnormal_numbers_alone():
    script = """
        import sys, layersim as ls, numpy as np
        x = np.random.default_rng(0).standard_normal((3000, 8)).astype("f4")
        ls.cka(x, x), ls.cka(x, x, kernel="rbf")
        print({"torch", "matplotlib", "pandas", "scipy", "dask", "h5py"} & set(sys.modules), sys.float_info.min / 2 > 0)
    """
    assert output_of(script) == "set() True"


def test_calls_from_several_threads():
    x, y = related(1000, 24, dtype=np.float32)
    measures = [CKA, DEBIASED_CKA, CCA, RBF_CKA, OVERLAP] * 4
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda m: m.pair(x, y), measures)) == [measure.pair(x, y) for measure in measures]


def test_several_threads_on_one_stream():
    x, y = related(20_000, 12)
    stream = ls.Stream()

    def update_and_read(rows):
        stream.update(x[rows], y[rows])
        return (stream + ls.Stream()).compare("cka").n

    edges = [0, *range(10, 6000, 100), 12_000, 20_000]
    with ThreadPoolExecutor(6) as pool:
        counts = list(pool.map(update_and_read, map(slice, edges, edges[1:], strict=False)))
    assert max(counts) == stream.n == 20_000
    for measure in SECOND_MOMENT_MEASURES:
        measure.check(x, y, stream.compare(measure.name, **measure.options)[0, 0])


def test_config_belongs_to_its_thread_and_ends_with_its_block():
    default, seen = describe()["threads"], []
    with pytest.raises(KeyError), ls.config(threads=default + 3):  # noqa: PT012
        thread = threading.Thread(target=lambda: seen.append(describe()["threads"]))
        thread.start()
        thread.join()
        seen.append(describe()["threads"])
        raise KeyError
    assert [*seen, describe()["threads"]] == [default, default + 3, default]


def test_threadpoolctl_limits_the_threads():
    with threadpoolctl.threadpool_limits(1):
        assert describe()["threads"] == 1


@pytest.mark.parametrize(
    ("environment", "limit", "new_threads"),
    [
        ({"OMP_NUM_THREADS": "1"}, "contextlib.nullcontext()", 0),
        ({"OMP_NUM_THREADS": "3"}, "contextlib.nullcontext()", 2),
        ({"OMP_NUM_THREADS": "3"}, "threadpoolctl.threadpool_limits(1)", 0),
        ({"OMP_NUM_THREADS": "3"}, "ls.config(threads=1)", 0),
        ({"OMP_THREAD_LIMIT": "2"}, "ls.config(threads=5)", 1),
    ],
)
def test_the_threads_that_really_start(environment, limit, new_threads):
    script = f"""
        import contextlib, psutil, threadpoolctl, layersim as ls, numpy as np
        x = np.random.default_rng(0).random((20_000, 100))
        before = psutil.Process().num_threads()
        ls.cka(x[:20, :3], x[:20, 3:6])
        print(psutil.Process().num_threads() - before)
        with {limit}:
            counts = [(ls.cka(x, x[::-1]), psutil.Process().num_threads())[1] for _ in range(21)]
        print(sorted(counts)[10] - before)  # helpers start in their own time
    """
    assert output_of(script, **environment).split() == ["0", str(new_threads)]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_threads_follow_the_cpu_affinity(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from layersim._config import describe
        print(describe()["threads"])
    """
    assert output_of(script) == "1"


# Overlapping rows make a huge layer from little memory. Left alone, each call would run for a minute or more.
INTERRUPTED = """
import signal, sys, time, numpy as np, layersim as ls
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
def huge(n, p):
    values = np.random.default_rng(0).random(n + p, dtype=np.float32)
    return np.lib.stride_tricks.sliding_window_view(values, p)[:n]
for call in sys.argv[1:]:
    x = eval(call.partition(";")[0])
    try:
        print("started", flush=True)
        eval(call.partition(";")[2])
    except KeyboardInterrupt:
        print(time.time(), flush=True)
print(ls.cka(np.arange(9.0), np.arange(9.0)))
"""
LONG_CALLS = [
    "huge(10_000_000, 1500); ls.cka(x, x[::-1])",
    "huge(10_000_000, 1000); ls.cca(x, x[::-1])",
    "huge(2000, 5_000_000); ls.cka(x, x[::-1])",
    "huge(300_000, 64); ls.cka(x, x[::-1], kernel='rbf')",
    "huge(300_000, 64); ls.neighborhood_overlap(x, x[::-1])",
    "huge(10_000_000, 1000); ls.Stream().update(x, x[::-1])",
]


def delays_after_interrupts(calls, wait):
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED, *calls], stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        try:
            delays = {}
            for call in calls:
                assert child.stdout.readline() == "started\n"
                time.sleep(wait)
                sent = time.time()
                child.send_signal(signal.SIGINT)
                delays[call] = float(child.stdout.readline()) - sent
            assert float(child.stdout.readline()) == pytest.approx(1)
        finally:
            watchdog.cancel()
            child.kill()
    return delays


@posix_only
def test_ctrl_c_stops_a_long_call_within_half_a_second():
    delays = delays_after_interrupts(LONG_CALLS, wait=0.3)
    assert max(delays.values()) < 0.5, delays


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("wait", [1, 3])
def test_ctrl_c_stops_the_later_phases_too(wait):
    calls = [
        "huge(8000, 4000); ls.cca(x, x[::-1])",
        "huge(8000, 4000); ls.svcca(x, x[::-1])",
        "huge(8000, 4000); ls.pwcca(x, x[::-1])",
        "huge(8000, 4000); ls.procrustes(x, x[::-1])",
        "huge(15_000, 16); ls.rsa(x, x[::-1])",
    ]
    delays = delays_after_interrupts(calls, wait)
    assert max(delays.values()) < 0.5, delays


@posix_only
@pytest.mark.parametrize("batch", [7, 300, 20_000])
def test_an_interrupted_stream_holds_whole_batches(batch, rng):
    x, y = related(batch, 30)

    def feed_for_ever(stream):
        while True:
            stream.update(x, y)

    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        stream = streamed(x, y, batch)
        for delay in rng.uniform(0.002, 0.02, 25):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, delay)
                feed_for_ever(stream)
            assert stream.n % batch == 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    # HSIC would show a total that holds more or fewer rows than were counted.
    scale = (stream.n / batch * (batch - 1) / (stream.n - 1)) ** 2
    assert stream.compare("hsic")[0, 0] == pytest.approx(ls.reference.hsic(x, y) * scale, rel=1e-10)


def test_the_gil_is_released():
    x = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).random(100_000), 300)
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now this thread can run only while the other has let go of the lock itself.
    try:
        with ThreadPoolExecutor(1) as pool:
            call, turns = pool.submit(ls.covariance, x), 0
            while not call.done():
                time.sleep(0.001)
                turns += 1
    finally:
        sys.setswitchinterval(previous)
    assert call.result().shape == (300, 300)
    assert turns > 10


def test_memory_does_not_grow_over_10_000_calls():
    x, y = related(40, 6, dtype=np.float32)
    broken = np.where(x > 2, np.nan, x)

    def refused():
        with pytest.raises(ValueError, match="row"):
            ls.cka(broken, y)

    calls = [
        *(lambda measure=measure: measure.pair(x, y) for measure in (CKA, DEBIASED_CKA, CCA, RBF_CKA, OVERLAP)),
        lambda: ls.cka(x.T, y.T, debiased=True),
        lambda: ls.compare([x, y]),
        lambda: streamed(x, y, 40).compare("cka"),
        lambda: ls.covariance(x),
        refused,
    ]

    def resident_after(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
        return psutil.Process().memory_info().rss

    warm, references = resident_after(100), sys.getrefcount(x)
    assert resident_after(1000) - warm < 2e6
    assert sys.getrefcount(x) <= references + 10  # Tracebacks that wait for the collector hold a few.


@pytest.mark.parametrize("measure", [CKA, CCA, RBF_CKA], ids=str)
def test_the_bits_do_not_depend_on_how_much_memory_is_free(measure, monkeypatch):
    layers, results = np.split(related(1200, 6 * 300, 1, dtype=np.float32)[0], 6, axis=1), []
    for free in 500e6, 500e9:
        monkeypatch.setattr("layersim._config.free_memory", lambda free=free: int(free))
        results.append(ls.compare(layers, measure=measure.name, **measure.options).values)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("measure", ["cka", "cca"])
def test_a_shortage_of_memory_refuses_a_grid_and_does_not_change_its_bits(measure, monkeypatch):
    layers = np.split(related(6000, 13 * 400, 1, dtype=np.float32)[0], 13, axis=1)
    monkeypatch.setattr("layersim._config.free_memory", lambda: 200 * 10**6)
    with pytest.raises(MemoryError, match=r"over the limit of 100 MB.*config\(memory="):
        ls.compare(layers, measure=measure)
    with ls.config(memory="100MB"):
        grid = ls.compare(layers, measure=measure)
    Measure(measure).check(layers[0], layers[1], grid[0, 1])


def unreadable(*shape):
    """A layer that takes no memory, and raises ValueError as soon as it is read."""
    return np.broadcast_to(np.float32("nan"), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ls.covariance(unreadable(10**6, 10**6)),
        lambda: ls.gram(unreadable(10**6, 10**6)),
        lambda: ls.rsa(unreadable(10**6, 10**6), unreadable(10**6, 10**6)),
        lambda: ls.cca(unreadable(10**7, 10**6), unreadable(10**7, 10**6)),
        lambda: ls.neighbors(unreadable(10**6, 10), k=10**6 - 1),
        lambda: ls.Stream().update(unreadable(10**6, 10**6), unreadable(10**6, 10**6)),
    ],
    ids=["covariance", "gram", "rsa", "cca", "neighbors", "stream"],
)
def test_work_too_large_is_refused_with_its_size_before_the_data_is_read(call):
    with pytest.raises(MemoryError, match=r"\d [GTP]i?B"):
        call()


def test_a_cap_on_memory_refuses_work_that_would_otherwise_run():
    x = related(3000, 4)[0]
    with ls.config(memory="10MB"), pytest.raises(MemoryError, match=r"\d MB"):
        ls.gram(x)
    assert ls.gram(x).shape == (3000, 3000)


@pytest.mark.parametrize(
    ("measure", "shape", "remedy", "mended"),
    [
        (RBF_CKA, (3000, 2000), "use fewer samples", (40, 2000)),
        (CKA, (40, 100_000), "pool the features", (40, 1000)),
        (CKA, (9000, 200), "pool the features", (9000, 20)),
    ],
    ids=["pairs of samples", "pairs of wide samples", "moments"],
)
def test_both_remedies_of_a_refusal_work(measure, shape, remedy, mended, rng):
    x = rng.random(shape, np.float32)
    smaller = x[: mended[0], : mended[1]]
    with ls.config(memory="2MB", threads=1):
        with pytest.raises(MemoryError, match=rf"{remedy}, or allow more with config\(memory") as refusal:
            measure.pair(x, x[::-1])
        measure.check(smaller, smaller[::-1], measure.pair(smaller, smaller[::-1]))
    needed = float(re.search(r"needs ([\d.]+) MB", str(refusal.value))[1])
    with ls.config(memory=f"{needed + 0.1}MB", threads=1):
        score = measure.pair(x, x[::-1])
    assert score == pytest.approx(measure.pair(x, x[::-1]), abs=5e-6)


@pytest.mark.parametrize(
    "settings", [{"threads": 0}, {"threads": 1.5}, {"precision": "doubel"}, {"memory": "a lot"}, {"memory": -1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))), ls.config(**settings):
        pass


def test_idle_helpers_end_and_others_take_their_place():
    script = """
        import time, psutil, layersim as ls
        from support import related
        x, y = related(4000, 200)
        before, scores = psutil.Process().num_threads(), set()
        with ls.config(threads=4):
            for pause in (0, 0.09, 0.1, 0.11, 0.3):
                scores.add(ls.cka(x, y))
                time.sleep(pause)
        deadline = time.monotonic() + 20
        while psutil.Process().num_threads() > before and time.monotonic() < deadline:
            time.sleep(0.05)
        print(len(scores), psutil.Process().num_threads() - before)
    """
    assert output_of(script) == "1 0"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_handler_may_call_the_library_during_a_call():
    script = """
        import signal, layersim as ls
        from support import related
        small, large, inner = related(2000, 100), related(9000, 300), []
        ls.config(threads=2)
        expected = ls.cka(*small), ls.distance_correlation(*large)

        def handle(*_):
            inner.append(ls.cka(*small))
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        outer = ls.distance_correlation(*large)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print((set(inner), outer) == ({expected[0]}, expected[1]))
    """
    assert output_of(script) == "True"
