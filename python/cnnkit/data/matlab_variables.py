"""The variables of a v5 to v7 `.mat` file. SciPy's own list fails if any of them is an object."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

_HEADER_BYTES = 128
_TAG_BYTES = 8
# Holds any variable's flags, extents and name, compressed or not.
_HEAD_BYTES = 4096
_COMPRESSED = 15
_OBJECT = 17
_LOGICAL_FLAG = 1 << 9
_CLASSES = (
    *("unknown", "cell", "struct", "object", "char", "sparse", "double", "single"),
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
    "function_handle",
)


def classes(file: IO[bytes]) -> dict[str, str]:
    """MATLAB's class of each variable, by name. No values are read."""
    end = file.seek(0, os.SEEK_END)
    file.seek(_HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"
    found, place = {}, _HEADER_BYTES
    while place + _TAG_BYTES <= end:
        file.seek(place)
        kind, size = struct.unpack(f"{order}II", file.read(_TAG_BYTES))
        place += _TAG_BYTES + size
        head = file.read(min(size, _HEAD_BYTES))
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(head, _HEAD_BYTES)[_TAG_BYTES:]
        if head:
            name, matlab_class = _describe(head, order)
            found[name] = matlab_class
    # The contents of all objects follow the variables, without a name.
    found.pop("", None)
    return found


def _describe(head: bytes, order: str) -> tuple[str, str]:
    fields = _fields(head, order)
    (flags,) = struct.unpack_from(f"{order}I", next(fields))
    number = flags & 0xFF
    if number == _OBJECT:
        name, _, matlab_class = (next(fields).decode("latin-1") for _ in range(3))
        return name, matlab_class
    _, name = next(fields), next(fields).decode("latin-1")
    return name, "logical" if flags & _LOGICAL_FLAG else _CLASSES[number]


def _fields(data: bytes, order: str) -> Iterator[bytes]:
    place = 0
    while True:
        kind, size = struct.unpack_from(f"{order}II", data, place)
        # Up to four bytes may share their tag's eight.
        start, size = (place + 4, kind >> 16) if kind >> 16 else (place + _TAG_BYTES, size)
        yield data[start : start + size]
        place = start + size + -(start + size) % _TAG_BYTES
