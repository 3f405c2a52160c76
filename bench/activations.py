"""Activations of pretrained models, computed once and kept as folders of .npy.

``python -m bench.activations [MODEL ...]`` makes them and prints where they are. It needs torch, transformers,
scikit-learn and Pillow, and downloads the models.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from bench import cache

TEXTS, TOKENS = 160, 128
IMAGES, IMAGE_SIZE = 128, 224
CROPS, CROP_SIZE = 8192, 32
MLP_BLOCKS = {"gpt2": (2, 6, 10), "distilgpt2": (1, 4)}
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


def images(count: int = IMAGES, size: int = IMAGE_SIZE) -> np.ndarray:
    """Seeded crops of scikit-learn's two sample photographs, normalised as for ImageNet, channels first."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = rng.integers(64, photo.height)
        left, top = rng.integers(photo.width - side), rng.integers(photo.height - side)
        crops.append(photo.resize((size, size), box=(left, top, left + side, top + side)))
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def _hidden_states(name: str, inputs: np.ndarray, batch_size: int) -> Iterator[tuple[str, np.ndarray]]:
    import torch

    model, is_vision = load_model(name), name == "resnet-50"
    with torch.inference_mode():
        batches = torch.from_numpy(inputs).split(batch_size)
        states = [model(batch, output_hidden_states=True).hidden_states for batch in batches]
    for depth, parts in enumerate(zip(*states, strict=True)):
        state = torch.cat(parts)
        if is_vision:
            yield f"stage{depth}", state.flatten(1).numpy()
        else:
            yield f"layer{depth}", state.flatten(0, 1).numpy()


def _mlp_states(name: str) -> Iterator[tuple[str, np.ndarray]]:
    import torch

    model = load_model(name)
    parts: dict[int, list[np.ndarray]] = {depth: [] for depth in MLP_BLOCKS[name]}
    for depth, kept in parts.items():
        model.h[depth].mlp.act.register_forward_hook(
            lambda _, __, out, kept=kept: kept.append(out.flatten(0, 1).numpy())
        )
    with torch.inference_mode():
        for batch in torch.from_numpy(token_ids()).split(16):
            model(batch)
    for depth in list(parts):
        yield f"layer{depth}", np.concatenate(parts.pop(depth))


_MAKERS: dict[str, Callable[[], Iterator[tuple[str, np.ndarray]]]] = {
    "gpt2": lambda: _hidden_states("gpt2", token_ids(), 16),
    "distilgpt2": lambda: _hidden_states("distilgpt2", token_ids(), 16),
    "gpt2-mlp": lambda: _mlp_states("gpt2"),
    "distilgpt2-mlp": lambda: _mlp_states("distilgpt2"),
    "resnet-50": lambda: _hidden_states("resnet-50", images(), 16),
    "resnet-50-crops": lambda: _hidden_states("resnet-50", images(CROPS, CROP_SIZE), 256),
}


def activations(name: str) -> Path:
    """Return the folder of a model's hidden states: a row for each token, or for each image with its map flattened.

    "-mlp" gives the 3,072 units within a few blocks, after the GELU, and "-crops" the maps of many small images.
    """
    return cache.folder(name, _MAKERS[name])


def load_layers(name: str, depths: Iterable[int]) -> list[np.ndarray]:
    return [np.load(activations(name) / f"layer{depth}.npy") for depth in depths]


def without_first_tokens(layer: np.ndarray) -> np.ndarray:
    """Those are the outliers of GPT-2 and DistilGPT2."""
    return np.delete(layer, np.s_[::TOKENS], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.activations", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(_MAKERS)} (default: all)")
    for model_name in parser.parse_args().models or _MAKERS:
        if model_name not in _MAKERS:
            parser.error(f"unknown model {model_name!r}")
        print(activations(model_name))
