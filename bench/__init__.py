"""Benchmarks of layersim beside NumPy and its peers. See ``python -m bench --help``."""
