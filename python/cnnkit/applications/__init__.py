"""Well-known architectures, with pretrained weights."""

from cnnkit.applications import resnet, resnet18, resnet50
from cnnkit.applications.resnet import ResNet18, ResNet50

__all__ = ["ResNet18", "ResNet50", "resnet", "resnet18", "resnet50"]
