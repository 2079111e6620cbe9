"""`python -m cnnkit` prints what a bug report needs."""

import itertools
import platform

import numpy as np

import cnnkit
from cnnkit import _core, config


def _devices() -> str:
    """Each device that can be chosen. If no GPU can, the reason."""
    default, names = config.device(), ["cpu"]
    try:
        for number in itertools.count():
            config.set_device(f"cuda:{number}")
            names.append(config.device())
    except ValueError as error:
        reason = "" if names[1:] else f"; {error}"
    finally:
        config.set_device(default)
    return ", ".join(f"{name} (in use)" if name == default else name for name in names) + reason


def main() -> None:
    """Prints the versions, and what the engine runs on."""
    facts = {
        "cnnkit": cnnkit.__version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "Platform": platform.platform(),
        "Instruction set": f"{config.instruction_set()} (of {', '.join(_core.instruction_sets())})",
        "Threads": config.num_threads(),
        "Devices": _devices(),
    }
    for name, value in facts.items():
        print(f"{name + ':':<17}{value}")


if __name__ == "__main__":
    main()
