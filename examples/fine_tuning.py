"""What did fine-tuning for sentiment change in DistilBERT? Each layer against its former self, with intervals."""

import argparse
import re
from pydoc_data.topics import topics

from transformers import AutoModel, AutoTokenizer

import layersim as ls
from layersim.torch import capture

BASE, TUNED = "distilbert/distilbert-base-uncased", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCE = re.compile(r"[A-Z][a-z]*(?: [a-z,]+){11,29}\.")  # of 12 to 30 plain words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="fine_tuning.png", help="where to write the picture")
    picture = parser.parse_args().picture
    text = " ".join(" ".join(topics.values()).split())
    sentences = list(dict.fromkeys(SENTENCE.findall(text)))[:160]
    batch = AutoTokenizer.from_pretrained(BASE)(sentences, padding=True, return_tensors="pt")
    models = [AutoModel.from_pretrained(name) for name in (BASE, TUNED)]

    intervals = {}
    for rows, features in ("tokens", "positions"), ("sentence means", "mean"):
        before, after = (capture(model, [batch], features=features) for model in models)
        intervals[rows] = ls.bootstrap(before, after, pairs="matched", debiased=True)  # sentences stay whole
        print(intervals[rows])
    ax = ls.plot.lines(intervals, title="DistilBERT before and after fine-tuning on SST-2", limits=(0, 1))
    ax.set(xlabel="layer", ylabel="debiased CKA")
    ax.figure.savefig(picture, dpi=150)
    print(f"Picture: {picture}")


if __name__ == "__main__":
    main()
