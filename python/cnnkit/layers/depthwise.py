"""Convolutions that filter each channel alone."""

from collections.abc import Mapping
from typing import Any, ClassVar

from cnnkit import ops
from cnnkit._arguments import check_integer
from cnnkit.layers.convolution import BaseConv
from cnnkit.ops.tensor import Tensor


class DepthwiseConv(BaseConv):
    """A convolution of each channel alone, with a kernel of (spatial..., in, multiplier)."""

    _neutral_options: ClassVar[Mapping[str, Any]] = {"groups": 1}

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        window = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(
            *window, activation, use_bias, activity_regularizer=activity_regularizer, **kwargs
        )
        self.depth_multiplier = check_integer(depth_multiplier, "depth_multiplier")
        self._describe_weight(
            "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        self._describe_weight("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = self._add_described("depthwise", shape, "kernel")
        return channels * self.depth_multiplier

    def _convolve(self, x: Tensor) -> Tensor:
        return ops.depthwise_conv(x, self.kernel, **self._window)


class DepthwiseConv1D(DepthwiseConv):
    """Filters each channel of a series alone, `depth_multiplier` times."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """Filters each channel of an image alone, `depth_multiplier` times."""

    rank = 2


class SeparableConv(BaseConv):
    """A depthwise convolution, then a pointwise one that mixes the channels into `filters`."""

    _neutral_options: ClassVar[Mapping[str, Any]] = {"groups": 1}

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        window = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(
            *window, activation, use_bias, activity_regularizer=activity_regularizer, **kwargs
        )
        self.filters = check_integer(filters, "filters")
        self.depth_multiplier = check_integer(depth_multiplier, "depth_multiplier")
        self._describe_weight(
            "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        self._describe_weight(
            "pointwise", pointwise_initializer, pointwise_regularizer, pointwise_constraint
        )
        self._describe_weight("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _add_kernels(self, channels: int) -> int:
        depthwise = (*self.kernel_size, channels, self.depth_multiplier)
        pointwise = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = self._add_described("depthwise", depthwise, "depthwise_kernel")
        self.pointwise_kernel = self._add_described("pointwise", pointwise, "pointwise_kernel")
        return self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        return ops.separable_conv(x, self.depthwise_kernel, self.pointwise_kernel, **self._window)


class SeparableConv1D(SeparableConv):
    """Filters each channel of a series alone, then mixes them into `filters` channels."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """Filters each channel of an image alone, then mixes them into `filters` channels."""

    rank = 2
