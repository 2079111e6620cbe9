"""`python -m cnnkit` prints what a bug report needs."""

import platform

import numpy as np

from cnnkit import _core, config
from cnnkit._version import __version__


def main() -> None:
    """Prints the versions, and what the engine runs on."""
    devices = ["cpu", *(f"cuda:{number}" for number in range(config.gpu_count()))]
    facts = {
        "cnnkit": __version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "Platform": platform.platform(),
        "Instruction set": f"{config.instruction_set()} (of {', '.join(_core.instruction_sets())})",
        "Threads": config.num_threads(),
        "Devices": f"{config.device()} (of {', '.join(devices)})",
    }
    for name, value in facts.items():
        print(f"{name + ':':<17}{value}")


if __name__ == "__main__":
    main()
