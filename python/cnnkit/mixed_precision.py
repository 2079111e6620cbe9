"""Dtype policies, which say whether a layer's products may round their operands to bfloat16."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cnnkit import _wiring
from cnnkit._dtypes import dtype_name

__all__ = [
    "DTypePolicy",
    "Policy",
    "dtype_policy",
    "global_policy",
    "set_dtype_policy",
    "set_global_policy",
]

_ROUNDING = ("mixed_bfloat16", "mixed_float16", "bfloat16")
_NAMES = ("float32", *_ROUNDING, "float16", "float64")


@dataclass(frozen=True)
class DTypePolicy:
    """The precision of a layer's convolutions and dense products.

    Args:
        name: "float32", or "mixed_bfloat16", under which a product may round its operands to
            bfloat16 where that is faster. Tensors, weights and sums are float32 under both,
            though the activations between such products may be held in bfloat16.
            "bfloat16" and "mixed_float16" act as the second, and Keras's other float
            policies as the first.
    """

    name: str
    variable_dtype = "float32"

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            names = ", ".join(map(repr, _NAMES))
            raise ValueError(
                f"A policy or a layer's `dtype` must be one of {names}, but got {self.name!r}."
            )

    @property
    def compute_dtype(self) -> str:
        """The type that a product's operands may be rounded to."""
        return "bfloat16" if self.name in _ROUNDING else "float32"

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, ready for JSON."""
        return {"name": self.name}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "DTypePolicy":
        """The inverse of `get_config`."""
        return cls(config["name"])


Policy = DTypePolicy
_global = DTypePolicy("float32")


def get(identifier: Any) -> DTypePolicy:
    """The policy that a name or a config stands for. None stands for the global one."""
    if identifier is None:
        return _global
    if isinstance(identifier, DTypePolicy):
        return identifier
    if isinstance(identifier, dict):
        identifier = identifier.get("config", {}).get("name", identifier)
    elif not isinstance(identifier, str):
        identifier = dtype_name(identifier)
    return DTypePolicy(identifier)


def serialize(policy: DTypePolicy) -> dict[str, Any]:
    """The policy as a layer's config holds it."""
    return {
        "module": "keras",
        "class_name": "DTypePolicy",
        "config": policy.get_config(),
        "registered_name": None,
    }


def global_policy() -> DTypePolicy:
    """The policy that a new layer takes if it is given no `dtype`."""
    return _global


def set_global_policy(policy: Any) -> None:
    """Sets the policy of the layers made from now on. None restores "float32"."""
    global _global
    _global = get("float32" if policy is None else policy)


dtype_policy, set_dtype_policy = global_policy, set_global_policy


def __getattr__(name: str) -> Any:
    if name != "LossScaleOptimizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _wiring.family("optimizers").LossScaleOptimizer
