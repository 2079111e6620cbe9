"""Event files for TensorBoard."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np

from cnnkit._arguments import check_integer
from cnnkit._extras import require
from cnnkit.callbacks.callback import Callback, Logs


class TensorBoard(Callback):
    """Writes each epoch's logs under `log_dir`/train and `log_dir`/validation.

    Args:
        histogram_freq: Writes a histogram of each weight every so many epochs.
        write_graph: Writes the model's config, from which TensorBoard draws its layers.
        write_images: Writes each weight as an image too, along with its histogram.
        update_freq: "epoch", or also every so many batches; "batch" is 1.
    """

    _only_writes = True

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        if profile_batch or embeddings_freq or embeddings_metadata:
            raise ValueError(
                "TensorBoard: `profile_batch` and the embeddings options are not supported."
            )
        self._library = require("tensorboardX", "tensorboard")
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = check_integer(int(histogram_freq), "histogram_freq", 0)
        self.write_graph = write_graph
        self.write_images = write_images
        self.write_steps_per_second = write_steps_per_second
        self.update_freq = 1 if update_freq == "batch" else update_freq
        if self.update_freq != "epoch":
            check_integer(self.update_freq, "update_freq")
        self._writers: dict[str, Any] = {}
        self._started = (0.0, 0)

    def _writer(self, folder: str) -> Any:
        if folder not in self._writers:
            # An absolute path is never taken for the address of a cloud store.
            path = os.path.abspath(os.path.join(self.log_dir, folder))
            self._writers[folder] = self._library.SummaryWriter(path)
        return self._writers[folder]

    def _write_scalars(self, folder: str, pattern: str, logs: Logs, step: int) -> None:
        for name, value in logs.items():
            if np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf":
                self._writer(folder).add_scalar(
                    pattern.format(name), np.asarray(value).item(), step
                )

    def _wants_batches(self, phase: str) -> bool:
        if type(self) is not TensorBoard:
            return super()._wants_batches(phase)
        return phase == "train" and self.update_freq != "epoch"

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not self.write_graph:
            return
        try:
            config = self.model.to_json()
        except (ValueError, TypeError, NotImplementedError) as error:
            self._writer("train").add_text("graph", f"The model has no config to draw: {error}")
            return
        summary = require("tensorboardX.proto.summary_pb2", "tensorboard").Summary()
        value = summary.value.add(tag="keras")
        value.metadata.plugin_data.plugin_name = "graph_keras_model"
        value.metadata.plugin_data.content = b"1"
        value.tensor.dtype = "DT_STRING"
        value.tensor.string_val.append(config.encode())
        self._writer("train").file_writer.add_summary(summary, 0)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._started = (time.monotonic(), self.model.optimizer.iterations)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        step = int(self.model.optimizer.iterations)
        if not isinstance(self.update_freq, str) and step % self.update_freq == 0:
            self._write_scalars("train", "batch_{}", logs or {}, step)

    def on_test_end(self, logs: Logs | None = None) -> None:
        step = int(getattr(self.model.optimizer, "iterations", 0))
        self._write_scalars("validation", "evaluation_{}_vs_iterations", logs or {}, step)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        optimizer = self.model.optimizer
        training = {"learning_rate": float(optimizer.learning_rate), **(logs or {})}
        validation = {name[4:]: training.pop(name) for name in list(training) if name[:4] == "val_"}
        if self.write_steps_per_second:
            start, first_step = self._started
            training["steps_per_second"] = (optimizer.iterations - first_step) / (
                time.monotonic() - start
            )
        self._write_scalars("train", "epoch_{}", training, epoch)
        self._write_scalars("validation", "epoch_{}", validation, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            self._write_weights(epoch)
        for writer in self._writers.values():
            writer.flush()

    def _write_weights(self, epoch: int) -> None:
        for weight in self.model.weights:
            values = np.atleast_1d(weight.numpy())
            self._writer("train").add_histogram(f"{weight.path}/histogram", values, epoch)
            if self.write_images:
                image = (values - values.min()).reshape(-1, values.shape[-1]) / (
                    np.ptp(values) or 1
                )
                self._writer("train").add_image(
                    f"{weight.path}/image", image, epoch, dataformats="HW"
                )

    def _release(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
