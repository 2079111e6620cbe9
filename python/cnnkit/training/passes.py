"""One pass over the blocks of a feed: to train, to score or to predict."""

import contextlib
import functools
from collections.abc import Generator
from typing import Any

import numpy as np

from cnnkit import _ranks
from cnnkit._seeds import draw_step
from cnnkit.callbacks import CallbackList
from cnnkit.callbacks.callback import runs_users_code
from cnnkit.data.batches import Batch
from cnnkit.training.compiling import Compilable
from cnnkit.training.labels import ClassWeights
from cnnkit.training.programs import Step, arrays_of, shared_predictor_for, step_for
from cnnkit.training.progress import Progress
from cnnkit.training.tally import Tally

Blocks = Generator[Batch, None, None]


def is_stopped(model: Compilable, flag: str) -> bool:
    """Whether a callback, on any rank, has set this attribute of the model."""
    if _ranks.current.on_any(getattr(model, flag), f"for `{flag}`"):
        setattr(model, flag, True)
        return True
    return False


def _wants_batches(callbacks: CallbackList, phase: str) -> bool:
    return _ranks.current.on_any(callbacks.wants_batches(phase), f"how to start a {phase} pass")


def run_step(
    model: Compilable,
    step: Step,
    arrays: list[Any],
    steps: int,
    batch_size: int = 0,
    order: Any = None,
    on_progress: Any = None,
    cache: Any = None,
) -> tuple[list[Any], list[Any]]:
    """Runs `steps` batches, and keeps the model's count of training steps true however it ends."""
    optimizer, run = step.optimizer, _ranks.current.run
    common = (step.program, step.samples, arrays, batch_size, order)
    if optimizer is None:
        return run(*common, draw_step(), None, on_progress, cache)
    state, engine = model.training_state, optimizer.engine
    before = engine.iterations
    try:
        return run(*common, state.steps_run, optimizer._rates(steps), on_progress, cache)
    finally:
        state.steps_run += engine.iterations - before


class ScoredPass:
    """Trains, given an optimizer, or else only scores. A block is one run of the engine, unless
    a callback or a metric needs Python sooner."""

    def __init__(
        self,
        model: Compilable,
        callbacks: CallbackList,
        progress: Progress,
        training: bool,
        class_weights: ClassWeights | None = None,
    ) -> None:
        self._model, self._callbacks, self._progress = model, callbacks, progress
        self._training, self._class_weights = training, class_weights
        self._phase = "train" if training else "test"
        self._by_batch = _wants_batches(callbacks, self._phase)
        # A user's callback may write to the data between epochs, which a GPU's copy would miss.
        self._keeps_arrays = not any(map(runs_users_code, callbacks))
        self._tally = Tally()
        self.steps = 0

    def run(self, blocks: Blocks) -> dict[str, Any]:
        """Returns the logs."""
        stop_flag = "stop_training" if self._training else "stop_evaluating"
        with contextlib.closing(blocks), self._progress:
            for block in blocks:
                done, steps = 0, block.steps if block.rows else 0
                while done < steps:
                    try:
                        done += self._run_from(block, done, steps)
                    except ValueError as error:
                        block.renumber(error)
                        raise
                    if is_stopped(self._model, stop_flag):
                        return self._tally.logs()
        return self._tally.logs()

    def _run_from(self, block: Batch, start: int, stop: int) -> int:
        model, data = self._model, (block.x, block.y, block.sample_weight)
        if self._by_batch:
            self._callbacks.call(f"on_{self._phase}_batch_begin", self.steps, {})
        # Asked each time, since a callback may have frozen a layer or compiled again.
        optimizer = model.optimizer if self._training else None
        step = step_for(model, data, optimizer, self._class_weights)
        if _ranks.current.align(model, optimizer, block, start):
            step = step_for(model, data, optimizer, self._class_weights)
        arrays = arrays_of(model, *data)
        # Arrays that every pass gives again were checked before the first.
        if step.needs_checks and start == 0 and block.cache is None:
            step.check_targets(arrays)
        count = min(
            1 if self._by_batch else step.most_steps(block.batch_size) or stop, stop - start
        )
        part = block if count == stop else block.batches(start, start + count)
        rows = len(arrays[0] if part.order is None else part.order)
        draw = (
            functools.partial(self._draw, step, block.batch_size, rows)
            if self._progress.is_live
            else None
        )
        cache = block.cache if self._keeps_arrays else None
        samples, totals = run_step(
            model, step, arrays, count, block.batch_size, part.order, draw, cache
        )
        self._tally.add(step.slots, totals, samples, rows)
        self.steps += count
        if self._by_batch:
            logs = self._tally.logs(final=False)
            self._callbacks.call(f"on_{self._phase}_batch_end", self.steps - 1, logs)
        if self._progress.is_due():
            self._progress.draw(self.steps, self._tally.logs(final=False))
        return count

    def _draw(self, step: Step, batch_size: int, rows: int, steps: int, totals: list[Any]) -> None:
        if steps and self._progress.is_due():
            logs = self._tally.preview(step.slots, totals, min(steps * batch_size, rows))
            self._progress.draw(self.steps + steps, logs)


class PredictionPass:
    """Collects a model's outputs."""

    def __init__(self, model: Compilable, callbacks: CallbackList, progress: Progress) -> None:
        self._model, self._callbacks, self._progress = model, callbacks, progress
        self._by_batch = _wants_batches(callbacks, "predict")
        self.predictor: Any = None
        self.steps = 0

    def run(self, blocks: Blocks) -> Any:
        """Returns the outputs for all rows, in the model's form."""
        with contextlib.closing(blocks), self._progress:
            results = [self._run_part(part) for part in self._parts(blocks)]
        joined = [_joined(parts) for parts in zip(*results, strict=True)]
        return self.predictor.packed(self._model, joined)

    def _parts(self, blocks: Blocks) -> Blocks:
        for block in filter(lambda block: block.rows, blocks):
            singles = (block.batches(start, start + 1) for start in range(block.steps))
            for part in singles if self._by_batch else (block,):
                yield part
                if is_stopped(self._model, "stop_predicting"):
                    return

    def _run_part(self, part: Batch) -> list[Any]:
        model = self._model
        if self._by_batch:
            self._callbacks.call("on_predict_batch_begin", self.steps, {})
        self.predictor = shared_predictor_for(model, part.x)
        if _ranks.current.align(model, None, part):
            self.predictor = shared_predictor_for(model, part.x)
        outputs, _ = _ranks.current.run(
            self.predictor.program,
            self.predictor.outputs,
            arrays_of(model, part.x),
            part.batch_size,
            part.order,
            draw_step(),
            None,
            self._draw if self._progress.is_live else None,
        )
        self.steps += part.steps
        if self._by_batch:
            logs = {"outputs": self.predictor.packed(model, outputs)}
            self._callbacks.call("on_predict_batch_end", self.steps - 1, logs)
        self._draw(0, [])
        return outputs

    def _draw(self, steps: int, totals: list[Any]) -> None:
        if self.steps + steps and self._progress.is_due():
            self._progress.draw(self.steps + steps, {})


def _joined(parts: tuple[Any, ...]) -> Any:
    if len(parts) == 1:
        return parts[0]
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) > 1:
        raise ValueError(
            f"The batches gave outputs of the shapes {sorted(shapes)}, which make no one array. "
            "Call `predict_on_batch` on each."
        )
    return np.concatenate(parts)
