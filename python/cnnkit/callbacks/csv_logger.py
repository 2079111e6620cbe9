"""A table of each epoch's results."""

from __future__ import annotations

import codecs
import csv
import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from cnnkit._atomic import draft_of
from cnnkit.callbacks.callback import Callback, Logs

_BOM = "\ufeff"
# Bytes of any other encoding pass through this unchanged.
_CODEC = ("utf-8", "surrogateescape")


def _cell(value: Any) -> Any:
    """`value` as a cell that a spreadsheet will not run as a formula."""
    if isinstance(value, str):
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return np.asarray(value).tolist()


def _key(name: str) -> str:
    return name.strip().casefold()


class _Table:
    """A log's rows, and the style in which its file has them."""

    def __init__(self, text: str, separator: str) -> None:
        self.separator = separator
        self.line_end = "\n" if "\n" in text and "\r\n" not in text else "\r\n"
        self.columns: list[str] = []
        self.rows: list[list[Any]] = []
        #: All that stands above the header.
        self.preface = text
        # A spreadsheet saves with its own separator, and people put titles above a table.
        lines = io.StringIO(text.removeprefix(_BOM), newline="").readlines()
        for place, line in enumerate(lines):
            for each in (separator, ",", ";", "\t"):
                if "epoch" in map(_key, cells := self._cells(line, each)):
                    self.preface = text.removesuffix("".join(lines[place:]))
                    self.separator, self.columns = each, cells
                    self.rows = [*csv.reader(lines[place + 1 :], delimiter=each)]
                    return
        if lines and not text.endswith(("\n", "\r")):
            self.preface += self.line_end

    @staticmethod
    def _cells(line: str, separator: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator), [])

    def place_of(self, name: str) -> int:
        """The column of this name, which is added if need be."""
        if name in self.columns:
            return self.columns.index(name)
        width = len(self.columns)
        self.columns.append(name)
        for cells in filter(any, self.rows):
            cells += ["NA"] * (width - len(cells))
            cells.insert(width, "NA")
        return width

    def respell(self, names: list[str]) -> None:
        """Takes the columns that differ from these names only in case or spaces for them."""
        spellings = {_key(name): name for name in names if name not in self.columns}
        self.columns = [
            each if each in names else spellings.pop(_key(each), each) for each in self.columns
        ]

    def drop_from(self, epoch: int) -> None:
        """Removes the last fit's rows of this epoch and later ones."""
        place, following = [*map(_key, self.columns)].index("epoch"), math.inf
        for row in reversed(range(len(self.rows))):
            number = "".join(self.rows[row][place : place + 1]).strip()
            if number.isdecimal():
                if not epoch <= int(number) < following:
                    return
                following = int(number)
                del self.rows[row]

    def encode(self, rows: list[list[Any]]) -> bytes:
        """These rows in the file's style."""
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator, lineterminator=self.line_end).writerows(rows)
        return text.getvalue().encode(*_CODEC)

    def __bytes__(self) -> bytes:
        return self.preface.encode(*_CODEC) + self.encode([self.columns, *self.rows])


class CSVLogger(Callback):
    """Writes a row for each epoch to `filename`. A value that an epoch lacks is written as NA.

    With `append`, an existing file keeps its rows, its separator and the order of its columns.
    Without it, a new logger starts the file afresh, unless its fit resumes at a later epoch. A
    logger keeps its own rows through any number of fits.
    """

    _only_writes = True

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        if not isinstance(separator, str) or len(separator) != 1:
            raise ValueError(f"CSVLogger: `separator` must be one character, not {separator!r}.")
        self.filename = os.fspath(filename)
        self.sep = separator
        self.append = append
        self._table: _Table | None = None
        #: The file's size after the last row. At any other, someone else has changed the file.
        self._size = 0
        self._last_filename: str | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        Path(self.filename).parent.mkdir(parents=True, exist_ok=True)
        self._table = None
        # What would stop the first row stops the fit now, before an epoch is spent.
        self._add(b"")
        if self.append:
            self._read()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        values = {"epoch": epoch}
        values.update((_cell(name), _cell(value)) for name, value in sorted((logs or {}).items()))
        table, is_new = self._table, self._table is None or self._size != self._add(b"")
        if table is None or is_new:
            table = self._earlier(epoch)
        width = len(table.columns)
        table.respell(list(values))
        cells = {table.place_of(name): value for name, value in values.items()}
        row = [cells.get(place, "NA") for place in range(len(table.columns))]
        table.rows.append(row)
        if is_new or len(row) > width:
            self._write(table)
        else:
            self._size = self._add(table.encode([row]))
        self._table, self._last_filename = table, self.filename

    def _earlier(self, epoch: int) -> _Table:
        """The part of the file that stays above the row of this epoch."""
        if self.append or self.filename == self._last_filename:
            return self._read()
        if epoch > 0 and (table := self._read()).columns:
            table.drop_from(epoch)
            return table
        return _Table("", self.sep)

    def _stored(self) -> bytes:
        return Path(self.filename).read_bytes() if os.path.isfile(self.filename) else b""

    def _read(self) -> _Table:
        data = self._stored()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError(
                f"CSVLogger cannot add to {self.filename!r}, which is in UTF-16. Save it as UTF-8."
            )
        return _Table(data.decode(*_CODEC), self.sep)

    def _add(self, data: bytes) -> int:
        """Appends to the file, and gives its size."""
        with open(self.filename, "ab") as file:
            file.write(data)
        return os.path.getsize(self.filename)

    def _write(self, table: _Table) -> None:
        old, new = self._stored(), bytes(table)
        if new.startswith(old):
            self._size = self._add(new[len(old) :])
            return
        # A kill must not lose the earlier epochs.
        with draft_of(self.filename) as file:
            file.write(new)
        self._size = len(new)
