"""Compare GPT-2 with DistilGPT2, with no options, on sentences from Python's own documentation."""

import argparse
import re
from pydoc_data.topics import topics

from transformers import AutoModel, AutoTokenizer

from layersim.torch import compare_models

SENTENCE = re.compile(r"[A-Z][a-z]*(?: [a-z,]+){11,29}\.")  # of 12 to 30 plain words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="gpt2.png", help="where to write the picture")
    arguments = parser.parse_args()
    text = " ".join(" ".join(topics.values()).split())
    sentences = list(dict.fromkeys(SENTENCE.findall(text)))[:160]

    gpt2 = AutoModel.from_pretrained("openai-community/gpt2")
    distilgpt2 = AutoModel.from_pretrained("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.pad_token = tokenizer.eos_token

    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    grid = compare_models(gpt2, distilgpt2, [batch])
    grid.save(arguments.picture)
    print(grid, f"Picture: {arguments.picture}", sep="\n")


if __name__ == "__main__":
    main()
