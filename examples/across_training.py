"""Follow a network through training: how alike is each layer, after each epoch, to its own final state?"""

import digits

import layersim as ls

TICKS = (1, 2, 5, 10, 20, 40)


def main() -> None:
    picture = digits.picture_path(__doc__, "across_training.png")
    history = {epoch: digits.activations(network) for epoch, network in enumerate(digits.training(seed=0), start=1)}
    final = history[digits.EPOCHS]
    grids = {epoch: ls.compare(layers, final, pairs="matched") for epoch, layers in history.items()}

    print("The epoch from which a layer's CKA with its final state stays above 0.95")
    for name in final:
        unsettled = [epoch for epoch, grid in grids.items() if grid[name, name] <= 0.95]
        print(f"  {name:8}{max(unsettled, default=0) + 1:3}")

    ax = ls.plot.checkpoints(grids, label="epoch", log=True)
    ax.set(title="Each layer against its final state", ylabel="linear CKA", ylim=(0.5, 1.01))
    ax.set_xticks(TICKS, map(str, TICKS))
    ax.figure.savefig(picture, dpi=150)
    print(f"Picture: {picture}")


if __name__ == "__main__":
    main()
