"""The examples that need no download run, draw their picture and tell the story that they are there for."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, folder):
    command = [sys.executable, "-W", "error", EXAMPLES / f"{name}.py"]
    result = subprocess.run(
        command, cwd=folder, env={**os.environ, "MPLBACKEND": "agg"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert matplotlib.image.imread(folder / f"{name}.png").std() > 0
    return result.stdout


def numbers_after(start, text):
    rows = re.findall(rf"^ *(?:{start}) +(\d.*)$", text, re.MULTILINE)
    return np.array([row.split() for row in rows], dtype=float)


def test_two_seeds(tmp_path):
    text = output_of("two_seeds", tmp_path)
    scores = numbers_after(r"layer\d", text)
    assert scores.shape == (6, 6)
    assert scores.diagonal().min() > max(scores[0, -1], scores[-1, 0])
    assert re.search(r"^  cka +\d+%$", text, re.MULTILINE)


def test_across_training(tmp_path):
    epochs = numbers_after(r"layer\d", output_of("across_training", tmp_path))
    assert epochs[0] < epochs[-1]  # the first layer settles first


def test_distillation(tmp_path):
    with_cka, without = numbers_after("labels and CKA|labels alone", output_of("distillation", tmp_path))
    assert with_cka[0] > without[0] + 0.1
    assert with_cka[1] >= without[1]


def test_pruning(tmp_path):
    scores = numbers_after(r"\d+% +[\d.]+%", output_of("pruning", tmp_path))
    assert (scores[0] == 1).all()
    assert (scores[-1] < scores[1]).all()
