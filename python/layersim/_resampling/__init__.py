"""Uncertainty: the score under shuffled rows, and with blocks of rows left out."""

from layersim._resampling.functions import ConfidenceInterval, PermutationTest, bootstrap, permutation_test

__all__ = ["ConfidenceInterval", "PermutationTest", "bootstrap", "permutation_test"]
