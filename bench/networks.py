"""Three well-known networks in plain PyTorch, for the model benchmark and the tests."""

import itertools
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

Tensor = Any


class BasicBlock(nn.Module):
    def __init__(self, C: int, K: int) -> None:
        super().__init__()
        stride = K // C
        self.conv1, self.bn1 = nn.Conv2d(C, K, 3, stride, 1, bias=False), nn.BatchNorm2d(K)
        self.conv2, self.bn2 = nn.Conv2d(K, K, 3, 1, 1, bias=False), nn.BatchNorm2d(K)
        self.downsample = nn.Sequential(*(_normalised(C, K, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


def resnet18() -> nn.Module:
    """With the `state_dict` keys of torchvision and timm."""
    conv1, bn1 = _normalised(3, 64, 7, 2)
    layers = OrderedDict(conv1=conv1, bn1=bn1, relu=nn.ReLU(inplace=True), maxpool=nn.MaxPool2d(3, 2, 1))
    for number, (C, K) in enumerate(itertools.pairwise((64, 64, 128, 256, 512)), 1):
        layers[f"layer{number}"] = nn.Sequential(BasicBlock(C, K), BasicBlock(K, K))
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    return nn.Sequential(layers)


class InvertedResidual(nn.Sequential):
    def __init__(self, C: int, K: int, stride: int, expansion: int) -> None:
        wide = C * expansion
        super().__init__(
            *((*_normalised(C, wide, 1), nn.ReLU6(inplace=True)) if expansion > 1 else ()),
            *_normalised(wide, wide, 3, stride, groups=wide),
            nn.ReLU6(inplace=True),
            *_normalised(wide, K, 1),
        )
        self.skips = stride == 1 and C == K

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.skips else super().forward(x)


def mobilenet_v2() -> nn.Module:
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)
    layers, C = [*_normalised(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    for expansion, K, blocks, stride in (*stages, (6, 320, 1, 1)):
        for block in range(blocks):
            layers.append(InvertedResidual(C, K, 1 if block else stride, expansion))
            C = K
    layers += *_normalised(C, 1280, 1), nn.ReLU6(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(1280, 1000))


class UNet(nn.Module):
    """From `C` channels to `K`, with reflect padding, max pooling down and transposed convolution up."""

    def __init__(self, C: int = 3, K: int = 2, width: int = 16, depth: int = 3) -> None:
        super().__init__()
        widths = [width << level for level in range(depth + 1)]
        self.first, self.pool, self.last = _twice(C, width), nn.MaxPool2d(2), nn.Conv2d(width, K, 1)
        self.downs = nn.ModuleList(_twice(narrow, 2 * narrow) for narrow in widths[:-1])
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, wide // 2, 2, 2) for wide in widths[:0:-1])
        self.merges = nn.ModuleList(_twice(wide, wide // 2) for wide in widths[:0:-1])

    def forward(self, x: Tensor) -> Tensor:
        x, skipped = self.first(x), []
        for down in self.downs:
            skipped.append(x)
            x = down(self.pool(x))
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat((skipped.pop(), up(x)), 1))
        return self.last(x)


def _normalised(C: int, K: int, taps: int, stride: int = 1, **options: Any) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(C, K, taps, stride, taps // 2, bias=False, **options), nn.BatchNorm2d(K)


def _twice(C: int, K: int) -> nn.Module:
    first, second = (_normalised(channels, K, 3, padding_mode="reflect") for channels in (C, K))
    return nn.Sequential(*first, nn.ReLU(inplace=True), *second, nn.ReLU(inplace=True))
