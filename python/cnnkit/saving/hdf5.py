"""HDF5 files as plain dicts, read with checks and written with checksums."""

import contextlib
import io
from collections import Counter, UserDict
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from cnnkit.saving.hdf5_heaps import HeapChecker

#: How many times its own size a compressed file may unpack to, beyond the allowance.
MOST_EXPANSION = 100
EXPANSION_ALLOWANCE = 64 << 20

# Deflate, shuffle, Fletcher-32 and LZF. Any other filter would have HDF5 load a plugin.
_FILTERS = (1, 2, 3, 32000)
_MOST_CHUNK_BYTES = 64 << 20
_MOST_COMPACT_BYTES = 1 << 10
# Hard links can give a group any number of paths, and each doubles those of the groups inside.
_MOST_PATHS_TO_A_GROUP = 4


@dataclass
class Tree:
    """The arrays of a file and the attributes of its groups, by path. The root's path is ""."""

    arrays: MutableMapping[str, Any] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    #: No fewer than the arrays that were read from a file can hold.
    elements: int = 0

    def names(self, group: str, attribute: str) -> list[str]:
        """A list of names, which Keras splits over numbered attributes when it is long."""
        attributes = self.attributes[group]
        names, part = list(attributes.get(attribute, ())), 0
        while f"{attribute}{part}" in attributes:
            names += attributes[f"{attribute}{part}"]
            part += 1
        return names


def join(*parts: str) -> str:
    """A path in a `Tree`."""
    return "/".join(part for part in parts if part)


def unpacking_limit(file_size: int) -> int:
    """The most bytes that a file of this size may declare."""
    return MOST_EXPANSION * file_size + EXPANSION_ALLOWANCE


class _StoredArrays(UserDict[str, Any]):
    """Checks and reads an array when it is asked for, so that one which is not can be anything."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._bytes_left = limit

    def __getitem__(self, path: str) -> Any:
        stored = self.data[path]
        if stored is None:
            raise ValueError(f"{path!r} is a link, and cnnkit follows none.")
        if not isinstance(stored, np.ndarray):
            self._bytes_left -= _checked_size(path, stored, self._bytes_left)
            self.data[path] = np.asarray(stored[()])
        return self.data[path]


@contextlib.contextmanager
def reading(file: BinaryIO, limit: int) -> Iterator[Tree]:
    """What a file holds. Inside the block, arrays of up to `limit` bytes in all can be read."""
    import h5py

    arrays = _StoredArrays(limit)
    tree, visits = Tree(arrays), Counter[Any]()
    with h5py.File(HeapChecker(file), "r") as root:
        waiting: list[Any] = [("", root, ())]
        while waiting:
            path, group, ancestors = waiting.pop()
            visits[group.id] += 1
            if group.id in ancestors or visits[group.id] > _MOST_PATHS_TO_A_GROUP:
                arrays[path] = None
                continue
            tree.attributes[path] = _texts(group.attrs)
            for name in group.id:
                inner = join(path, _plain(name))
                if group.id.links.get_info(name).type != h5py.h5l.TYPE_HARD:
                    arrays[inner] = None
                elif isinstance(item := group[name], h5py.Group):
                    waiting.append((inner, item, (*ancestors, group.id)))
                elif isinstance(item, h5py.Dataset):
                    arrays[inner] = item
                    tree.elements = min(tree.elements + (item.size or 0), limit)
        yield tree


def _checked_size(path: str, dataset: Any, limit: int) -> int:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{path!r} is stored in another file, and cnnkit follows no link.")
    if dataset.shape is None:
        raise ValueError(f"{path!r} holds no values.")
    settings = dataset.id.get_create_plist()
    if any(settings.get_filter(each)[0] not in _FILTERS for each in range(settings.get_nfilters())):
        raise ValueError(f"{path!r} is compressed by a method other than gzip and LZF.")
    size = dataset.nbytes
    if dataset.chunks:
        counts = [
            -(-each // step) for each, step in zip(dataset.shape, dataset.chunks, strict=True)
        ]
        is_whole = dataset.id.get_num_chunks() >= np.prod(counts, dtype=float)
        size = max(size, int(np.prod(dataset.chunks, dtype=float)) * dataset.dtype.itemsize)
    else:
        is_whole = dataset.id.get_storage_size() >= size
    if not is_whole or size > limit:
        raise ValueError(f"{path!r} declares the shape {dataset.shape}, more than the file holds.")
    return size


def _texts(attributes: Any) -> dict[str, Any]:
    """The attributes that hold text. HDF5 can crash on one whose type is damaged."""
    from h5py import h5t

    # Keras writes an empty list of names as floats.
    kinds = {name: attributes.get_id(name).get_type().get_class() for name in attributes}
    return {
        name: _plain(attributes[name]) if kind == h5t.STRING else []
        for name, kind in kinds.items()
        if kind in (h5t.STRING, h5t.FLOAT)
    }


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, np.ndarray):
        return [_plain(each) for each in attribute.ravel().tolist()]
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute


def encode(tree: Tree) -> memoryview:
    """The bytes of a file. They are made in memory, as HDF5 does not survive a failed write."""
    import h5py

    buffer = io.BytesIO()
    # This version checksums its metadata, and lets an attribute exceed 64 KiB.
    with h5py.File(buffer, "w", libver=("v110", "v110")) as root:
        for path, attributes in tree.attributes.items():
            group = root.require_group(path or "/")
            for name, each in attributes.items():
                texts = [*map(_bytes, each)] if isinstance(each, list) else _bytes(each)
                group.attrs[name] = np.array(texts, dtype="S")
        for path, array in tree.arrays.items():
            root.create_dataset(path, data=array, **_checksummed(array))
    return buffer.getbuffer()


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _checksummed(array: Any) -> dict[str, Any]:
    from h5py import h5d, h5p

    if not array.size or (not array.ndim and array.nbytes > _MOST_COMPACT_BYTES):
        return {}
    if array.ndim:
        is_large = array.nbytes > _MOST_CHUNK_BYTES
        return {"fletcher32": True, "chunks": True if is_large else array.shape}
    # A scalar cannot have a checksum of its own, so it goes among the metadata.
    settings = h5p.create(h5p.DATASET_CREATE)
    settings.set_layout(h5d.COMPACT)
    return {"dcpl": settings}
