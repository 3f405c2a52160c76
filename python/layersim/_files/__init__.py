"""Layers from files and folders, left on disk wherever the format allows."""

from layersim._files.contents import CsvHints
from layersim._files.layers import SUFFIXES, files_of, read_array, read_layers

__all__ = ["SUFFIXES", "CsvHints", "files_of", "read_array", "read_layers"]
