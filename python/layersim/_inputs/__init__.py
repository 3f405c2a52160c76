"""Turns what users pass into layers that the core can read, checks their labels, and says which pairs to compare."""

from layersim._inputs.checks import check_matrix_labels, check_same_columns, check_same_rows
from layersim._inputs.layer import Layer, Undefined, as_layer
from layersim._inputs.sides import Cells, Layout, lay_out, named_layers, named_sides

__all__ = [
    "Cells",
    "Layer",
    "Layout",
    "Undefined",
    "as_layer",
    "check_matrix_labels",
    "check_same_columns",
    "check_same_rows",
    "lay_out",
    "named_layers",
    "named_sides",
]
