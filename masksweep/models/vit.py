"""torchvision's Vision Transformer, whose embedding is the class token."""

from typing import Any

import torch
from torch import nn
from torchvision.models import vit_b_16

from masksweep.models.encoder import Batch, Blueprint, Items, Weights
from masksweep.models.images import ImageEncoder, make_head, scale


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
        if stage < len(network.encoder.layers) - 1:
            return Batch(layer(states))
        # Only the class token leaves the last layer.
        normed = layer.ln_1(states)
        context, _ = layer.self_attention(normed[:, :1], normed, normed, need_weights=False)
        cls = states[:, 0] + context[:, 0]
        return Batch(self.head(network.encoder.ln(cls + layer.mlp(layer.ln_2(cls)))))
