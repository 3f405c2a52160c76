"""Whether a measure will fit in memory, asked before its rows exist."""

from layersim._measures import rsa
from layersim._measures.request import Request
from layersim._routes import bases, neighbors, subspaces


def admit(request: Request, n: int, widths: tuple[int, int], *, at_least: bool) -> None:
    """Refuse one pair of layers with n rows, or `at_least` so many. Work that can be tiled to any size passes."""
    options = request.options
    if request.measure.needs == "blocks":
        # Whitening all of a layer gives a score only if it has more rows than features.
        whitens_all = request.finds_ranks and not any(options.get(name) for name in ("ridge", "variance", "components"))
        n = max(n, *widths) if at_least and whitens_all else n
        subspaces.admit(max(bases.dimensions(n, width) for width in widths), bases=2, pairs=1, rereadable=True)
    elif "k" in options:
        neighbors.admit(n, options["k"])
    elif options.get("method") == "spearman":
        rsa.admit_ranks(n, layers=2, divisible=False)
