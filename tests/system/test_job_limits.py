"""A job's limits on memory and CPU time, read from imitations of /proc and /sys."""

import json
import re
import sys
import textwrap

import numpy as np
import pytest
from support import output_of

MB, GB = 10**6, 10**9
NO_LIMIT = 9223372036854771712

# The child reads its control groups from the folder that it is given.
IN_JOB = """
import builtins, json, sys
real_open = builtins.open
def open_in_job(path, *arguments, **options):
    imitated = str(path).startswith(("/proc/self/cgroup", "/proc/self/mountinfo", "/sys/fs/cgroup", "/job groups"))
    return real_open(sys.argv[1] + path if imitated else path, *arguments, **options)
builtins.open = open_in_job
"""
REPORT = """
from layersim._system import cgroups
print(json.dumps([cgroups.memory_limit(), cgroups.memory_room(7), cgroups.cpu_quota()]))
"""


def mount(folder, controllers=None, top="/"):
    system = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw,nsdelegate"
    return f"35 24 0:30 {top} {folder} rw,nosuid shared:9 - {system}\n"


def job(groups, mounts, files):
    files = {name if name.startswith("/") else f"/sys/fs/cgroup/{name}": value for name, value in files.items()}
    others = "22 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
    return {"/proc/self/cgroup": groups, "/proc/self/mountinfo": others + mounts, **files}


def slurm(memory="max", used=0, cpu="max 100000"):
    step = "system.slice/slurmstepd.scope/job_7/step_0"
    return job(
        f"0::/{step}/user/task_0",
        mount("/sys/fs/cgroup"),
        {
            "system.slice/memory.max": "max",
            "system.slice/slurmstepd.scope/job_8/memory.max": 1,
            f"{step}/memory.max": memory,
            f"{step}/memory.high": "max",
            f"{step}/memory.current": used,
            f"{step}/cpu.max": cpu,
            f"{step}/user/task_0/memory.max": "max",
            f"{step}/user/task_0/cpu.max": "max 100000",
        },
    )


