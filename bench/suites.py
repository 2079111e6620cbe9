"""The nets that are timed by name."""

import re
from collections.abc import Iterable

from nets import (
    Activation,
    Conv,
    Dense,
    Depthwise,
    Dropout,
    Embedding,
    Frozen,
    Gate,
    Layer,
    Net,
    Pool,
    Pretrained,
    Recurrent,
    Residual,
    Skip,
    Transformer,
    UpConv,
)
from random_nets import random_net


def _conv_relu(filters: int, size: int = 3, padding: str = "valid") -> list[Layer]:
    return [Conv(filters, size, padding), "relu"]


def _two_convs(filters: int) -> list[Layer]:
    return 2 * _conv_relu(filters, 3, "same")


def _conv_norm(filters: int, size: int, stride: int = 1, bias: bool = False) -> list[Layer]:
    return [Conv(filters, size, "same", stride, bias), "batch_norm"]


def _residual_stages(widths: Iterable[int], bias: bool) -> list[Layer]:
    """Two basic blocks of each width. Every stage but the first halves the image."""
    layers: list[Layer] = []
    for stage, width in enumerate(widths):
        for stride in (2 if stage else 1, 1):
            body = [*_conv_norm(width, 3, stride, bias), "relu", *_conv_norm(width, 3, 1, bias)]
            shortcut = _conv_norm(width, 1, stride, bias) if stride > 1 else []
            layers += [Residual(body, shortcut), "relu"]
    return layers


def _u_net(width: int, depth: int) -> list[Layer]:
    if depth == 0:
        return _two_convs(width)
    deeper = Skip([Pool(), *_u_net(2 * width, depth - 1), UpConv(width)])
    return [*_two_convs(width), deeper, *_two_convs(width)]


def _mobilenet() -> list[Layer]:
    """MobileNet v1 at half width."""
    layers: list[Layer] = [*_conv_norm(16, 3, 2), "relu6"]
    blocks = [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), *5 * [(256, 1)]]
    for width, stride in [*blocks, (512, 2), (512, 1)]:
        layers += [Depthwise(stride), "batch_norm", "relu6", *_conv_norm(width, 1), "relu6"]
    return [*layers, "global_average", Dense(10)]


