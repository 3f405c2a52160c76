"""Exact, fast similarity of neural-network layers."""

from layersim._errors import InterpretationWarning

__all__ = ["InterpretationWarning"]
