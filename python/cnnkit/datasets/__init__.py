"""Well-known data sets, downloaded once and checked against their hashes."""

from cnnkit.datasets import cifar10, fashion_mnist, mnist

__all__ = ["cifar10", "fashion_mnist", "mnist"]
