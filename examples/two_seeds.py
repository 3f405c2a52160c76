"""Train two small networks from different seeds, and compare every layer of one with every layer of the other."""

import digits
import numpy as np

import layersim as ls

MEASURES = [
    "cka",
    "procrustes",
    "cca",
    "svcca",
    "pwcca",
    "regression_r2",
    "neighborhood_overlap",
    "distance_correlation",
    "rsa",
]


def share_matched(grid: ls.Grid) -> float:
    """The share of layers, of both networks, whose most similar layer in the other is their own counterpart."""
    counterparts = np.arange(len(grid.rows))
    return float(np.mean([grid.values.argmax(axis=axis) == counterparts for axis in (0, 1)]))


def main() -> None:
    picture = digits.picture_path(__doc__, "two_seeds.png")
    first, second = digits.train(seed=0), digits.train(seed=1)
    print(f"Held-out accuracy: {digits.accuracy(first):.1%} from seed 0, {digits.accuracy(second):.1%} from seed 1\n")

    grids = ls.compare(digits.activations(first), digits.activations(second), measure=MEASURES)
    print(grids["cka"])

    # The sanity check of Kornblith et al. 2019. One pair of small networks is too little to rank the measures by it.
    print(f"\nLayers matched to their counterpart (guessing gives {1 / len(grids['cka'].rows):.0%})")
    for name, grid in grids.items():
        print(f"  {name:22}{share_matched(grid):4.0%}")

    drawn = [grids[name] for name in ("cka", "cca", "neighborhood_overlap")]
    ls.plot.save(drawn, picture, limits=(0.4, 1), row_label="seed 0", column_label="seed 1")
    print(f"\nPicture: {picture}")


if __name__ == "__main__":
    main()
