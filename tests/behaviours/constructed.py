"""A tiny decoder that is built and not trained, and files of prompts for it.

A prompt holds one of a0 to a3 and one of b0 to b3. The right answers are the x and the y of the
same numbers. With a circuit, one head copies each. Without, every head does a little of both.
"""

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [
    "<s>",
    "<unk>",
    *(f"{letter}{n}" for letter in "abxy" for n in range(4)),
    *(f"f{n}" for n in range(14)),
]
HEADS = {"first": "a0.h1", "second": "a1.h2"}


def save_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(
        folder
    )


@torch.no_grad()
def save_decoder(folder, has_circuit=True):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, tie_word_embeddings=False, initializer_range=0.002
    )
    model = transformers.GPT2LMHeadModel(config)
    for table in (model.transformer.wte, model.lm_head):
        table.weight.copy_(torch.eye(32))
    every = [(layer, head, side) for layer in range(2) for head in range(4) for side in range(2)]
    for layer, head, side in [(0, 1, 0), (1, 2, 1)] if has_circuit else every:
        attention, lanes = model.transformer.h[layer].attn, 8 * head + 4 * side + torch.arange(4)
        attention.c_attn.weight[2 + 4 * side + torch.arange(4), 64 + lanes] = 1
        attention.c_proj.weight[lanes, 10 + 4 * side + torch.arange(4)] = (
            0.2 if has_circuit else 0.02
        )
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def prompts(side, count=90):
    rng, rows = np.random.default_rng(side), []
    for _ in range(count):
        numbers = rng.integers(4, size=2)
        fillers = [f"f{n}" for n in rng.integers(14, size=rng.integers(3, 6))]
        other = numbers.copy()
        other[side] = (numbers[side] + rng.integers(1, 4)) % 4
        clean, corrupted = (
            " ".join([*fillers[:2], f"a{a}", f"b{b}", *fillers[2:]]) for a, b in (numbers, other)
        )
        rows.append(
            (clean, corrupted, f"{'xy'[side]}{numbers[side]}", f"{'xy'[side]}{other[side]}")
        )
    return pd.DataFrame(rows, columns=["clean", "corrupted", "right", "wrong"])


COLUMNS = {
    "prompt": "clean",
    "counterfactual": "corrupted",
    "answer": "right",
    "wrong_answer": "wrong",
}


def study(model, names=HEADS, **masks):
    behaviours = {name: {"file": prompts(side), **COLUMNS} for side, name in enumerate(names)}
    return {
        "tasks": {"name": "copying", "behaviours": behaviours},
        "models": {"name": "tiny", "huggingface": model},
        "masks": {"steps": 16, "keep": [0.1, 0.3, 0.5], **masks},
        "resources": {"cpus_per_trial": 1},
    }
