"""Untrained models as users would name them. Those from Hugging Face have BERT-Small's size."""

import string
from pathlib import Path
from typing import Any

import transformers

from masksweep.core.settings import DataSettings
from masksweep.datasets.problems import ProblemSet
from masksweep.models.catalogue import MODELS

SIZES = {
    "hidden_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "intermediate_size": 2048,
}


def entry(model: str, folder: Path, image_size: int) -> tuple[Any, bool]:
    """The keys of a built-in name, `torchvision:NAME` or `huggingface:TYPE`. Is it for text?"""
    source, _, name = model.rpartition(":")
    if not source:
        return name, MODELS[name].input == "text"
    if source == "torchvision":
        return {"name": "model", "torchvision": name}, False
    if name == "vit":
        config = transformers.ViTConfig(**SIZES, image_size=image_size)
        transformers.ViTImageProcessor().save_pretrained(folder)
    else:
        problems = ProblemSet(
            "subject_verb_singular", DataSettings(train=500), "base", "train"
        ).generate()
        words = sorted(
            {word for problem in problems for item in problem.items for word in item.split()}
        )
        tokens = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *words, *string.ascii_lowercase]
        transformers.BertTokenizer(
            vocab={t: n for n, t in enumerate(dict.fromkeys(tokens))}
        ).save_pretrained(folder)
        special = {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}
        config = transformers.AutoConfig.for_model(name, **SIZES, **special, vocab_size=len(tokens))
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return {"name": "model", "huggingface": str(folder)}, name != "vit"
