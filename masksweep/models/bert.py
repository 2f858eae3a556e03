"""Stock BERT, whose embedding is the last state of [CLS]."""

import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel, BertTokenizer

from masksweep.models import hub
from masksweep.models.attention import attend, attend_from_one
from masksweep.models.batch import Batch, first_rows, positions, to_device_of
from masksweep.models.encoder import Blueprint, Encoder, Items, Weights
from masksweep.models.linear import fast_linear, linear, rounded, rows_short
from masksweep.models.text import TextReader


class Bert(Encoder):
    is_replayable = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        config = BertConfig(**blueprint["config"])
        self.network = BertModel(config, add_pooling_layer=False)
        self.reader = TextReader(blueprint["tokenizer"], config.max_position_embeddings)

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        if name := arguments.get("pretrained"):
            network = hub.load_model(BertModel, name, add_pooling_layer=False)
            config, tokenizer = network.config, hub.load(BertTokenizer, name)
            weights = network.state_dict(prefix="network.")
        else:
            tokenizer, weights = _whole_word_tokenizer(list(map(str, sample))), {}
            config = BertConfig(
                vocab_size=len(tokenizer),
                num_hidden_layers=arguments["layers"],
                hidden_size=arguments["width"],
                intermediate_size=4 * arguments["width"],
                num_attention_heads=arguments["heads"],
            )
        definition = tokenizer.backend_tokenizer.to_str()
        commit = hub.commit_of(name, None) if name else None
        return {
            "config": hub.settings_of(config),
            "tokenizer": definition,
            "commit": commit,
        }, weights

    @property
    def stages(self) -> list[list[nn.Module]]:
        return [[layer] for layer in self.network.encoder.layer]

    def encode(self, items: Items) -> Batch:
        return self.reader.encode(items)

    def forward(self, items: Items) -> Tensor:
        padded = self.encode(items).to(self.device).padded()
        return self.network(padded.values, padded.attention_mask).last_hidden_state[:, 0]

    def run(self, batch: Batch, start: int = 0, stop: int | None = None) -> Batch:
        more = rows_short(len(batch.values)) if batch.values.is_cpu else 0
        if stop is not None or batch.lengths is None or not more:
            return super().run(batch, start, stop)
        # Blank texts fill the rows up once, for all the stages.
        blanks = np.diff([*range(0, more, batch.lengths.max()), more])
        filled = Batch(rounded(batch.values), np.concatenate([batch.lengths, blanks]))
        return Batch(super().run(filled, start).values[: len(batch)])

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        layers = self.network.encoder.layer
        attention = layers[stage].attention.self
        heads = attention.num_attention_heads
        distinct, copies = self._embed_tokens(batch) if stage == 0 else (batch.values, None)
        states = _spread(distinct, copies)
        if stage < len(layers) - 1:
            parts = (attention.query, attention.key, attention.value)
            weight, bias = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
            projected = linear(distinct, weight, bias)
            context = attend(replace(batch, values=_spread(projected, copies)), heads)
            return replace(batch, values=_finish(layers[stage], states, context))
        if batch.lengths is None:
            cls = states[:, 0]
        else:
            cls = states.index_select(0, to_device_of(first_rows(batch.lengths), states))
        key, value = attention.key, attention.value
        context = attend_from_one(
            attention.query(cls), replace(batch, values=states), key.weight, value.weight, heads
        )
        return Batch(_finish(layers[stage], cls, context + value.bias))

    def _embed_tokens(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """A state for each distinct token and place, and for each token the row of its state."""
        tokens, lengths, copies = batch.values, batch.lengths, None
        if lengths is None:
            return self.network.embeddings(tokens), None
        places = to_device_of(positions(lengths), tokens)
        if tokens.is_cpu:  # a GPU would have to stop and tell the host how many are distinct
            longest = int(lengths.max())
            pairs, copies = torch.unique(tokens * longest + places, return_inverse=True)
            tokens, places = pairs // longest, pairs % longest
        tables = self.network.embeddings
        states = tables.word_embeddings(tokens) + tables.token_type_embeddings.weight[0]
        return tables.LayerNorm(states + tables.position_embeddings(places)), copies


def _spread(rows: Tensor, copies: Tensor | None) -> Tensor:
    return rows if copies is None else rows.index_select(0, copies)


def _whole_word_tokenizer(texts: Sequence[str]) -> BertTokenizer:
    """A token for each training word, and letters to spell any other. It needs no download."""
    splitter = BertTokenizer().backend_tokenizer
    text = splitter.normalizer.normalize_str(" ".join({w for t in texts for w in t.split()}))
    words = {word for word, _ in splitter.pre_tokenizer.pre_tokenize_str(text)}
    letters = set(string.ascii_lowercase).union(*words)
    pieces = sorted(words | letters | {f"##{letter}" for letter in letters})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    return BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def _finish(layer: Any, states: Tensor, context: Tensor) -> Tensor:
    with fast_linear():
        states = layer.attention.output(context, states)
        return layer.output(layer.intermediate(states), states)
