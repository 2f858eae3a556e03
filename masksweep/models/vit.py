"""torchvision's Vision Transformer, whose embedding is the class token."""

from typing import Any

import torch
from torch import nn
from torchvision.models import vit_b_16

from masksweep.models.attention import attend, attend_from_one
from masksweep.models.batch import Batch
from masksweep.models.encoder import Blueprint, Items, Weights
from masksweep.models.images import ImageEncoder, make_head, scale
from masksweep.models.linear import fast_linear, linear


class Vit(ImageEncoder):
    network: Any

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.network = vit_b_16(image_size=blueprint["image_size"])
        self.width, self.network.heads = self.network.hidden_dim, nn.Identity()
        self.head = make_head(self.width, 2048, 128)

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        return {"image_size": len(sample[0])}, {}

    @property
    def stages(self) -> list[list[nn.Module]]:
        # The patch projection is an embedding, so no mask covers it.
        *layers, last = self.network.encoder.layers
        return [*([layer] for layer in layers), [last, self.head]]

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        network, states = self.network, batch.values
        if stage == 0:
            patches = network.conv_proj(scale(states)).flatten(2).mT
            states = torch.cat([network.class_token.expand(len(patches), -1, -1), patches], dim=1)
            states = states + network.encoder.pos_embedding
        layer = network.encoder.layers[stage]
        attention, is_last = layer.self_attention, stage == len(network.encoder.layers) - 1
        weight, bias, heads = attention.in_proj_weight, attention.in_proj_bias, attention.num_heads
        normed = layer.ln_1(states)
        if is_last:  # only the class token leaves it
            (query, key, value), (query_bias, _, value_bias) = weight.chunk(3), bias.chunk(3)
            states, queries = states[:, 0], linear(normed[:, 0], query, query_bias)
            context = attend_from_one(queries, Batch(normed), key, value, heads)
            context = context + value_bias
        else:
            context = attend(Batch(linear(normed, weight, bias)), heads)
        with fast_linear():
            states = states + attention.out_proj(context.view(states.shape))
            states = states + layer.mlp(layer.ln_2(states))
            return Batch(self.head(network.encoder.ln(states)) if is_last else states)
