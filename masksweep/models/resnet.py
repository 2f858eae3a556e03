"""torchvision's ResNets, with instance norm for batch norm."""

from collections import OrderedDict
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from masksweep.models.batch import Batch
from masksweep.models.convolution import convolve
from masksweep.models.encoder import Blueprint
from masksweep.models.images import ImageEncoder, make_head, scale
from masksweep.models.instance_norm import norm
from masksweep.models.linear import fast_linear


class ResNet(ImageEncoder):
    network: Any

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        if blueprint["variant"] == "tiny":
            self.network, self.width = _tiny(), 64
            self.head = make_head(self.width, 128, 32)
        else:
            self.network = torchvision.models.get_model(
                blueprint["variant"], norm_layer=nn.InstanceNorm2d
            )
            self.width, self.network.fc = self.network.fc.in_features, nn.Identity()
            self.head = make_head(self.width, 2048, 128)
        self.network.to(memory_format=torch.channels_last)

    @property
    def stages(self) -> list[list[nn.Module]]:
        layers = [[part] for name, part in self.network.named_children() if "layer" in name]
        return [[self.network.conv1], *layers[:-1], [*layers[-1], self.head]]

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        network = self.network
        if stage == 0:
            features = network.maxpool(norm(network.conv1(scale(batch.values))))
            return Batch(features.permute(0, 2, 3, 1))
        # Between stages channels come last, which is how they lie in memory and in the cache.
        features = batch.values.permute(0, 3, 1, 2)
        for block in getattr(network, f"layer{stage}"):
            features = _run_block(block, features)
        if stage < len(self.stages) - 1:
            return Batch(features.permute(0, 2, 3, 1))
        with fast_linear():
            return Batch(self.head(features.mean((2, 3))))


def _run_block(block: Any, features: Tensor) -> Tensor:
    shortcut = features
    if block.downsample is not None:
        shortcut = norm(block.downsample[0](features), relu=False)
    *inner, last = (part for part in block.children() if isinstance(part, nn.Conv2d))
    for convolution in inner:
        features = norm(convolve(convolution, features))
    return norm(convolve(last, features), shortcut)


def _tiny() -> nn.Sequential:
    """Three residual blocks, with the names and the initialisation of torchvision's ResNets."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.InstanceNorm2d(outputs)
        )
        downsample = shortcut if stride > 1 else None
        return nn.Sequential(
            BasicBlock(inputs, outputs, stride, downsample, norm_layer=nn.InstanceNorm2d)
        )

    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False),
        bn1=nn.InstanceNorm2d(16),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        layer1=block(16, 16, 1),
        layer2=block(16, 32, 2),
        layer3=block(32, 64, 2),
        avgpool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
    )
    network = nn.Sequential(parts)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return network
