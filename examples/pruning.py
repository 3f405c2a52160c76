"""Prune a network's smallest weights, and see which layers move away from the original."""

import copy

import digits
import matplotlib.pyplot as plt
import numpy as np
from sklearn.neural_network import MLPClassifier

import layersim as ls

PERCENTAGES = (0, 20, 40, 50, 60, 70, 80, 90)


def pruned(network: MLPClassifier, percentage: int) -> MLPClassifier:
    """A copy without that share of each layer's weights, the smallest in magnitude."""
    network = copy.deepcopy(network)
    for weights in network.coefs_:
        weights[np.abs(weights) < np.percentile(np.abs(weights), percentage)] = 0
    return network


def main() -> None:
    picture = digits.picture_path(__doc__, "pruning.png")
    network = digits.train(seed=0)
    original = digits.activations(network)

    cka, overlap = {}, {}
    print("Linear CKA with the original\npruned  accuracy  " + "  ".join(original))
    for percentage in PERCENTAGES:
        smaller = pruned(network, percentage)
        grids = ls.compare(
            digits.activations(smaller), original, measure=["cka", "neighborhood_overlap"], pairs="matched"
        )
        cka[percentage], overlap[percentage] = grids.values()
        scores = "".join(f"{score:8.3f}" for score in cka[percentage].diagonal())
        print(f"{percentage:5}%  {digits.accuracy(smaller):8.1%}{scores}")

    # CKA follows the few largest directions, so it can stay high in a broken network. Neighbours show finer damage.
    figure, panels = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    figure.suptitle("Each layer of a pruned network against the original's")
    for ax, by_percentage in zip(panels, (cka, overlap), strict=True):
        ls.plot.checkpoints(by_percentage, ax=ax, label="weights pruned (%)")
    figure.savefig(picture, dpi=150)
    print(f"Picture: {picture}")


if __name__ == "__main__":
    main()
