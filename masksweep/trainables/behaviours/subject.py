"""The model under study, run on examples: plainly, or with shortcuts that give the same result."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from masksweep.core.errors import look_up
from masksweep.datasets.behaviours.examples import Example, Tokens
from masksweep.models import stock
from masksweep.models.attention import attention_for
from masksweep.models.batch import Batch, first_rows, is_real, real_rows, to_device_of
from masksweep.models.encoder import Blueprint, Weights
from masksweep.models.images import standardise
from masksweep.objectives.answers import METRICS


class Layout(NamedTuple):
    """What is run for an example, and where its answers' tokens are read."""

    tails: list[Tokens]  # each follows the prompt in a sequence of its own
    picks: np.ndarray  # a row for each token of each answer: its tail, place, token and answer
    signs: list[int]

    @classmethod
    def of(cls, example: Example) -> "Layout":
        answers, tails = example.right + example.wrong, list[Tokens]()
        picks = []
        for number, answer in sorted(enumerate(answers), key=lambda each: -len(each[1])):
            fits = (n for n, tail in enumerate(tails) if tail[: len(answer) - 1] == answer[:-1])
            if (tail := next(fits, len(tails))) == len(tails):
                tails.append(answer[:-1])
            picks += [(tail, place, token, number) for place, token in enumerate(answer)]
        signs = [1] * len(example.right) + [-1] * len(example.wrong)
        return cls(tails or [[]], np.array(picks), signs)


