"""Warnings that point at the user's line."""

import inspect
import warnings


def warn(text: str) -> None:
    """Issues a `UserWarning` from the nearest caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("cnnkit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
