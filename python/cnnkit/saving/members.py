"""The files of a `.keras` zip, or of the folder that it unzips to."""

import contextlib
import io
import os
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from cnnkit._atomic import draft_of
from cnnkit.saving.hdf5 import unpacking_limit

# A member's header ends with the lengths of the two fields between it and the data.
_HEADER = struct.Struct("<26xHH")


class _Stretch(io.RawIOBase):
    """A part of a file, as a file."""

    def __init__(self, file: Any, start: int, size: int) -> None:
        self._file, self._start, self._size, self._place = file, start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._place < self._size:
            return 0
        self._file.seek(self._start + self._place)
        count = int(self._file.readinto(memoryview(buffer)[: self._size - self._place]))
        self._place += count
        return count


class Zip:
    """Unpacks members, up to `limit` bytes in all."""

    kind = "zip"

    def __init__(self, file: BinaryIO, limit: int) -> None:
        self._file, self._archive = file, zipfile.ZipFile(file)
        self._limit = self._bytes_left = limit
        # PowerShell has written backslashes between the parts of a path.
        self.names = {each.filename.replace("\\", "/"): each for each in self._archive.infolist()}

    def read(self, name: str, most: float = float("inf")) -> bytes:
        """The bytes of a member, unless it declares more than `most`."""
        member, most = self.names[name], min(most, self._bytes_left)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(
                f"Its {name} is packed by a method other than deflate. Unzip it first."
            )
        if member.file_size > most:
            raise ValueError(f"Its {name} declares {member.file_size} bytes, over {most}.")
        self._bytes_left -= member.file_size
        with self._archive.open(member) as stream:
            return stream.read(member.file_size)

    def open(self, name: str) -> Any:
        """A member as a file. Unless it is packed, it is checked and then read where it lies."""
        member = self.names[name]
        if member.compress_type != zipfile.ZIP_STORED or member.file_size > self._bytes_left:
            return io.BytesIO(self.read(name))
        with self._archive.open(member) as stream:
            size = sum(map(len, iter(lambda: stream.read(1 << 20), b"")))
        self._file.seek(member.header_offset)
        gap = sum(_HEADER.unpack(self._file.read(_HEADER.size)))
        return _Stretch(self._file, member.header_offset + _HEADER.size + gap, size)

    def limit_for(self, name: str) -> int:
        """The most bytes that the arrays in a member may come to."""
        return self._limit


class Folder:
    """The same for a folder. Links to files are followed, as Hugging Face's cache needs."""

    kind = "folder"

    def __init__(self, path: Path) -> None:
        self._path = path
        entries = [*path.iterdir(), *path.glob("assets/**/*")]
        self.names = {each.relative_to(path).as_posix() for each in entries if each.is_file()}

    def read(self, name: str, most: float = float("inf")) -> bytes:
        """The bytes of a file, unless it has more than `most`."""
        if (self._path / name).stat().st_size > most:
            raise ValueError(f"Its {name} has over {most} bytes.")
        return (self._path / name).read_bytes()

    def open(self, name: str) -> Any:
        """A file, to read."""
        return (self._path / name).open("rb")

    def limit_for(self, name: str) -> int:
        """The most bytes that the arrays in a file may come to."""
        return unpacking_limit((self._path / name).stat().st_size)


def top_folder(source: Zip | Folder, needed: Sequence[str]) -> str:
    """Where the `needed` members are: "", or the name of a folder that was zipped with them."""
    tops = {name[: name.rfind("/") + 1] for name in source.names}
    tops = {top for top in tops if all(top + name in source.names for name in needed)}
    if "" in tops or len(tops) == 1:
        return min(tops)
    if tops:
        raise ValueError(f"It holds several models, in {sorted(tops)}. Unzip it, and load one.")
    if any(name.endswith("saved_model.pb") for name in source.names):
        raise ValueError(
            "It is a TensorFlow SavedModel. Load it in tf_keras, and save it as .keras or .h5."
        )
    missing = next(name for name in needed if name not in source.names)
    inner = sorted(name for name in source.names if name.endswith((".keras", ".h5", ".hdf5")))
    verb = "Unzip and load" if isinstance(source, Zip) else "Load"
    hint = f" {verb} a file in it, such as {inner[0]!r}." if inner else ""
    raise ValueError(f"It is a {source.kind} without {missing}, so it is no Keras model.{hint}")


def inside(folder: Path, name: str) -> Path:
    """The path of `name` in `folder`. A name comes from a file, so it might try to lead out."""
    parsed = PureWindowsPath(name)
    if parsed.anchor or ".." in parsed.parts:
        raise ValueError(f"It names the file {name!r}, which lies outside its folder.")
    return folder / name


def write(folder: Path, files: Mapping[str, Any]) -> None:
    """Writes bytes by name. No file takes an old one's place until all have been written."""
    with contextlib.ExitStack() as drafts:
        for name, data in files.items():
            path = folder / name
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                file = drafts.enter_context(draft_of(path))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
