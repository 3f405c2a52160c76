"""Uncertainty: scores under shuffled rows, and with blocks of rows left out."""

from layersim._resampling.functions import bootstrap, permutation_test
from layersim._resampling.results import ConfidenceInterval, GridInterval, PermutationTest

__all__ = ["ConfidenceInterval", "GridInterval", "PermutationTest", "bootstrap", "permutation_test"]
