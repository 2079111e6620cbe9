"""ResNet-18 and its preprocessing, in the module where Keras scripts look for them."""

from cnnkit.applications.resnet import ResNet18, preprocess_input

__all__ = ["ResNet18", "preprocess_input"]
