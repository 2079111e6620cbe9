"""The outer forms of model files: Keras 3's zip or folder, and HDF5."""

import contextlib
import datetime
import functools
import json
import os
import struct
import zipfile
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cnnkit import _ranks, _tree
from cnnkit._atomic import FilePath
from cnnkit._version import __version__
from cnnkit.saving import hdf5, members, shared_layers, versions
from cnnkit.saving.entries import inner_entries

#: Raised when an older cnnkit could no longer read a new file correctly.
FORMAT_VERSION = 2
MOST_JSON_BYTES = 64 << 20

# The Keras whose layouts cnnkit writes.
_KERAS_VERSION = "3.0.0"
_WEIGHTS, _CONFIG, _METADATA, _OWN = (
    "model.weights.h5",
    "config.json",
    "metadata.json",
    "cnnkit.json",
)
_ASSETS = "assets/"
_HDF5_ASSET = "cnnkit/assets/{}"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# Ends an HDF5 file, before its CRC-32. HDF5 ignores both, and drops them if it edits the file.
_SEAL = b"cnnkit"
# In the kind of HDF5 file that cnnkit writes: its version, and where HDF5's own bytes end.
_SUPERBLOCK = struct.Struct("<8xB19xQ")


@dataclass
class Contents:
    """What a model file holds, whatever its form."""

    tree: hdf5.Tree
    #: The model's config, with its "compile_config". None in a file of weights.
    config: dict[str, Any] | None = None
    #: What only cnnkit keeps. None in another library's file.
    state: dict[str, Any] | None = None
    keras_version: str | None = _KERAS_VERSION
    #: A function that gives the bytes of each layer's asset, by path. A folder's ends in "/".
    assets: dict[str, Callable[[], bytes]] = field(default_factory=dict)

    @property
    def format_version(self) -> int:
        """That of a file that was read. It is 0 if another library wrote it."""
        return int(self.state["format_version"]) if self.state else 0


def _members(contents: Contents) -> dict[str, Any]:
    date = datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S")
    return {
        _METADATA: _encode({"keras_version": _KERAS_VERSION, "date_saved": date}).encode(),
        _CONFIG: _encode(shared_layers.with_calls_counted_through(contents.config)).encode(),
        _OWN: _encode_state(contents).encode(),
        _WEIGHTS: hdf5.encode(contents.tree),
    } | {_ASSETS + path: read() for path, read in contents.assets.items()}


def write_zip(file: BinaryIO, contents: Contents) -> None:
    """Writes the `.keras` form."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in _members(contents).items():
            archive.writestr(name, data)


def save_folder(folder: FilePath, overwrite: bool, contents: Contents) -> None:
    """Writes the unzipped form. Of what the folder held, only an earlier save's assets go."""
    if _ranks.is_first():
        if not overwrite and os.path.exists(folder):
            raise FileExistsError(f"{os.fspath(folder)!r} exists, and `overwrite` is False.")
        _write_folder(Path(folder), contents)
    _ranks.current.await_file(os.fspath(folder))


def _write_folder(folder: Path, contents: Contents) -> None:
    stale = set()
    with contextlib.suppress(OSError, ValueError, LookupError):
        stale = set(json.loads((folder / _OWN).read_bytes())["assets"]) - contents.assets.keys()
    members.write(folder, _members(contents))
    for path in stale:
        with contextlib.suppress(OSError, ValueError):
            members.inside(folder / _ASSETS, path).unlink()


def write_hdf5(file: BinaryIO, contents: Contents) -> None:
    """Writes the `.h5` or `.weights.h5` form."""
    root = contents.tree.attributes[""]
    root["cnnkit"] = _encode_state(contents)
    for attributes in contents.tree.attributes.values():
        if attributes is root or "layer_names" in attributes:
            attributes.update(keras_version=_KERAS_VERSION, backend="cnnkit")
    if contents.config is not None:
        config = dict(contents.config)
        training = config.pop("compile_config", None)
        root["model_config"] = _encode(_with_bare_input(config))
        if training:
            renamed = {"optimizer": "optimizer_config"}
            root["training_config"] = _encode(
                {renamed.get(name, name): each for name, each in training.items()}
            )
    for place, read in enumerate(contents.assets.values()):
        contents.tree.arrays[_HDF5_ASSET.format(place)] = np.frombuffer(read(), np.uint8)
    data = hdf5.encode(contents.tree)
    file.write(data)
    file.write(_seal(zlib.crc32(data)))


def _with_bare_input(config: dict[str, Any]) -> dict[str, Any]:
    """Keras builds an `.h5` file's Sequential only if one of its entries names no module."""
    first, *others = inner_entries(config) or [{}]
    if first.get("class_name") != "InputLayer" or "inbound_nodes" in first:
        return config
    bare = {name: each for name, each in first.items() if name not in ("module", "registered_name")}
    return config | {"config": config["config"] | {"layers": [bare, *others]}}


def _seal(checksum: int) -> bytes:
    return _SEAL + checksum.to_bytes(4, "little")


def _encode(item: Any) -> str:
    text = json.dumps(item, default=_number)
    if len(text) > MOST_JSON_BYTES:
        raise ValueError(
            f"The model's config is over {MOST_JSON_BYTES >> 20} MiB, so it could not be loaded. "
            "Keep large arrays in a layer's weights, and not in its arguments or in a Lambda."
        )
    return text


