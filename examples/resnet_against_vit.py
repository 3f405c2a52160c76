"""Compare the blocks of ResNet-50 with those of a vision transformer, on crops of scikit-image's photographs."""

import argparse
from collections.abc import Iterator

import numpy as np
import skimage.data
import torch
from transformers import AutoModelForImageClassification

import layersim as ls
from layersim.torch import compare_models

PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "hubble_deep_field", "rocket")
BATCH_SIZE = 16


def crops(count: int) -> Iterator[torch.Tensor]:
    """Batches of random square crops, as RGB from 0 to 1 at 224 × 224."""
    rng = np.random.default_rng(0)
    photographs = [torch.tensor(np.atleast_3d(getattr(skimage.data, name)()) / np.float32(255)) for name in PHOTOGRAPHS]

    def crop(photograph: torch.Tensor) -> torch.Tensor:
        height, width, _ = photograph.shape
        side = rng.integers(64, min(height, width))
        top, left = rng.integers(height - side), rng.integers(width - side)
        square = photograph[top : top + side, left : left + side].permute(2, 0, 1).expand(1, 3, -1, -1)
        return torch.nn.functional.interpolate(square, 224, mode="bilinear", antialias=True)

    for start in range(0, count, BATCH_SIZE):
        indices = range(start, min(start + BATCH_SIZE, count))
        yield torch.cat([crop(photographs[i % len(photographs)]) for i in indices])


def for_resnet(images: torch.Tensor) -> torch.Tensor:
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / deviation


def for_vit(images: torch.Tensor) -> torch.Tensor:
    return 2 * images - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="resnet_against_vit.png", help="where to write the picture")
    parser.add_argument("--images", type=int, default=128, help="how many crops to use (default: %(default)s)")
    arguments = parser.parse_args()

    resnet = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").resnet
    vit = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").vit
    grid = compare_models(
        resnet,
        vit,
        crops(arguments.images),
        preprocess=(for_resnet, for_vit),
        features="mean",  # over the pixels of ResNet's maps, and over ViT's tokens
        channel_axis=(1, -1),
    )

    for block, scores in zip(grid.rows, grid.values, strict=True):
        print(f"ResNet-50's {block} is most like ViT's {grid.columns[scores.argmax()]}: {scores.max():.2f}")
    title = f"Debiased linear CKA of mean activations on {grid.n} crops"
    ls.plot.save(grid, arguments.picture, title=title, row_label="ResNet-50", column_label="ViT-B/16", limits=(0, 1))
    print(f"Picture: {arguments.picture}")


if __name__ == "__main__":
    main()
