"""Activations of pretrained models, computed once and kept as folders of .npy.

``python -m bench.activations [MODEL ...]`` makes them and prints where they are. It needs torch, transformers,
scikit-learn and Pillow, and downloads the models.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import cache

TEXTS, TOKENS = 160, 128
IMAGES, IMAGE_SIZE = 128, 224
HUB_NAMES = {
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "resnet-50": "microsoft/resnet-50",
}


def load_model(name: str):
    import transformers

    return transformers.AutoModel.from_pretrained(HUB_NAMES[name]).eval()


def token_ids() -> np.ndarray:
    """Python's own language reference in GPT-2's tokens, cut into texts of equal length."""
    from pydoc_data.topics import topics

    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(HUB_NAMES["gpt2"])
    # Runs of spaces would become thousands of identical tokens.
    text = " ".join(" ".join(topics[topic] for topic in sorted(topics)).split())
    ids = tokenizer(text, verbose=False)["input_ids"]
    return np.array(ids[: TEXTS * TOKENS]).reshape(TEXTS, TOKENS)


def images() -> np.ndarray:
    """Seeded crops of scikit-learn's two sample photographs, normalised as for ImageNet, channels first."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    crops = []
    for index in range(IMAGES):
        photo = photos[index % len(photos)]
        side = rng.integers(64, photo.height)
        left, top = rng.integers(photo.width - side), rng.integers(photo.height - side)
        crops.append(photo.resize((IMAGE_SIZE, IMAGE_SIZE), box=(left, top, left + side, top + side)))
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def _hidden_states(name: str) -> Iterator[tuple[str, np.ndarray]]:
    import torch

    model, is_vision = load_model(name), name == "resnet-50"
    with torch.inference_mode():
        batches = torch.from_numpy(images() if is_vision else token_ids()).split(16)
        states = [model(batch, output_hidden_states=True).hidden_states for batch in batches]
    for depth, parts in enumerate(zip(*states, strict=True)):
        state = torch.cat(parts)
        if is_vision:
            yield f"stage{depth}", state.flatten(1).numpy()
        else:
            yield f"layer{depth}", state.flatten(0, 1).numpy()


def activations(name: str) -> Path:
    """Return the folder of a model's hidden states: a row for each token, or for each image with its map flattened."""
    return cache.folder(name, lambda: _hidden_states(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.activations", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(HUB_NAMES)} (default: all)")
    for model_name in parser.parse_args().models or HUB_NAMES:
        if model_name not in HUB_NAMES:
            parser.error(f"unknown model {model_name!r}")
        print(activations(model_name))
