"""The ``layersim`` command."""

import gc
import os
import sys
from typing import NoReturn

__all__ = ["command"]


def command() -> NoReturn:
    """The whole life of a process."""
    # OpenBLAS starts threads as it loads, which would spin for a tenth of a second on the cores that we need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # What is imported lives to the end, and searching it for cycles, now and on exit, takes longer than small work.
    gc.disable()
    from layersim._cli.program import main

    gc.freeze()
    gc.enable()
    sys.exit(main())
