"""torchvision's ResNets, with instance norm for batch norm."""

from collections import OrderedDict
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from masksweep.models.encoder import Batch, Blueprint
from masksweep.models.images import ImageEncoder, make_head, scale


class InstanceNorm(nn.Module):
    """Instance norm with no affine terms, through group norm's much faster kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.group_norm(features.contiguous(), self.channels)


class ResNet(ImageEncoder):
    network: Any

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        if blueprint["variant"] == "tiny":
            self.network, self.width = _tiny(), 64
            self.head = make_head(self.width, 128, 32)
        else:
            self.network = torchvision.models.get_model(
                blueprint["variant"], norm_layer=InstanceNorm
            )
            self.width, self.network.fc = self.network.fc.in_features, nn.Identity()
            self.head = make_head(self.width, 2048, 128)

    @property
    def stages(self) -> list[list[nn.Module]]:
        layers = [[part] for name, part in self.network.named_children() if "layer" in name]
        return [[self.network.conv1], *layers[:-1], [*layers[-1], self.head]]

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        network = self.network
        if stage == 0:
            return Batch(network.maxpool(network.bn1(network.conv1(scale(batch.values))).relu()))
        features = self.stages[stage][0](batch.values)
        if stage < len(self.stages) - 1:
            return Batch(features)
        return Batch(self.head(features.mean((2, 3))))


def _tiny() -> nn.Sequential:
    """Three residual blocks, with the names and the initialisation of torchvision's ResNets."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, stride, bias=False), InstanceNorm(outputs)
        )
        downsample = shortcut if stride > 1 else None
        return nn.Sequential(
            BasicBlock(inputs, outputs, stride, downsample, norm_layer=InstanceNorm)
        )

    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False),
        bn1=InstanceNorm(16),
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
