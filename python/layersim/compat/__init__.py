"""Drop-in replacements for published code: the same signatures, layouts and numbers, from layersim's engine."""

from layersim.compat import cca_core, kornblith, msid, numpy, platonic, pwcca

__all__ = ["cca_core", "kornblith", "msid", "numpy", "platonic", "pwcca"]
