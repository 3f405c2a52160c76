"""Sizes at which indices overflow, rounding errors pile up and hidden copies show."""

import sys

import numpy as np
import pytest
from support import CCA, CKA, DEBIASED_CKA, Measure, each, output_of, related, streamed

import layersim as ls

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ten_million_rows():
    x, y = related(10_000_000, 3, dtype=np.float32)
    return x + 1e4, np.round(y) / 3


@each([CKA, DEBIASED_CKA, CCA, Measure("cosine")])
def test_the_error_does_not_grow_with_the_rows(measure, ten_million_rows):
    x, y = ten_million_rows
    values = [measure.pair(x, y), measure.grid(x, y), measure.stream(x, y, batch=10_000)]
    if measure == CKA:
        values.append(streamed(x, y, 10_000, "cka").compare("cka")[0, 0])
    measure.check(x, y, *values)


@pytest.mark.parametrize("order", "CF")
def test_more_than_2_to_the_31_elements_in_many_rows(order):
    """The layer is zero but for its last rows, which lie beyond any 32-bit offset."""
    n, tail = 2**26 + 1000, (10 * related(1000, 32)[0]).astype(np.int8)
    x = np.zeros((n, 32), np.int8, order=order)
    x[-1000:] = tail
    sums = tail.sum(axis=0, dtype=np.float64)
    scatter = tail.T.astype(np.float64) @ tail - np.outer(sums, sums) / n
    expected = np.linalg.norm(scatter[:, :3]) ** 2 / np.linalg.norm(scatter) / np.linalg.norm(scatter[:3, :3])
    assert ls.cka(x, x[:, :3]) == pytest.approx(expected, abs=5e-6)
    assert CKA.stream(x, x[:, :3], batch=n) == pytest.approx(expected, abs=5e-6)
    np.testing.assert_allclose(ls.covariance(x) * (n - 1), scatter, rtol=0, atol=1e-10 * scatter.max())


@each([CKA, Measure("cka", {"kernel": "rbf"}), Measure("neighborhood_overlap")])
def test_more_than_2_to_the_31_elements_in_many_columns(measure):
    tail, y = ((10 * layer).astype(np.int8) for layer in related(512, 40))
    x = np.zeros((512, 2**22 + 40), np.int8)
    x[:, -40:] = tail
    measure.check(tail, y, measure.pair(x, y))


def test_more_than_2_to_the_31_rows():
    n = 2**31 + 10
    x = np.zeros(n, bool)
    x[-4:] = True
    assert ls.covariance(x)[0, 0] == pytest.approx((4 - 16 / n) / (n - 1), rel=1e-10)


@each([CKA, DEBIASED_CKA, Measure("procrustes"), Measure("svcca", {"components": 4})])
def test_convolution_maps_take_the_sample_route_unprompted(measure):
    small, y = related(128, 256, 2048, dtype=np.float32)
    maps = np.empty((128, 256, 56, 56), np.float32)
    maps[:] = small[:, :, None, None]  # Repeating every feature alike changes none of these scores.
    measure.check(small, y, measure.pair(maps, y), measure.grid(maps, y))


PEAK_MEMORY = """
    import re, sys, numpy as np, layersim as ls
    from pathlib import Path
    def megabytes(field):
        return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1000
    x, y = np.random.default_rng(0).random((2, {n}, {p}), dtype=np.float32)
    before = megabytes("VmRSS")
    with ls.config(threads=2, memory={memory!r}):
        {call}
    print(megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("call", "n", "p", "memory", "megabytes"),
    [
        ("ls.cka(x, y)", 200_000, 768, None, 150),
        ("ls.cka(x, y, debiased=True)", 200_000, 768, None, 150),
        ("ls.cca(x, y)", 200_000, 768, None, 150),
        ("ls.cka(x, y)", 512, 800_000, None, 300),
        ("ls.cka(x, y, kernel='rbf')", 50_000, 256, None, 300),
        ("ls.neighborhood_overlap(x, y)", 50_000, 256, None, 300),
        ("ls.cka(x, y)", 3000, 20_000, "50MB", 50),
        ("ls.cka(x, y, debiased=True)", 20_000_000, 4, "50MB", 50),
        ("ls.Stream().update(x, y)", 20_000_000, 4, "50MB", 50),
        ("ls.cka(x, y, kernel='rbf')", 20_000, 768, "50MB", 50),
        ("ls.distance_correlation(x, y)", 20_000, 768, "50MB", 50),
        ("ls.neighborhood_overlap(x, y)", 20_000, 768, "80MB", 80),
        ("ls.compare(np.split(x, 10, axis=1), np.split(y, 10, axis=1), measure='cca')", 5000, 4000, "50MB", 50),
    ],
)
def test_peak_memory_beyond_the_input(call, n, p, memory, megabytes):
    assert float(output_of(PEAK_MEMORY.format(call=call, n=n, p=p, memory=memory), timeout=600)) < megabytes
