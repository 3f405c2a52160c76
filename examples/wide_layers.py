"""Compare the 3,072-wide MLP units of GPT-2 and DistilGPT2 on 20,000 tokens, to three digits.

The exact grid would keep 4.5 GB of activations, or 6.8 GB of moments. A tolerance needs neither.
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

from layersim.torch import compare_models

TOKENS, TEXTS_A_BATCH = 64, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="wide_layers.png", help="where to write the picture")
    parser.add_argument("--texts", type=int, default=320, help=f"of {TOKENS} tokens each (default: %(default)s)")
    arguments = parser.parse_args()

    gpt2 = AutoModel.from_pretrained("openai-community/gpt2")
    distilgpt2 = AutoModel.from_pretrained("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    ids = tokenizer(" ".join(" ".join(topics.values()).split()), return_tensors="pt", verbose=False).input_ids[0]
    texts = ids.unfold(0, TOKENS, TOKENS)
    # The layers' compression is chosen from the first batches, which should be like the rest.
    order = torch.randperm(len(texts), generator=torch.Generator().manual_seed(0))
    batches = texts[order[: arguments.texts]].split(TEXTS_A_BATCH)

    grid = compare_models(gpt2, distilgpt2, batches, layers="h.*.mlp.act", tolerance=1e-3)
    grid.save(arguments.picture)
    print(grid, f"Picture: {arguments.picture}", sep="\n")


if __name__ == "__main__":
    main()
