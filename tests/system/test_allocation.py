"""An allocation that fails in the core, on any of its threads, reaches Python as an exception."""

import sys

import pytest
from support import output_of

# Inner products are summed in a parallel region, whose tasks each allocate a patch for every layer.
SCRIPT = """
    import resource, numpy as np, psutil, layersim as ls
    from layersim._config import settings
    from layersim._native import core

    small = np.random.default_rng(0).normal(size=(3000, 300))
    with ls.config(threads=2):
        before = ls.cka(small, small**2)
        many = [small] * 2**17
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
        try:
            core.totals_of_part(("inner_products", [(0, 0)], "euclidean", (), (), 0.0), many, None, settings())
        except MemoryError:
            print("raised", ls.cka(small, small**2) == before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_a_failed_allocation_in_a_parallel_region_raises_and_the_core_goes_on():
    assert output_of(SCRIPT) == "raised True"
