"""Residual networks (He et al., 2015), laid out as in PyTorch so that timm's weights fit.

Each layer is named after its PyTorch module, with underscores for the dots.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnkit import layers
from cnnkit._arguments import check_choice
from cnnkit.applications import pretrained
from cnnkit.config import resolve_data_format
from cnnkit.data import LazyArray
from cnnkit.models import Model
from cnnkit.ops.tensor import Tensor

__all__ = ["ResNet18", "ResNet50", "preprocess_input"]

_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)
_POOLINGS = {"avg": layers.GlobalAveragePooling2D, "max": layers.GlobalMaxPooling2D}


def preprocess_input(x: Any, data_format: str | None = None) -> Any:
    """RGB pixels from 0 to 255, as an array or tensor, in the form that the weights expect.

    This is PyTorch's standardisation, and not the BGR one that Keras's own weights need.
    """
    x = x if isinstance(x, Tensor | LazyArray) else np.asarray(x, np.float32)
    shape = (3, 1, 1) if resolve_data_format(data_format) == "channels_first" else (3,)
    if x.ndim < 3 or x.shape[-len(shape)] != 3:
        raise ValueError(f"Expected RGB images, with 3 channels, but got the shape {x.shape}.")
    return (x - _MEAN.reshape(shape)) / _DEVIATION.reshape(shape)


def _convolve(x: Any, filters: int, size: int, stride: int, name: str, norm_name: str) -> Any:
    """A convolution and its normalization."""
    # With a stride, "same" would put the odd cell at the end. PyTorch pads both sides alike.
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=name
    )(x)
    axis = 1 if resolve_data_format(None) == "channels_first" else -1
    return layers.BatchNormalization(axis, momentum=0.9, epsilon=1e-5, name=norm_name)(x)


def _block(x: Any, width: int, stride: int, bottleneck: bool, name: str) -> Any:
    steps = [(width, 3, stride), (width, 3, 1)]
    if bottleneck:
        steps = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    y = x
    for number, step in enumerate(steps, start=1):
        y = _convolve(y, *step, f"{name}_conv{number}", f"{name}_bn{number}")
        if number < len(steps):
            y = layers.ReLU(name=f"{name}_relu{number}")(y)
    if stride > 1 or x.shape != y.shape:
        x = _convolve(x, steps[-1][0], 1, stride, f"{name}_downsample_0", f"{name}_downsample_1")
    return layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([x, y]))


@dataclass(frozen=True)
class _Design:
    repository: str
    depths: Sequence[int]
    bottleneck: bool

    def features(self, images: Any) -> Any:
        x = layers.ReLU(name="relu1")(_convolve(images, 64, 7, 2, "conv1", "bn1"))
        # After a ReLU, padding with zeros cannot change a maximum.
        x = layers.ZeroPadding2D(1, name="maxpool_pad")(x)
        x = layers.MaxPooling2D(3, 2, name="maxpool")(x)
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = _block(x, 64 << stage, stride, self.bottleneck, f"layer{stage + 1}_{index}")
        return x

    def build(
        self,
        include_top: bool,
        weights: Any,
        input_tensor: Tensor | None,
        input_shape: Sequence[int | None] | None,
        pooling: str | None,
        classes: int,
        classifier_activation: Any,
        name: str,
    ) -> Model:
        if weights is not None and weights != "imagenet" and not os.path.isfile(weights):
            raise ValueError(f"`weights` must be 'imagenet', None or a file, but got {weights!r}.")
        if include_top and pooling is not None and pooling != "avg":
            raise ValueError(
                "The top always pools by average, so `pooling` needs include_top=False."
            )
        if weights == "imagenet" and include_top and classes != 1000:
            raise ValueError(
                f"ImageNet's top has 1000 classes, but `classes` is {classes}. Pass "
                "include_top=False and pooling='avg', and add a Dense layer."
            )
        channel_axis = 1 if resolve_data_format(None) == "channels_first" else 3
        if input_tensor is None:
            default: list[int | None] = [224 if include_top else None] * 2
            default.insert(channel_axis - 1, 3)
            input_tensor = layers.Input(default if input_shape is None else input_shape)
        elif input_shape is not None and tuple(input_shape) != input_tensor.shape[1:]:
            raise ValueError(f"`input_shape` {input_shape} differs from that of `input_tensor`.")
        if input_tensor.ndim != 4 or (
            weights == "imagenet" and input_tensor.shape[channel_axis] != 3
        ):
            raise ValueError(
                f"Expected images, with 3 channels for ImageNet's weights, but one has the shape "
                f"{input_tensor.shape[1:]}. Repeat the channel of a grey image."
            )

        x = self.features(input_tensor)
        if include_top or pooling is not None:
            pool = _POOLINGS[check_choice(pooling or "avg", "pooling", _POOLINGS)]
            x = pool(name="global_pool")(x)
        if include_top:
            x = layers.Dense(classes, classifier_activation, name="fc")(x)
        model = Model(_sources(input_tensor), x, name=name)

        if weights == "imagenet" or str(weights).endswith(".safetensors"):
            path = pretrained.download(self.repository) if weights == "imagenet" else weights
            before = Model(model.input, input_tensor).layers
            ours = [layer for layer in model.layers if layer not in before]
            pretrained.load_pytorch_weights(ours, path, unused=() if include_top else ("fc",))
        elif weights is not None:
            model.load_weights(weights)
        return model


def _sources(tensor: Any) -> Any:
    """The Input, or the list of them, that `tensor` comes from."""
    found, seen, waiting = [], set(), [tensor]
    while waiting:
        each = waiting.pop()
        if each.node not in seen:
            seen.add(each.node)
            waiting += each.node.inputs[::-1]
            found += [] if each.node.inputs else [each]
    return found[0] if len(found) == 1 else found


def ResNet18(
    include_top: bool = True,
    weights: Any = "imagenet",
    input_tensor: Tensor | None = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Any = "softmax",
    name: str = "resnet18",
) -> Model:
    """ResNet-18, with 512 features. Give it images that have been through `preprocess_input`.

    Args:
        include_top: Whether to end in the classifier.
        weights: "imagenet" downloads timm's `resnet18.a1_in1k`. Or None; a `.safetensors` file
            with PyTorch's names; or a file for `load_weights`.
        input_tensor: A tensor to build on, in place of a new Input.
        input_shape: By default 224 pixels square with the top, and any size without it.
        pooling: Without the top: None gives feature maps, and "avg" or "max" gives vectors.
        classifier_activation: None gives logits.
    """
    return _Design("timm/resnet18.a1_in1k", (2, 2, 2, 2), bottleneck=False).build(
        include_top,
        weights,
        input_tensor,
        input_shape,
        pooling,
        classes,
        classifier_activation,
        name,
    )


def ResNet50(
    include_top: bool = True,
    weights: Any = "imagenet",
    input_tensor: Tensor | None = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Any = "softmax",
    name: str = "resnet50",
) -> Model:
    """ResNet-50, with 2,048 features and timm's `resnet50.a1_in1k`. See `ResNet18`."""
    return _Design("timm/resnet50.a1_in1k", (3, 4, 6, 3), bottleneck=True).build(
        include_top,
        weights,
        input_tensor,
        input_shape,
        pooling,
        classes,
        classifier_activation,
        name,
    )
