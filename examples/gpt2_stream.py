"""Stream GPT-2 against DistilGPT2, with unrelated text as a control, and see what each text's first token does."""

import argparse
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

import layersim as ls

LENGTH = 64
BATCH_SIZE = 8


def passages(count: int) -> torch.Tensor:
    """Distinct runs of tokens from Python's own documentation, in random order."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    paragraphs = dict.fromkeys(" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    tokens = torch.tensor(tokenizer(" ".join(paragraphs), verbose=False).input_ids)
    runs = tokens.unfold(0, LENGTH, LENGTH)
    return runs[torch.randperm(len(runs), generator=torch.Generator().manual_seed(0))[:count]]


@torch.no_grad()
def hidden_states(model: PreTrainedModel, tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return model(tokens, output_hidden_states=True).hidden_states


def rows(states: tuple[torch.Tensor, ...], start: int) -> list[torch.Tensor]:
    """A row for each token from position `start` on."""
    return [ls.features(state[:, start:], "positions", channel_axis=-1) for state in states]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="gpt2_stream.png", help="where to write the picture")
    parser.add_argument(
        "--texts", type=int, default=96, help=f"how many texts of {LENGTH} tokens (default: %(default)s)"
    )
    arguments = parser.parse_args()

    gpt2 = AutoModel.from_pretrained("openai-community/gpt2")
    distilgpt2 = AutoModel.from_pretrained("distilbert/distilgpt2")
    starts = {"all tokens": 0, "without first tokens": 1}
    streams = {(text, tokens): ls.Stream("cka") for text in ("Same text", "Unrelated text") for tokens in starts}

    for batch in passages(arguments.texts).split(BATCH_SIZE):
        large, small = hidden_states(gpt2, batch), hidden_states(distilgpt2, batch)
        # The control pairs each text with the next one, so the two sides share nothing but the tokens' positions.
        partners = {"Same text": small, "Unrelated text": tuple(state.roll(1, 0) for state in small)}
        for (text, tokens), stream in streams.items():
            stream.update(rows(large, starts[tokens]), rows(partners[text], starts[tokens]))

    figure, axes = plt.subplots(2, 2, figsize=(9, 11), layout="constrained")
    for ((text, tokens), stream), ax in zip(streams.items(), axes.flat, strict=True):
        grid = stream.compare("cka")  # with all tokens, this warns that a few rows decide the score
        print(f"{text}, {tokens}: GPT-2's layer 6 against DistilGPT2's layer 3 scores {grid['6', '3']:.3f}")
        grid.plot(ax=ax, title=f"{text}, {tokens}", row_label="GPT-2 layer", column_label="DistilGPT2 layer")
    figure.savefig(arguments.picture, dpi=150)
    print(f"Picture: {arguments.picture}")


if __name__ == "__main__":
    main()
