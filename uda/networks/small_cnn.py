"""A network small enough to train from scratch on a laptop."""

from torch import Tensor, nn


class SmallCNN(nn.Sequential):
    """Three convolutions: [b, 3, h, w] → [b, 512]."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 32, 2)):
            convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers, _PoolTo4x4(), nn.Flatten())


class _PoolTo4x4(nn.AdaptiveAvgPool2d):
    def __init__(self) -> None:
        super().__init__(4)

    def forward(self, input: Tensor) -> Tensor:
        # At 16 pixels the map is 4 x 4 already, and pooling it would cost as much as a layer.
        return input if input.shape[-2:] == (4, 4) else super().forward(input)
