"""A model's layers, graph and state, for the packages that train, save and export models."""

from cnnkit.network.graph_config import graph_of
from cnnkit.network.network import Network

__all__ = ["Network", "graph_of"]
