"""Loads the part of cnnkit that serves another library, if and when a script imports that."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from typing import Any


def import_after(library: str, follower: str) -> None:
    """Imports `follower` as soon as `library` has been imported, which may be now or never."""
    if sys.modules.get(library):
        importlib.import_module(follower)
    else:
        sys.meta_path.insert(0, _Finder(library, follower))


class _Finder:
    def __init__(self, library: str, follower: str) -> None:
        self._library, self._follower = library, follower

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._library:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                loader: Any = _Loader(spec.loader, self._follower)
                spec.loader = loader
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, follower: str) -> None:
        self._loader, self._follower = loader, follower

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        # Tools that look at the module later must find its real loader.
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        importlib.import_module(self._follower)
