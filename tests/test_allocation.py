"""An allocation that fails in the core, on any of its threads, reaches Python as an exception."""

import sys

import pytest
from support import output_of

# Scaling rows to unit length is done in a parallel region, whose tasks each allocate a copy of their row.
SCRIPT = """
    import resource, numpy as np, psutil, layersim as ls
    from layersim._native import core

    small = np.random.default_rng(0).normal(size=(3000, 300))
    with ls.config(threads=2):
        before = ls.cka(small, small**2)
        wide = core.Source(np.broadcast_to(np.float32(1), (4, 2**28)))
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
        try:
            wide.with_unit_rows(False, 2)
        except MemoryError:
            print("raised", ls.cka(small, small**2) == before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_a_failed_allocation_in_a_parallel_region_raises_and_the_core_goes_on():
    assert output_of(SCRIPT) == "raised True"
