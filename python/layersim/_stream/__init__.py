"""Scores of data that arrives in batches."""

from layersim._stream.stream import Stream

__all__ = ["Stream"]