def _inverted_residuals(
    stages: Iterable[tuple[int, ...]], activation: Activation, gated: bool
) -> list[Layer]:
    """A base up to its pooling. A stage is (expansion, width, blocks, stride, window)."""
    layers: list[Layer] = [*_conv_norm(32, 3, 2), activation]
    channels = 32
    for expansion, width, blocks, first_stride, window in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            block = [*_conv_norm(expansion * channels, 1), activation] if expansion > 1 else []
            block += [Depthwise(stride, window), "batch_norm", activation]
            block += [*([Gate(channels // 4)] if gated else []), *_conv_norm(width, 1)]
            layers += [Residual(block)] if stride == 1 and width == channels else block
            channels = width
    return [*layers, *_conv_norm(1280, 1), activation, "global_average"]


# fmt: off
_MOBILENET_V2_BASE = _inverted_residuals([
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3), (6, 96, 3, 1, 3),
    (6, 160, 3, 2, 3), (6, 320, 1, 1, 3),
], "relu6", gated=False)
_EFFICIENTNET_B0_BASE = _inverted_residuals([
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5), (6, 320, 1, 1, 3),
], "silu", gated=True)
_TRANSFER = [Frozen(_MOBILENET_V2_BASE), Dropout(0.2), Dense(10)]
_STEERING = [
    Conv(24, 5, stride=2), "relu", Conv(36, 5, stride=2), "relu", Conv(48, 5, stride=2), "relu",
    *_conv_relu(64), *_conv_relu(64), "flatten", Dense(100), "relu", Dense(50), "relu", Dense(1),
]
_TUMOUR = [
    *_conv_relu(64, 5), Dropout(0.5), *_conv_relu(64, 5), Pool(), Dropout(0.5),
    *_conv_relu(32), Pool(), *_conv_relu(32), Dropout(0.5),
    "flatten", Dense(512), "relu", Dropout(0.5), Dense(2),
]
_DIGITS = [
    *_conv_relu(32), *_conv_relu(32), Pool(), Dropout(0.25),
    "flatten", Dense(128), "relu", Dropout(0.5), Dense(5),
]
_LENET = [
    *_conv_relu(16, 5, "same"), Pool(), *_conv_relu(32, 5, "same"), Pool(),
    "flatten", Dense(512), "relu", Dropout(0.5), Dense(10),
]
_MLP = [Dense(100), "relu", Dense(100), "relu", Dense(10)]
_FRAUD = [Dense(10), "tanh", Dense(5), "tanh", Dense(1)]
_RESNET14 = [
    *_conv_norm(16, 3, bias=True), "relu", *_residual_stages((16, 32, 64), bias=True),
    "global_average", Dense(10),
]
_LENET5 = [
    Conv(6, 5), "tanh", Pool("average"), Conv(16, 5), "tanh", Pool("average"),
    "flatten", Dense(120), "tanh", Dense(84), "tanh", Dense(10),
]
_VGG = [
    *_two_convs(32), Pool(), Dropout(0.2), *_two_convs(64), Pool(), Dropout(0.3),
    *_two_convs(128), Pool(), Dropout(0.4), "flatten", Dense(128), "relu", Dropout(0.5), Dense(10),
]
_PHOTOS = [
    *_conv_relu(32), Pool(), *_conv_relu(64), Pool(), *_conv_relu(128), Pool(),
    *_conv_relu(128), Pool(), "flatten", Dense(512), "relu", Dense(1),
]
_NORMALIZED = [
    *_conv_norm(32, 3), "relu", Pool(), *_conv_norm(64, 3), "relu", Pool(),
    *_conv_norm(128, 3), "relu", Pool(), "global_average", Dense(10),
]
_TABULAR = [
    Dense(1024), "batch_norm", "relu", Dropout(0.3), Dense(512), "batch_norm", "relu", Dropout(0.3),
    Dense(256), "batch_norm", "relu", Dense(1),
]
_SERIES = [
    *_conv_relu(64, 7), *_conv_relu(64, 5), Pool(), *_conv_relu(128), Dropout(0.3),
    "global_average", Dense(6),
]
_VOLUMES = [
    *_conv_relu(16), Pool(), "batch_norm", *_conv_relu(32), Pool(), "batch_norm", *_conv_relu(64),
    "global_average", Dense(128), "relu", Dense(1),
]
_RESNET18_BASE = [
    *_conv_norm(64, 7, 2), "relu", Pool("max", 3, "same"),
    *_residual_stages((64, 128, 256, 512), bias=False), "global_average",
]
_LANDMARKS = [
    *_conv_relu(32), Pool(), *_conv_relu(64), Pool(), "flatten", Dense(128), "relu", Dense(30),
]
_REVIEWS = [Embedding(20000, 64), Dense(64), *[Transformer(4, 128)] * 2, "global_average", Dense(4)]
_PATCHES = [Dense(96), *[Transformer(4, 192)] * 2, "global_average", Dense(4)]
# fmt: on

STANDARD = {
    "tumour24": Net((24, 24, 6), _TUMOUR, "nesterov", batch=100, steps=10),
    "tumour51": Net((51, 51, 6), _TUMOUR, "nesterov", batch=100, steps=3),
    "digits": Net((28, 28, 1), _DIGITS, "adadelta", batch=128, steps=30),
    "lenet": Net((28, 28, 1), _LENET, "adam", batch=100, steps=50),
    "mlp": Net((784,), _MLP, "adam", batch=128, steps=468),
    "fraud": Net((29,), _FRAUD, "adam", batch=2000, steps=114),
    "fraud-b10": Net((29,), _FRAUD, "adam", batch=10, steps=2000),
    "resnet14": Net((32, 32, 3), _RESNET14, "nesterov", batch=128, steps=6),
}
NAMED = {
    "lenet5": Net((32, 32, 1), _LENET5, "nesterov", batch=64, steps=160),
    "vgg": Net((32, 32, 3), _VGG, "adam", batch=32, steps=20),
    "photos": Net((150, 150, 3), _PHOTOS, "adam", batch=20, steps=5),
    "normalized": Net((128, 128, 3), _NORMALIZED, "adam", batch=32, steps=4),
    "tabular": Net((300,), _TABULAR, "adam", batch=256, steps=64),
    "unet": Net((128, 128, 3), [*_u_net(16, 3), Conv(1, 1)], "adam", batch=8, steps=4),
    "mobilenet": Net((128, 128, 3), _mobilenet(), "adam", batch=32, steps=4),
    "mobilenet-v2": Net((128, 128, 3), [*_MOBILENET_V2_BASE, Dense(10)], "adam", batch=32, steps=1),
    "efficientnet": Net(
        (128, 128, 3), [*_EFFICIENTNET_B0_BASE, Dense(10)], "adam", batch=32, steps=1
    ),
    "transfer": Net((128, 128, 3), _TRANSFER, "adam", batch=32, steps=4, epochs=10),
    "steering": Net((66, 200, 3), _STEERING, "adam", batch=64, steps=8, regression=True),
    "conv1d": Net((128, 9), _SERIES, "adam", batch=64, steps=64),
    "conv3d": Net((32, 32, 32, 1), _VOLUMES, "adam", batch=8, steps=16),
    "resnet18": Net((224, 224, 3), [*_RESNET18_BASE, Dense(10)], "nesterov", batch=32, steps=1),
    "resnet18-frozen": Net(
        (224, 224, 3), [Frozen(_RESNET18_BASE), Dense(10)], "adam", batch=32, steps=2
    ),
    "sensor-lstm": Net((128, 9), [Recurrent("LSTM", 64), Dense(4)], "adam", batch=64, steps=32),
    "forecast-gru": Net((48, 14), [Recurrent("GRU", 32), Dense(4)], "adam", batch=32, steps=128),
    "review-lstm": Net(
        (200,), [Embedding(20000, 64), Recurrent("LSTM", 64), Dense(4)], "adam", batch=32, steps=24
    ),
    "review-attention": Net((200,), _REVIEWS, "adam", batch=32, steps=12),
    "patch-attention": Net((64, 48), _PATCHES, "adam", batch=128, steps=12),
    "custom-loss": Net((48, 48, 1), _LANDMARKS, "adam", batch=64, steps=32, regression=True),
}
_FEATURES = {
    "VGG16": 512,
    "ResNet50": 2048,
    "MobileNetV2": 1280,
    "MobileNetV3Small": 576,
    "EfficientNetB0": 1280,
    "DenseNet121": 1024,
    "InceptionV3": 2048,
    "Xception": 2048,
}
PRETRAINED = {
    name: Net((224, 224, 3), [Pretrained(name, features), Dense(10)], "adam", batch=16, steps=1)
    for name, features in _FEATURES.items()
}
_SUITES = {"standard": STANDARD, "named": NAMED, "pretrained": PRETRAINED}


def select(names: Iterable[str]) -> dict[str, Net]:
    """Nets by their names or their suites'. "random7" is seed 7, and "random20-39" a range."""
    known, nets = STANDARD | NAMED | PRETRAINED, {}
    for name in names:
        if name in _SUITES:
            nets |= _SUITES[name]
        elif name in known:
            nets[name] = known[name]
        elif match := re.fullmatch(r"random(?:(\d+)(?:-(\d+))?)?", name):
            first, last = match.groups()
            seeds = range(int(first), int(last or first) + 1) if first else range(20)
            nets |= {f"random{seed}": random_net(seed) for seed in seeds}
        else:
            raise ValueError(
                f"There is no net {name!r}. Choose from: {', '.join(_SUITES)}, random, randomSEED, "
                f"randomFIRST-LAST, {', '.join(known)}."
            )
    return nets
