"""A user's own table, task and model, as files beside a study."""

import itertools
import json

CODE = """
import torch
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(128, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(16, 8)

    def tokenize(self, text):
        return list(text.encode())

    def forward(self, tokens, real):
        # trouble
        states = self.encoder(self.embedding(tokens), src_key_padding_mask=~real)
        return self.head((states * real[..., None]).sum(1) / real.sum(1, keepdim=True))
"""
RAISE_IN_MASK_TRAINING = """if self.head.weight.requires_grad > self.head.bias.requires_grad:
            raise ValueError("no masks, please")"""


def write_study(directory, **sections):
    directory.mkdir(parents=True, exist_ok=True)
    rows = itertools.product(["good", "bad"], ["was", "is"], range(24))
    lines = [f"thing {n} {verb} {word},{word},{verb}" for word, verb, n in rows]
    (directory / "reviews.csv").write_text("\n".join(["text,mood,tense", *lines]))
    (directory / "mine.py").write_text(CODE)
    subroutines = {"mood": "good", "tense": "was"}
    study = {
        "tasks": {"name": "t", "file": "reviews.csv", "input": "text", "subroutines": subroutines},
        "models": {"name": "m", "python": "mine:Reader"},
        "data": {"train": 16, "val": 8, "test": 8},
        "base": {"seeds": 0, "epochs": 1, "gate": 0},
        "masks": {"lr": 0.01, "init": 0.01, "start": "last", "epochs": 2, "gate": 0, "repeats": 1},
        "controls": ["random_network", "random_mask"],
        "resources": {"cpus_per_trial": 1, "gpus_per_trial": 0},
    }
    study["masks"]["penalty"] = 1e-8
    (directory / "own.yaml").write_text(json.dumps(study | sections))
    return directory / "own.yaml"
