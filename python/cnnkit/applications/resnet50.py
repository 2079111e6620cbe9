"""ResNet-50 and its preprocessing, in the module where Keras scripts look for them."""

from cnnkit.applications.resnet import ResNet50, preprocess_input

__all__ = ["ResNet50", "preprocess_input"]