UNIFIED = mount("/sys/fs/cgroup")
INFINITY = float("inf")
# Each has its limit on memory, the room under it, and its quota of cores.
JOBS = {
    "no control groups": ({}, [INFINITY, INFINITY, None]),
    "no limits": (slurm(), [INFINITY, INFINITY, None]),
    "SLURM": (slurm(2 * GB, 500 * MB, "250000 100000"), [2 * GB, 1500 * MB, 3]),
    "memory.high": (
        job("0::/a", UNIFIED, {"a/memory.max": 4 * GB, "a/memory.high": GB, "a/memory.current": 0}),
        [GB, GB, None],
    ),
    "a wider group that is fuller": (
        job(
            "0::/a/b",
            UNIFIED,
            {
                "a/memory.max": 4 * GB,
                "a/memory.current": 3900 * MB,
                "a/cpu.max": "100000 100000",
                "a/b/memory.max": GB,
                "a/b/memory.current": 0,
                "a/b/cpu.max": "400000 100000",
            },
        ),
        [GB, 100 * MB, 1],
    ),
    "cached files, which are free, and shared memory, which is not": (
        job(
            "0::/",
            UNIFIED,
            {
                "memory.max": GB,
                "memory.current": GB,
                "memory.stat": f"file {900 * MB}\nshmem {200 * MB}\ninactive_file {400 * MB}\nactive_file {300 * MB}",
            },
        ),
        [GB, 700 * MB, None],
    ),
    "a container with a namespace": (
        job("0::/", UNIFIED, {"memory.max": GB, "cpu.max": "5000 100000"}),
        [GB, GB - 7, 1],
    ),
    "a container without one": (
        job(
            "5:memory:/docker/f00\n3:cpu,cpuacct:/docker/f00\n2:cpuset:/",
            mount("/sys/fs/cgroup/memory", "memory", "/docker/f00")
            + mount("/sys/fs/cgroup/cpuset", "cpuset")
            + mount("/sys/fs/cgroup/cpu,cpuacct", "cpu,cpuacct", "/docker/f00"),
            {
                "memory/memory.limit_in_bytes": GB,
                "memory/memory.usage_in_bytes": 600 * MB,
                "memory/memory.stat": f"inactive_file 5\ntotal_inactive_file {100 * MB}",
                "memory/docker/memory.limit_in_bytes": 1,
                "cpu,cpuacct/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/cpu.cfs_period_us": 50000,
            },
        ),
        [GB, 500 * MB, 2],
    ),
    "SLURM on version 1, beside an empty version 2": (
        job(
            "4:memory:/slurm/uid_1/job_7/step_0\n1:cpu:/\n0::/user.slice",
            mount("/sys/fs/cgroup/memory", "memory") + mount("/sys/fs/cgroup/cpu", "cpu") + mount("/sys/fs/cgroup/v2"),
            {
                "memory/memory.limit_in_bytes": NO_LIMIT,
                "memory/slurm/uid_1/job_7/memory.limit_in_bytes": 2 * GB,
                "memory/slurm/uid_1/job_7/memory.usage_in_bytes": GB,
                "memory/slurm/uid_1/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
        ),
        [2 * GB, GB, None],
    ),
    "a limit above the mount": (
        job(
            "4:memory:/pod/c",
            mount("/sys/fs/cgroup/memory", "memory", "/pod/c"),
            {"memory/memory.limit_in_bytes": NO_LIMIT, "memory/memory.stat": f"hierarchical_memory_limit {GB}"},
        ),
        [GB, GB - 7, None],
    ),
    "one controller in each version, at an unusual place": (
        job(
            "4:memory:/a:b\n0::/c",
            mount("/sys/fs/cgroup/memory", "memory") + mount(r"/job\040groups"),
            {"memory/a:b/memory.limit_in_bytes": GB, "/job groups/c/cpu.max": "200000 100000"},
        ),
        [GB, GB - 7, 2],
    ),
    "no list of mounts": (job("0::/a", "", {"a/memory.max": GB}), [GB, GB - 7, None]),
    "another group's mount": (
        job("0::/job_70", mount("/sys/fs/cgroup", top="/job_7"), {"memory.max": GB}),
        [INFINITY, INFINITY, None],
    ),
    "outside the namespace": (job("0::/../other", UNIFIED, {"memory.max": GB}), [INFINITY, INFINITY, None]),
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")


@pytest.fixture
def run_in(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def run(files, script, **environment):
        for name, value in files.items():
            path = tmp_path / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        return output_of(IN_JOB + textwrap.dedent(script), tmp_path, **environment)

    return run


@pytest.mark.parametrize("kind", JOBS)
def test_the_limits_are_found(run_in, kind):
    files, expected = JOBS[kind]
    assert json.loads(run_in(files, REPORT)) == expected


def test_the_allowance_is_half_of_what_the_job_has_left(run_in):
    script = "from layersim._config import describe; print(describe()['memory'])"
    assert run_in(slurm(2 * GB, 400 * MB), script) == "800 MB"


# Eight threads are on offer, as on a larger host, or as torch sets them when it starts.
THREADS_STARTED = """
    import contextlib, psutil, threadpoolctl, layersim as ls, numpy as np
    from layersim._native import core
    core.set_offered_threads({offered})
    x = np.random.default_rng(0).random({shape})
    before = psutil.Process().num_threads()
    with {limit}:
        counts = [(ls.cka(x, x[::-1]), psutil.Process().num_threads())[1] for _ in range({calls})]
    print(1 + sorted(counts)[len(counts) // 2] - before)  # helpers start and end in their own time
"""


@pytest.mark.parametrize(("shape", "calls"), [((3000, 32), 301), ((20_000, 200), 21)], ids=["small", "large"])
@pytest.mark.parametrize(
    ("environment", "limit", "threads"),
    [
        ({}, "contextlib.nullcontext()", 2),
        ({}, "threadpoolctl.threadpool_limits(1)", 1),
        ({}, "ls.config(threads=3)", 3),
        ({"OMP_NUM_THREADS": "3"}, "contextlib.nullcontext()", 3),
    ],
)
def test_the_threads_keep_to_the_quota_unless_more_are_named(run_in, shape, calls, environment, limit, threads):
    script = THREADS_STARTED.format(offered=8, shape=shape, limit=limit, calls=calls)
    assert run_in(slurm(cpu="200000 100000"), script, **environment) == str(threads)


def test_a_quota_does_not_widen_the_affinity(run_in):
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from layersim._config import describe
        print(describe()["threads"])
    """
    assert run_in(slurm(cpu="800000 100000"), script) == "1"


GRAM = """
    import numpy as np, layersim as ls
    ls.config(memory={memory!r})
    try:
        print(ls.gram(np.arange(4000.0)).shape)  # 128 MB
    except MemoryError as error:
        print(error)
"""


def test_a_larger_setting_is_offered_where_the_job_has_the_memory_and_then_works(run_in):
    assert run_in(slurm(GB, 800 * MB), GRAM.format(memory=None)).endswith("allow more with config(memory=...)")
    assert run_in(slurm(GB, 800 * MB), GRAM.format(memory="200MB")) == "(4000, 4000)"


@pytest.mark.parametrize("memory", [None, "10MB", "10GB"])
def test_a_larger_job_is_offered_where_no_setting_would_help_and_then_works(run_in, memory):
    refusal = run_in(slurm(GB, 900 * MB), GRAM.format(memory=memory))
    assert re.fullmatch(r".* needs 128 MB .*run it with more memory, since only 100 MB is free", refusal)
    assert run_in(slurm(2 * GB, 900 * MB), GRAM.format(memory=None)) == "(4000, 4000)"


@pytest.mark.parametrize("options", ["measure='cka'", "measure='cka', kernel='rbf'"])
def test_a_grid_is_planned_to_fit_a_small_job(run_in, options):
    script = f"""
        import resource, numpy as np, layersim as ls
        layers = list(np.random.default_rng(0).random((6, 1500, 2000), np.float32))
        ls.compare([layer[:500, :600] for layer in layers], {options})
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        values = ls.compare(layers, {options}).values
        print(json.dumps([values.tolist(), 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)]))
    """
    expected, _ = json.loads(run_in(slurm(), script))
    values, peak = json.loads(run_in(slurm(200 * MB, 140 * MB), script))
    np.testing.assert_allclose(values, expected, atol=5e-6)
    assert peak < 60 * MB
