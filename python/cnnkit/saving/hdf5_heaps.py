"""Checks of HDF5's heaps, which have no checksums. The library loops for ever on damaged ones."""

import struct
from typing import Any

# Starts a global heap, and each object in it: an object's number, and a size.
_GLOBAL_HEADER = struct.Struct("<H6xQ")
# The size of a local heap's data, the offset of its first free block, and the data's address.
_LOCAL_HEADER = struct.Struct("<8x3Q")
_OFFSET = struct.Struct("<Q")
_NO_BLOCK = 1


class HeapChecker:
    """A file for h5py to read, which checks each heap as the library comes to it."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.read, self.seek, self.tell = file.read, file.seek, file.tell

    def readinto(self, buffer: Any) -> int:
        """Reads as a file does, and raises if a damaged heap starts here."""
        start, count = self.tell(), int(self._file.readinto(buffer))
        signature = bytes(memoryview(buffer)[:5])
        if signature == b"GCOL\x01":
            self._check_texts(start)
        elif signature == b"HEAP\x00":
            self._check_names(start)
        self.seek(start + count)
        return count

    def _check_texts(self, start: int) -> None:
        """A global heap holds the attributes' strings, one after another."""
        header = _GLOBAL_HEADER.size
        place, end = start + header, start + self._unpack(_GLOBAL_HEADER, start)[1]
        while place + header <= end:
            number, size = self._unpack(_GLOBAL_HEADER, place)
            # Object 0 is the free space, whose size includes its header.
            length = header + size + -size % 8 if number else size
            if not header <= length <= end - place:
                raise ValueError("It is damaged: the sizes of its stored texts do not add up.")
            place += length

    def _check_names(self, start: int) -> None:
        """A local heap holds a group's names, and a chain of free blocks between them."""
        size, block, address = self._unpack(_LOCAL_HEADER, start)
        seen = set()
        while block != _NO_BLOCK and block < size:
            if block in seen:
                raise ValueError("It is damaged: a group's list of names runs in a circle.")
            seen.add(block)
            (block,) = self._unpack(_OFFSET, address + block)

    def _unpack(self, layout: struct.Struct, place: int) -> tuple[int, ...]:
        self.seek(place)
        return layout.unpack(self.read(layout.size).ljust(layout.size, b"\0"))
