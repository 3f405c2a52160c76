"""The ``layersim`` command."""

from layersim._cli.program import main

__all__ = ["main"]
