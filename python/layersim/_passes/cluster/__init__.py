"""Runs passes over Dask arrays on the active cluster. Imported only when a layer is such an array."""
