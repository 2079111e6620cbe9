"""Makes the engine's threads known to threadpoolctl."""

import os

import threadpoolctl

from cnnkit import _core
from cnnkit._version import __version__

# Before 3.2, threadpoolctl could not be told of other libraries.
if hasattr(threadpoolctl, "register"):

    class _Controller(threadpoolctl.LibController):
        # Whoever limits OpenMP means threads like these, which also obey its variables.
        user_api = "openmp"
        internal_api = "cnnkit"
        filename_prefixes = (os.path.basename(os.path.realpath(_core.__file__)).lower(),)
        check_symbols = ("cnnkit_engine",)

        def get_num_threads(self) -> int:
            return _core.num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _core.limit_threads(num_threads)

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(_Controller)
