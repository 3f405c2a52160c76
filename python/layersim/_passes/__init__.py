"""The passes of the core over layers that it cannot read by itself: those on disk, and those on a Dask cluster."""