class Subject:
    def __init__(self, blueprint: Blueprint, weights: Weights, device: torch.device) -> None:
        self.blueprint, self.device = blueprint, device
        self.network = stock.rebuild(blueprint, weights).to(device)
        self.is_decoder = blueprint["objective"] == "next_token"
        self.takes_images = blueprint["input"] == "image"
        arguments = inspect.signature(self.network.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # by release
        self._anchor = torch.zeros(0, device=device)

    def upload(self, array: np.ndarray) -> Tensor:
        return to_device_of(array, self._anchor)

    def inputs(self, sequences: Sequence[Any]) -> dict[str, Tensor]:
        """The stock model's arguments. Texts are padded on the right."""
        if self.takes_images:
            images = np.stack([np.frombuffer(image, np.uint8) for image in sequences])
            pixels = self.upload(images).unflatten(1, self.blueprint["image_shape"])
            pixels = standardise(pixels, self.blueprint["mean"], self.blueprint["std"])
            return {"pixel_values": pixels.to(self.network.dtype)}
        present = is_real(np.array(list(map(len, sequences))))
        tokens = np.full(
            present.shape, getattr(self.network.config, "pad_token_id", None) or 0, np.int64
        )
        tokens[present] = np.concatenate(sequences)
        return {
            "input_ids": self.upload(tokens),
            "attention_mask": self.upload(present.astype(np.int64)),
        }

    def keys_and_values(self, prefixes: Sequence[Tokens]) -> Tensor:
        """Packed, with the shape (tokens, layers, 2, heads, width)."""
        inputs = self.inputs(prefixes)
        self.network.base_model(
            **inputs, use_cache=True, **{self._cache_argument: (cache := DynamicCache())}
        )
        stacked = torch.stack(
            [torch.stack([layer.keys, layer.values], 1) for layer in cache.layers], 1
        )
        return (
            stacked.permute(0, 4, 1, 2, 3, 5)
            .flatten(0, 1)
            .float()
            .index_select(0, self.upload(real_rows(np.array(list(map(len, prefixes))))))
        )

    def score(
        self,
        prompts: Sequence[Any],
        layouts: Sequence[Layout],
        metric: str,
        prefixes: Batch | None = None,
        plain: bool = False,
    ) -> Tensor:
        """Each example's metric. `prefixes` are the keys and values of tokens that need no run."""
        measure = look_up("metric", metric, METRICS)
        if not self.is_decoder:
            labels = self.upload(np.array([layout.picks[0, 2] for layout in layouts]))
            return measure(self.network(**self.inputs(prompts)).logits.float(), labels)
        skipped = (
            np.zeros(len(prompts), int)
            if prefixes is None or prefixes.lengths is None
            else prefixes.lengths
        )
        counts = np.array([len(layout.tails) for layout in layouts])
        inputs = self.inputs(sequences_of(prompts, layouts, skipped))
        longest = inputs["input_ids"].shape[1]
        owner = np.repeat(np.arange(len(layouts)), [len(layout.picks) for layout in layouts])
        tail, place, token, answer = np.concatenate([layout.picks for layout in layouts]).T
        ends = np.array(list(map(len, prompts))) - skipped - 1
        rows, slots = np.unique(
            (first_rows(counts)[owner] + tail) * longest + ends[owner] + place, return_inverse=True
        )
        if prefixes is not None:
            inputs |= self._after(prefixes.take(np.repeat(np.arange(len(counts)), counts)), inputs)
        model = self.network if plain else self.network.base_model
        with attention_for(longest):
            output = model(**inputs, use_cache=prefixes is not None)
        states = (
            (output.logits if plain else output.last_hidden_state)
            .flatten(0, 1)
            .index_select(0, self.upload(rows))
        )
        head = self.network.get_output_embeddings()
        slots_ = self.upload(slots)
        tokens = self.upload(token.copy())
        if not plain and metric == "logit_difference" and not place.any():
            # All answers share one normaliser, which cancels, so the other logits are not needed.
            picked = (
                states.index_select(0, slots_).float() * head.weight.index_select(0, tokens)
            ).sum(1)
            picked = picked if head.bias is None else picked + head.bias.index_select(0, tokens)
        else:
            table = (states if plain else head(states)).float().log_softmax(-1)
            picked = table.flatten().index_select(0, slots_ * table.shape[1] + tokens)
        signs = np.zeros((len(layouts), answer.max() + 1), np.float32)
        for row, layout in zip(signs, layouts, strict=True):
            row[: len(layout.signs)] = layout.signs
        totals = picked.new_zeros(signs.size).index_add(
            0, self.upload(owner * signs.shape[1] + answer), picked
        )
        return measure(totals.view(signs.shape), self.upload(signs))

    def has_plain_head(self, prompt: Any) -> bool:
        """Whether its logits are its output layer's, with no cap or scale."""
        if not self.is_decoder:
            return True
        inputs, head = self.inputs([prompt]), self.network.get_output_embeddings()
        try:
            own = head(self.network.base_model(**inputs).last_hidden_state)
            return torch.equal(own.float(), self.network(**inputs).logits.float())
        except Exception:
            return False

    def _after(self, prefixes: Batch, inputs: dict[str, Tensor]) -> dict[str, Any]:
        assert prefixes.lengths is not None
        padded, cache = prefixes.to(self.device).padded(), DynamicCache()
        assert padded.attention_mask is not None
        for number, (keys, values) in enumerate(
            padded.values.to(self.network.dtype).permute(2, 3, 0, 4, 1, 5)
        ):
            cache.update(keys, values, number)
        present = inputs["attention_mask"]
        places = self.upload(prefixes.lengths[:, None] + np.arange(present.shape[1])) * present
        mask = torch.cat([padded.attention_mask.long(), present], 1)
        return {self._cache_argument: cache, "position_ids": places, "attention_mask": mask}

    @cached_property
    def window(self) -> float:
        """The length up to which every token attends to all before it."""
        config = self.network.config
        return (
            getattr(config, "sliding_window", None)
            or getattr(config, "window_size", None)
            or np.inf
        )


def sequences_of(
    prompts: Sequence[Any], layouts: Sequence[Layout], skipped: Sequence[int] | np.ndarray
) -> list[Any]:
    return [
        prompt[skip:] + tail if tail or skip else prompt
        for prompt, layout, skip in zip(prompts, layouts, skipped, strict=True)
        for tail in layout.tails
    ]
