"""The ``layersim`` command."""

from layersim._cli.program import command, main

__all__ = ["command", "main"]
