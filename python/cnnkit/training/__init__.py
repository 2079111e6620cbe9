"""`compile`, `fit`, `evaluate` and `predict`, over the engine's programs."""
