"""Pictures of grids, of their tests and intervals, of similarity across checkpoints and of canonical correlations.

Each function but `save` draws on `ax`, or on a new pyplot figure of a fitting size, and returns the axes. They need the
``plot`` extra.
"""

from layersim.plot._dendrogram import dendrogram
from layersim.plot._heatmap import heatmap
from layersim.plot._lines import lines
from layersim.plot._panels import save
from layersim.plot._series import checkpoints, correlations

__all__ = ["checkpoints", "correlations", "dendrogram", "heatmap", "lines", "save"]
