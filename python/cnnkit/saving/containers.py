"""The outer forms of model files: Keras 3's zip, and HDF5."""

import datetime
import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

import cnnkit
from cnnkit.saving import hdf5, versions

#: Raised when an older cnnkit could no longer read a new file correctly.
FORMAT_VERSION = 1
MOST_JSON_BYTES = 64 << 20

# The Keras whose layouts cnnkit writes.
_KERAS_VERSION = "3.0.0"
_WEIGHTS, _CONFIG, _METADATA, _OWN = (
    "model.weights.h5",
    "config.json",
    "metadata.json",
    "cnnkit.json",
)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# Ends an HDF5 file, before its CRC-32. HDF5 ignores both, and drops them if it edits the file.
_SEAL = b"cnnkit"


@dataclass
class Contents:
    """What a model file holds, whatever its form."""

    tree: hdf5.Tree
    #: The model's config, with its "compile_config". None in a file of weights.
    config: dict[str, Any] | None = None
    #: What only cnnkit keeps. None in another library's file.
    state: dict[str, Any] | None = None
    keras_version: str | None = _KERAS_VERSION


def write_zip(file: BinaryIO, contents: Contents) -> None:
    """Writes the `.keras` form."""
    date = datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_METADATA, _encode({"keras_version": _KERAS_VERSION, "date_saved": date}))
        archive.writestr(_CONFIG, _encode(contents.config))
        archive.writestr(_OWN, _encode_state(contents))
        archive.writestr(_WEIGHTS, hdf5.encode(contents.tree))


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
        root["model_config"] = _encode(config)
        if training:
            training = dict(training)
            training["optimizer_config"] = training.pop("optimizer")
            root["training_config"] = _encode(training)
    data = hdf5.encode(contents.tree)
    file.write(data)
    file.write(_seal(zlib.crc32(data)))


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
    head = {"format_version": FORMAT_VERSION, "cnnkit_version": cnnkit.__version__}
    return _encode(head | (contents.state or {}))


def read(file: BinaryIO) -> Contents:
    """Reads any form. The first bytes tell which, since Keras 2 wrote HDF5 under any name."""
    limit = hdf5.unpacking_limit(file.seek(0, os.SEEK_END))
    file.seek(0)
    start = file.read(len(_HDF5_SIGNATURE))
    if start.startswith(b"PK"):
        return _read_zip(file, limit)
    if start == _HDF5_SIGNATURE:
        return _read_hdf5(file, limit)
    if start.startswith(b"version "):
        raise ValueError("It is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
    hint = " For a JSON config, use `models.model_from_json`." if start.startswith(b"{") else ""
    raise ValueError(f"It is {'neither a zip nor an HDF5 file' if start else 'empty'}.{hint}")


def _read_zip(file: BinaryIO, limit: int) -> Contents:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member for member in archive.infolist()}

        def unpacked(name: str, most: int = MOST_JSON_BYTES) -> bytes:
            if name not in members:
                raise ValueError(f"It is a zip without {name}, so it is no Keras model.")
            member = members[name]
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"Its {name} is compressed by a method other than deflate.")
            if member.file_size > most:
                raise ValueError(f"Its {name} declares {member.file_size} bytes, over {most}.")
            with archive.open(member) as stream:
                return stream.read(member.file_size)

        state = _decode_state(unpacked(_OWN)) if _OWN in members else None
        version = json.loads(unpacked(_METADATA)).get("keras_version")
        versions.refuse_newer(version)
        config = json.loads(unpacked(_CONFIG))
        tree = hdf5.read(io.BytesIO(unpacked(_WEIGHTS, limit)), limit)
    return Contents(tree, config, state, version)


def _check_seal(file: BinaryIO) -> None:
    """Comes first, since the HDF5 library can crash on a file that fails its own checksums."""
    left = max(file.seek(0, os.SEEK_END) - len(_seal(0)), 0)
    file.seek(left)
    seal, checksum = file.read(), 0
    if _SEAL not in seal:
        return
    file.seek(0)
    while block := file.read(min(left, 1 << 20)):
        left, checksum = left - len(block), zlib.crc32(block, checksum)
    if seal != _seal(checksum):
        raise ValueError("It is truncated or damaged: its checksum is wrong.")


def _read_hdf5(file: BinaryIO, limit: int) -> Contents:
    _check_seal(file)
    tree = hdf5.read(file, limit)
    root = tree.attributes[""]
    state = _decode_state(root["cnnkit"]) if "cnnkit" in root else None
    version = (tree.attributes.get("model_weights", {}) | root).get("keras_version")
    versions.refuse_newer(version)
    config = json.loads(root["model_config"]) if "model_config" in root else None
    if config is not None and "training_config" in root:
        config["compile_config"] = training = json.loads(root["training_config"])
        training["optimizer"] = training.pop("optimizer_config", None)
    return Contents(tree, config, state, version)


def _decode_state(text: str | bytes) -> dict[str, Any]:
    state = json.loads(text)
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"It has format version {state['format_version']}, from cnnkit "
            f"{state.get('cnnkit_version')}, but this cnnkit ({cnnkit.__version__}) reads up to "
            f"version {FORMAT_VERSION}. Upgrade cnnkit."
        )
    return dict(state)
