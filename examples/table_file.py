"""Reads a table of numbers from a CSV file, or says what stands in the way."""

from pathlib import Path

import pandas as pd

# These only put the rows in order, and in a table sorted by class they would give the answer away.
ROW_NUMBERS = r"(?i)time|id|index|unnamed: \d+|"


def read_table(path: Path, **options) -> pd.DataFrame:
    """Returns the features, then a column of 0 and 1. `options` go to `pandas.read_csv`."""
    hint = "See --sep, --decimal, --skiprows and --encoding."
    try:
        table = pd.read_csv(path, skip_blank_lines=False, skipinitialspace=True, **options)
    except ValueError as error:
        raise SystemExit(f"Cannot read {path}: {str(error).strip()}. {hint}") from error
    names = table.columns.str.strip()
    if len(names) < 2 or pd.to_numeric(names, errors="coerce").notna()[-1]:
        raise SystemExit(f"{path} must start with the columns' names, not {list(names)}. {hint}")
    if not isinstance(table.index, pd.RangeIndex):
        raise SystemExit(f"{path} has rows with more fields than its header has names. {hint}")
    table = table.dropna(how="all")
    if table.empty:
        raise SystemExit(f"{path} has no rows below its header.")
    if table.iloc[:, -1].notna().any() and names[-1].startswith("Unnamed"):
        raise SystemExit(f"{path} has no name for its last column. {hint}")
    table = table.loc[:, ~names.str.fullmatch(ROW_NUMBERS)]

    numbers = table.apply(pd.to_numeric, errors="coerce").astype(float)
    wrong = ~(numbers.abs() < float("inf"))
    wrong.iloc[:, -1] = ~numbers.iloc[:, -1].isin([0, 1])
    if wrong.any(axis=None):
        row, name = wrong.stack().idxmax()
        raise SystemExit(
            f"{path}, line {row + 2 + options.get('skiprows', 0)}: {name} is "
            f"'{table.at[row, name]}', but each cell needs a number, and the last 0 or 1. {hint}"
        )
    return numbers
