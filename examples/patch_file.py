"""Writes CT patches as MATLAB would, for those who have no such files of their own."""

from pathlib import Path

import h5py
import numpy as np
from scipy.ndimage import gaussian_filter


def write_patches(source: Path | None, folder: Path) -> Path:
    """Writes train.mat, val.mat and test.mat, sorted by class, from lung-ct.npz or a simulation."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in (("train", 2000), ("val", 400), ("test", 400)):
        if source is None:
            x, y = simulate(count)
        else:
            with np.load(source) as arrays:
                x, y = arrays[f"x_{name}"][:, 13:37, 13:37] / 255, arrays[f"y_{name}"]
        order = np.argsort(y, kind="stable")
        save_mat(folder / f"{name}.mat", ct=x[order], label=y[order, None])
    return folder


def simulate(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns patches of smooth noise, some with a round bright spot near the centre."""
    y = np.random.rand(count) < 0.3
    tissue = gaussian_filter(np.random.rand(count, 24, 24), (0, 1, 1)) - 0.3
    spots = np.zeros((count, 24, 24))
    rows, columns = np.random.randint(9, 15, (2, count))
    spots[np.arange(count), rows, columns] = 12 * y
    return tissue + gaussian_filter(spots, (0, 2, 2)), y


def save_mat(path: Path, **variables: np.ndarray) -> None:
    """Saves in the v7.3 format: HDF5 behind a short header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            stored = file.create_dataset(name, data=values.T, dtype="float64")
            stored.attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
