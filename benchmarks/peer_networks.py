"""The benchmark's networks in PyTorch. Libraries supply those that they have."""

import torch
from torch import nn


class Skip(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.branch(x)


def resnet9(width):
    def stage(inputs, outputs, *between):
        conv = nn.Conv2d(inputs * width // 16, outputs * width // 16, 3, padding=1, bias=False)
        return [conv, *between, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True)]

    stem = [nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
    return nn.Sequential(
        *stem,
        *stage(16, 32, nn.MaxPool2d(2)),
        Skip(*stage(32, 32), *stage(32, 32)),
        *stage(32, 64, nn.MaxPool2d(2)),
        *stage(64, 128, nn.MaxPool2d(2)),
        Skip(*stage(128, 128), *stage(128, 128)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8 * width, 10),
    )


def build(name) -> torch.nn.Module:
    if name.startswith("resnet9_"):
        return resnet9(int(name.split("_")[1]))
    if name == "wrn40_2":
        import pytorch_ood.model

        return pytorch_ood.model.WideResNet(num_classes=10)
    if name == "vit_b16":  # When scoring a batch, torchvision's copies weights for each token.
        import timm

        return timm.create_model("vit_base_patch16_224", num_classes=10)
    import torchvision

    model = torchvision.models.get_model(name, num_classes=10)
    small_stem = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    if name == "resnet18":
        model.conv1, model.maxpool = small_stem, nn.Identity()
    if name == "densenet121":
        model.features.conv0 = small_stem
        model.features.norm0 = model.features.relu0 = model.features.pool0 = nn.Identity()
    return model
