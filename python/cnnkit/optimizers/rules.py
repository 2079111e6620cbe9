"""Keras's optimizers. `Optimizer` describes the options that they share."""

from typing import Any

from cnnkit.optimizers.optimizer import Optimizer


class SGD(Optimizer):
    """Gradient descent, with optional (Nesterov) momentum."""

    rule = "sgd"
    _default_rate = 0.01

    def __init__(
        self,
        learning_rate: Any = _default_rate,
        momentum: float = 0.0,
        nesterov: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(learning_rate, {"momentum": momentum, "nesterov": nesterov}, **shared)

    def _default_name(self) -> str:
        return "SGD"


class RMSprop(Optimizer):
    """Divides the gradient by the root of its moving mean square or, if `centered`, variance."""

    rule = "rmsprop"

    def __init__(
        self,
        learning_rate: Any = Optimizer._default_rate,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float | None = 1e-7,
        centered: bool = False,
        **shared: Any,
    ) -> None:
        options = {"rho": rho, "momentum": momentum, "epsilon": epsilon, "centered": centered}
        super().__init__(learning_rate, options, **shared)


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far."""

    rule = "adagrad"

    def __init__(
        self,
        learning_rate: Any = Optimizer._default_rate,
        initial_accumulator_value: float = 0.1,
        epsilon: float | None = 1e-7,
        **shared: Any,
    ) -> None:
        options = {"initial_accumulator_value": initial_accumulator_value, "epsilon": epsilon}
        super().__init__(learning_rate, options, **shared)


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent steps over that of recent gradients.

    The default rate is the paper's 1.0. At Keras's 0.001 it barely learns.
    """

    rule = "adadelta"
    _default_rate = 1.0

    def __init__(
        self,
        learning_rate: Any = _default_rate,
        rho: float = 0.95,
        epsilon: float | None = 1e-7,
        **shared: Any,
    ) -> None:
        super().__init__(learning_rate, {"rho": rho, "epsilon": epsilon}, **shared)


class Adam(Optimizer):
    """Steps by the gradient's moving mean over the root of its moving mean square."""

    rule = "adam"

    def __init__(
        self,
        learning_rate: Any = Optimizer._default_rate,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = 1e-7,
        amsgrad: bool = False,
        **shared: Any,
    ) -> None:
        options = {"beta_1": beta_1, "beta_2": beta_2, "epsilon": epsilon, "amsgrad": amsgrad}
        super().__init__(learning_rate, options, **shared)


class AdamW(Adam):
    """Adam with weight decay by default."""

    def __init__(
        self,
        learning_rate: Any = Optimizer._default_rate,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = 1e-7,
        amsgrad: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=weight_decay, **shared
        )


class _AdamVariant(Optimizer):
    def __init__(
        self,
        learning_rate: Any = Optimizer._default_rate,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = 1e-7,
        **shared: Any,
    ) -> None:
        options = {"beta_1": beta_1, "beta_2": beta_2, "epsilon": epsilon}
        super().__init__(learning_rate, options, **shared)


class Adamax(_AdamVariant):
    """Adam with a decaying maximum in place of the root mean square."""

    rule = "adamax"


class Nadam(_AdamVariant):
    """Adam with Nesterov momentum."""

    rule = "nadam"
