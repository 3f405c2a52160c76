"""Find the blocks of SmolLM2-135M that barely turn their input, and check by removing each block in turn."""

import argparse
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from layersim.torch import compare_models

NAME = "HuggingFaceTB/SmolLM2-135M"
TEXTS, TOKENS, PRUNED = 6, 48, 5


def load() -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and passages from Python's own documentation."""
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    passages = [" ".join(text.split()) for _, text in sorted(topics.items()) if len(text) > 2000][:TEXTS]
    ids = tokenizer(passages, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32), ids


@torch.no_grad()
def loss_without(model: torch.nn.Module, ids: torch.Tensor, removed: list[int]) -> float:
    blocks = model.model.layers
    model.model.layers = torch.nn.ModuleList(block for i, block in enumerate(blocks) if i not in removed)
    loss = model(ids, labels=ids, use_cache=False).loss.item()
    model.model.layers = blocks
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="blocks_to_prune.png", help="where to write the picture")
    picture = parser.parse_args().picture
    model, ids = load()

    layers = ["embed_tokens", *(f"layers.{i}" for i in range(len(model.model.layers)))]
    grid = compare_models(model.model, None, [ids], measure="angular_distance", layers=layers, pairs="adjacent")
    angles = grid.diagonal(1)
    order = angles.argsort().tolist()
    whole = loss_without(model, ids, [])
    damage = np.array([loss_without(model, ids, [i]) for i in range(len(angles))]) - whole

    print(f"Loss of the whole model: {whole:.2f}")
    for label, removed in (("least", order[:PRUNED]), ("most", order[-PRUNED:])):
        print(
            f"Without blocks {sorted(removed)}, which turn their input {label}: {loss_without(model, ids, removed):.2f}"
        )
    ranks = [each.argsort().argsort() for each in (angles, damage)]
    print(f"Rank correlation of a block's angle with the loss without it: {np.corrcoef(*ranks)[0, 1]:.2f}")
    draw(angles, damage, order[:PRUNED], picture)
    print(f"Picture: {picture}")


def draw(angles: np.ndarray, damage: np.ndarray, chosen: list[int], picture: str) -> None:
    figure, panels = plt.subplots(2, sharex=True, figsize=(8, 5.5), layout="constrained")
    figure.suptitle("SmolLM2-135M: blocks that barely turn their input cost little to remove")
    labels = "angular distance,\ninput to output", "rise in loss without\nthe block (nats)"
    for ax, values, label in zip(panels, (angles, damage), labels, strict=True):
        ax.plot(values, marker=".")
        ax.plot(chosen, values[chosen], "o", color="C3", label=f"the {len(chosen)} smallest angles")
        ax.set(ylabel=label)
        ax.grid(alpha=0.3)
    panels[0].set(ylim=(0, None))
    panels[0].legend()
    panels[1].set(xlabel="block", yscale="log")
    panels[1].yaxis.set_major_formatter("{x:g}")
    figure.savefig(picture, dpi=150)


if __name__ == "__main__":
    main()
