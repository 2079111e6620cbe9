"""A table of each epoch's results."""

from __future__ import annotations

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from cnnkit.callbacks.callback import Callback, Logs


def _cell(value: Any) -> Any:
    """`value` as a cell that a spreadsheet will not run as a formula."""
    if isinstance(value, str):
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return np.asarray(value).tolist()


class CSVLogger(Callback):
    """Writes a row for each epoch to `filename`. A value that an epoch lacks is written as NA.

    With `append`, an existing file keeps its rows and the order of its columns. A fit that
    resumes at a later epoch keeps the rows of the earlier ones in any case.
    """

    _only_writes = True

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename = os.fspath(filename)
        self.sep = separator
        self.append = append
        self._columns: list[str] = []

    def on_train_begin(self, logs: Logs | None = None) -> None:
        path = Path(self.filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._columns = next(iter(self._read()), []) if self.append else []

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch > 0 and not self._columns:
            self._keep_epochs_before(epoch)
        row = {"epoch": epoch}
        row.update((_cell(name), _cell(value)) for name, value in sorted((logs or {}).items()))
        added = [name for name in row if name not in self._columns]
        if added:
            earlier = self._read()[1:] if self._columns else []
            self._columns += added
            self._replace([self._columns, *(cells + ["NA"] * len(added) for cells in earlier)])
        self._write(self.filename, "a", [[row.get(name, "NA") for name in self._columns]])

    def _keep_epochs_before(self, epoch: int) -> None:
        header, *rows = self._read() or [[]]
        if header[:1] == ["epoch"]:
            self._columns = header
            self._replace([header, *(r for r in rows if r[0].isdecimal() and int(r[0]) < epoch)])

    def _read(self) -> list[list[str]]:
        with open(self.filename, newline="", encoding="utf-8-sig") as file:
            return [cells for cells in csv.reader(file, delimiter=self.sep) if cells]

    def _write(self, path: str, mode: str, rows: list[list[Any]]) -> None:
        with open(path, mode, newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=self.sep).writerows(rows)

    def _replace(self, rows: list[list[Any]]) -> None:
        if len(rows) == 1:
            self._write(self.filename, "w", rows)
            return
        # A kill must not lose the earlier epochs.
        path = os.path.realpath(self.filename)
        self._write(path + ".partial", "w", rows)
        os.replace(path + ".partial", path)