def _number(item: Any) -> Any:
    if not isinstance(item, np.generic):
        raise TypeError(f"Cannot put {item!r:.80} in a file's JSON.")
    return item.item()


def _encode_state(contents: Contents) -> str:
    head = {"format_version": FORMAT_VERSION, "cnnkit_version": __version__}
    return _encode(head | (contents.state or {}) | {"assets": list(contents.assets)})


def reading(file: BinaryIO) -> contextlib.AbstractContextManager[Contents]:
    """Opens any form. The first bytes tell which, since HDF5 is found under any name."""
    limit = hdf5.unpacking_limit(file.seek(0, os.SEEK_END))
    file.seek(0)
    start = file.read(len(_HDF5_SIGNATURE))
    if start.startswith(b"PK"):
        return _reading_members(members.Zip(file, limit))
    if start == _HDF5_SIGNATURE:
        return _reading_hdf5(file, limit)
    if start.startswith(b"version "):
        raise ValueError("It is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
    if start.startswith(b"{"):
        return _reading_shards(file)
    raise ValueError(f"It is {'neither a zip nor an HDF5 file' if start else 'empty'}.")


def reading_folder(folder: Path) -> contextlib.AbstractContextManager[Contents]:
    """Opens the unzipped form."""
    return _reading_members(members.Folder(folder))


@contextlib.contextmanager
def _reading_members(source: members.Zip | members.Folder) -> Iterator[Contents]:
    top = members.top_folder(source, (_CONFIG, _WEIGHTS))

    def text(name: str) -> bytes:
        return source.read(top + name, MOST_JSON_BYTES)

    metadata = json.loads(text(_METADATA)) if top + _METADATA in source.names else {}
    version = metadata.get("keras_version")
    versions.refuse_newer(version)
    # Keras leaves cnnkit's file behind when it saves into the same folder.
    is_ours = top + _OWN in source.names and version in (_KERAS_VERSION, None)
    state = _decode_state(text(_OWN)) if is_ours else None
    config = json.loads(text(_CONFIG))
    assets: dict[str, Any] = {
        name.removeprefix(top + _ASSETS): functools.partial(source.read, name)
        for name in source.names
        if name.startswith(top + _ASSETS)
    }
    limit = source.limit_for(top + _WEIGHTS)
    with source.open(top + _WEIGHTS) as weights, hdf5.reading(weights, limit) as tree:
        yield Contents(tree, config, state, version, assets)


@contextlib.contextmanager
def _reading_shards(index: BinaryIO) -> Iterator[Contents]:
    index.seek(0)
    shards = json.loads(index.read(MOST_JSON_BYTES)).get("weight_map")
    if shards is None:
        raise ValueError("It is JSON. For a model's config, use `models.model_from_json`.")
    with contextlib.ExitStack() as stack:
        trees = []
        for name in dict.fromkeys(_tree.flatten(shards)):
            path = members.inside(Path(index.name).parent, name)
            limit = hdf5.unpacking_limit(path.stat().st_size)
            file = stack.enter_context(path.open("rb"))
            trees.append(stack.enter_context(hdf5.reading(file, limit)))
        attributes = dict(ChainMap(*(tree.attributes for tree in trees)))
        yield Contents(hdf5.Tree(ChainMap(*(tree.arrays for tree in trees)), attributes))


def _check_seal(file: BinaryIO) -> None:
    """Comes first, since the HDF5 library can crash on a file that fails its own checksums."""
    file.seek(0)
    version, end = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size).ljust(_SUPERBLOCK.size))
    size = file.seek(0, os.SEEK_END)
    left = max(size - len(_seal(0)), 0)
    file.seek(left)
    seal, checksum = file.read(), 0
    # Within HDF5's own bytes, the word belongs to something that a user has added.
    if _SEAL not in seal or version < 2 or end == size:
        return
    file.seek(0)
    while block := file.read(min(left, 1 << 20)):
        left, checksum = left - len(block), zlib.crc32(block, checksum)
    if seal != _seal(checksum):
        raise ValueError("It is truncated or damaged: its checksum is wrong.")


@contextlib.contextmanager
def _reading_hdf5(file: BinaryIO, limit: int) -> Iterator[Contents]:
    _check_seal(file)
    with hdf5.reading(file, limit) as tree:
        root = tree.attributes[""]
        state = _decode_state(root["cnnkit"]) if "cnnkit" in root else None
        version = (tree.attributes.get("model_weights", {}) | root).get("keras_version")
        versions.refuse_newer(version)
        config = json.loads(root["model_config"]) if "model_config" in root else None
        if config is not None and "training_config" in root:
            config["compile_config"] = training = json.loads(root["training_config"])
            if "optimizer_config" in training:
                training["optimizer"] = training.pop("optimizer_config")

        def asset(place: int) -> bytes:
            return bytes(tree.arrays[_HDF5_ASSET.format(place)].tobytes())

        paths = enumerate((state or {}).get("assets", ()))
        assets: dict[str, Any] = {path: functools.partial(asset, place) for place, path in paths}
        yield Contents(tree, config, state, version, assets)


def _decode_state(text: str | bytes) -> dict[str, Any]:
    state = json.loads(text)
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"It has format version {state['format_version']}, from cnnkit "
            f"{state.get('cnnkit_version')}, but this cnnkit ({__version__}) reads up to "
            f"version {FORMAT_VERSION}. Upgrade cnnkit."
        )
    return dict(state)
