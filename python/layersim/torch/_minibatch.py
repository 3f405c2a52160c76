"""The minibatch CKA of Nguyen, Raghu and Kornblith (2021): debiased HSIC within each batch, averaged over batches."""

from layersim._errors import UndefinedScoreWarning, warn
from layersim._grid import Grid
from layersim._inputs import Layout, lay_out
from layersim._labelling import grid_of
from layersim._measures import formulas
from layersim._measures.scorer import scorer_for
from layersim._measures.scores import Scores
from layersim._native import core
from layersim._scoring import score_grid
from layersim.torch._exact import Numbered, title
from layersim.torch._store import MemoryStore, joined

NAME = "minibatch_cka"
_HSIC = scorer_for("hsic", debiased=True)
LEAST_ROWS = 4  # of a debiased HSIC


class MinibatchCKA:
    """Batches too short for an HSIC of their own are gathered until they have one; a short rest joins the last."""

    def __init__(self, layout: Layout, drops_samples: bool) -> None:
        if drops_samples:
            raise ValueError(
                f"{NAME} keeps no rows, so it cannot tell which samples are outliers among all: leave measure= out, "
                "for debiased CKA"
            )
        self._layout = layout
        self._totals = dict.fromkeys(core.blocks_of(layout.pairs), 0.0)
        self._undefined: dict[int, str] = {}
        self._latest: Numbered = {}  # the last full batch, which waits in case a short rest follows
        self._short = MemoryStore[int]()
        self._short_rows = self._n = 0

    def add(self, layers: Numbered) -> None:
        rows = len(next(iter(layers.values())))
        self._n += rows
        if self._short_rows or rows < LEAST_ROWS:
            self._short.append(layers)
            self._short_rows += rows
            if self._short_rows < LEAST_ROWS:
                return
            layers, self._short_rows = self._short.finish(), 0
        self._count(self._latest)
        self._latest = layers

    def _count(self, layers: Numbered) -> None:
        pairs = [pair for pair in self._totals if self._undefined.keys().isdisjoint(pair)]
        if layers and pairs:
            titled = {i: rows.layer(title(self._layout, i)) for i, rows in layers.items()}
            layout = lay_out(map(str, titled), None, [(str(i), str(j)) for i, j in pairs])
            grid = score_grid([_HSIC], list(titled.values()), layout, several=False, screened=True)
            assert isinstance(grid, Grid)
            self._undefined |= {int(name): cause for name, cause in grid.undefined.items()}
            for i, j in pairs:
                self._totals[i, j] += grid[str(i), str(j)]

    def grid(self) -> Grid:
        if self._n < LEAST_ROWS:
            raise ValueError(f"{NAME} needs at least {LEAST_ROWS} rows, but the batches gave {self._n}")
        rest = self._short.finish()
        self._count({i: joined([rows, rest[i]]) for i, rows in self._latest.items()} if rest else self._latest)

        scores, totals = Scores(undefined=self._undefined), self._totals
        if flat := [i for i, j in totals if i == j and totals[i, i] <= 0]:
            cause = "is constant within every batch, so the score is undefined: check that the layer is alive"
            scores.undefined |= dict.fromkeys(flat, cause)
            names = " and ".join(title(self._layout, i) for i in flat)
            warn(f"some cells are NaN, because {names} {cause}", UndefinedScoreWarning)
        for i, j in self._layout.pairs:
            if scores.undefined.keys().isdisjoint((i, j)):
                sums = totals[min(i, j), max(i, j)], totals[i, i], totals[j, j]
                kernels = core.Alignment((self._n, *sums, 0.0, True, 0.0))
                scores.values[i, j], scores.chance[i, j] = formulas.cosine(kernels), kernels.chance
        return grid_of(scores, self._layout, self._n, NAME, {})
