"""The ``layersim`` command."""

import gc
import sys
from typing import NoReturn

__all__ = ["command"]


def command() -> NoReturn:
    """The whole life of a process."""
    # What is imported lives to the end, and searching it for cycles, now and on exit, takes longer than small work.
    gc.disable()
    from layersim._cli.program import main

    gc.freeze()
    gc.enable()
    sys.exit(main())
