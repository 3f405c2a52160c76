"""Which threads and cores the work runs on, with OpenMP or without."""

import os

import numpy as np
import pytest
import threadpoolctl
from support import output_of

import layersim as ls
from layersim._config import describe
from layersim._native import core
from layersim.compat import _blas, cca_core

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
LARGE = 1e12  # operations


def test_every_core_is_used_by_default(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = """
        from layersim._config import describe
        from layersim._system import cgroups
        print(describe()["threads"], cgroups.cpu_quota() or 10**6)
    """
    threads, quota = map(int, output_of(script).split())
    assert threads == min(len(CORES) or os.cpu_count(), quota)


@pytest.mark.parametrize(("value", "threads"), [("1", 1), ("5", 5), ("3,2", 3), (" 4", 4)])
def test_omp_num_threads_sets_the_default(value, threads):
    script = "from layersim._config import describe; print(describe()['threads'])"
    assert output_of(script, OMP_NUM_THREADS=value) == str(threads)


def test_threadpoolctl_lowers_the_default_and_restores_it():
    default = describe()["threads"]
    with threadpoolctl.threadpool_limits(1, "openmp"):
        assert describe()["threads"] == 1
    with threadpoolctl.threadpool_limits(1, "blas"):
        assert describe()["threads"] == default


def test_an_openmp_runtime_is_loaded_only_by_a_build_that_has_it():
    script = """
        import layersim, threadpoolctl
        print(any(each["internal_api"] == "openmp" for each in threadpoolctl.threadpool_info()))
    """
    assert output_of(script) == str(core.has_openmp)


def blas_threads():
    return {library.num_threads for library in _blas._blas_libraries()}


@pytest.mark.parametrize(("users", "ours", "expected"), [(1, 4, 1), (2, 4, 2), (4, 2, 2)])
def test_a_limit_on_blas_is_lowered_but_never_raised(users, ours, expected, monkeypatch):
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")
    seen, decompose = [], np.linalg.svd

    def watched(*arguments, **options):
        seen.append(blas_threads())
        return decompose(*arguments, **options)

    monkeypatch.setattr(np.linalg, "svd", watched)
    monkeypatch.setattr(_blas, "_WORTH_ITS_THREADS", 1)
    with threadpoolctl.threadpool_limits(users, "blas"), ls.config(threads=ours):
        cca_core.get_cca_similarity(*np.random.default_rng(0).normal(size=(2, 50, 200)), verbose=False)
        assert (seen, blas_threads()) == ([{expected}], {users})


needs_binding = pytest.mark.skipif(not core.has_openmp or len(CORES) < 2, reason="needs OpenMP and two cores")


@needs_binding
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads", "OMP_PROC_BIND": "spread"}])
def test_decompositions_run_on_different_cores_when_openmp_binds_threads(binding):
    script = """
        import os, layersim as ls
        from support import related
        x, y = related(400, 200)
        before, own = set(os.listdir("/proc/self/task")), os.sched_getaffinity(0)
        with ls.config(threads=2):
            for _ in range(20):
                ls.svcca(x, y)
        cores = [os.sched_getaffinity(int(helper)) for helper in set(os.listdir("/proc/self/task")) - before]
        print(any(own.isdisjoint(each) for each in cores))
    """
    assert output_of(script, **binding) == "True"


@needs_binding
def test_blas_sees_every_core_when_openmp_binds_threads():
    script = """
        import {first}, numpy, threadpoolctl
        print([each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"])
    """
    assert output_of(script.format(first="layersim"), OMP_PROC_BIND="true") == output_of(script.format(first="os"))
