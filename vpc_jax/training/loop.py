"""The training loop."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax.data.augment import Augmentation
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError, require
from vpc_jax.evaluation.results import accuracy
from vpc_jax.evaluation.scorer import Scorer
from vpc_jax.methods import Survey
from vpc_jax.run_folder import RunFolder
from vpc_jax.training import step as steps
from vpc_jax.training import stopping
from vpc_jax.training.checkpoints import Checkpoints
from vpc_jax.training.feeds import Feed
from vpc_jax.training.logs import Logs, profiling
from vpc_jax.training.plan import Phase
from vpc_jax.training.step import State


@dataclasses.dataclass(frozen=True)
class Cadence:
    log_every: int
    checkpoint_every: int
    keep_checkpoints: int
    profile_steps: int


class Outcome(NamedTuple):
    model: Any
    train_seconds: float
    resumed_from: int


class _Best(NamedTuple):
    """A stage's epoch of best validation accuracy. Without a selection set it has no weights."""

    weights: dict[str, Any] | None
    accuracy: float = -1.0

    def after(self, state: State, accuracy: float) -> "_Best":
        return _Best(_weights(state), accuracy) if accuracy > self.accuracy else self


@dataclasses.dataclass
class Trainer:
    """`selection`, if given, is the validation set on which each stage keeps its best epoch.

    `observer`, if given, sees the step and the model before training and after each epoch.
    """

    model: Any
    method_state: Any
    phases: Sequence[Phase]
    inliers: Feed
    outliers: Feed | None
    selection: Source | None
    augmentation: Augmentation
    make_scorer: Callable[[Any], Scorer]
    input_shape: tuple[int, ...]
    seed: int
    mesh: Mesh
    observer: Callable[[int, Scorer], None] | None = None

    def __post_init__(self) -> None:
        self._graph, self._first = steps.initial(self.model, self.seed, self.method_state)
        self._steps = [
            steps.build(self._graph, phase, self.augmentation, self.input_shape, self.mesh)
            for phase in self.phases
        ]

    def check(self) -> None:
        """Traces every stage, so that a faulty loss shows before anything is written."""
        for phase, train_step in zip(self.phases, self._steps, strict=True):
            state = self._begin(phase, meshes.replicate(self._first, self.mesh))
            first = range(phase.start, phase.start + 1)
            with contextlib.closing(self._inputs(phase, state, first)) as feed:
                train_step.trace(state, *next(feed))

    def run(self, folder: RunFolder, cadence: Cadence, began: float) -> Outcome:
        """Trains from the latest checkpoint to the end. `began` is when the clock started."""
        with contextlib.ExitStack() as stack:
            checkpoints = Checkpoints(folder.checkpoints, cadence.keep_checkpoints)
            stack.callback(checkpoints.close)
            start, total = checkpoints.latest(), self.phases[-1].stop
            if not start and folder.description.exists():
                return _without_checkpoints(folder, total)
            state, best, seconds = self._restore(checkpoints, start)
            if start == total:
                return Outcome(self._merge(state), seconds, start)
            logs = Logs(folder, start, total, nnx.to_pure_dict(self._first.params))
            stack.callback(logs.close)
            stop_signal = stack.enter_context(stopping.watch())
            profile = stack.enter_context(
                profiling(folder, range(start, total), cadence.profile_steps)
            )
            began -= seconds
            if not start:
                self._observe(state, 0)
            for phase, train_step, span in self._spans(start):
                if span.start == phase.start:
                    state, best = self._begin(phase, state), _Best(best.weights)
                state = self._survey(phase, state, span.start)
                with contextlib.closing(self._inputs(phase, state, span)) as feed:
                    for done, inputs in enumerate(feed, span.start + 1):
                        state, terms = train_step(state, *inputs)
                        logs.count(phase.batch_size + phase.outlier_batch_size, terms)
                        profile(done, terms)
                        if done == span.stop:
                            self._observe(state, done)
                        signal, last = stop_signal(), done == phase.stop
                        save = bool(signal) or last or done % cadence.checkpoint_every == 0
                        validate = self.selection is not None and done == span.stop
                        log = validate or last or done == 1 or done % cadence.log_every == 0
                        if log or save:
                            _require_finite(state, terms, done, checkpoints, save or validate)
                        if log:
                            row = logs.row(terms)
                            if validate:
                                row["val_accuracy"] = self._accuracy(state)
                                best = best.after(state, row["val_accuracy"])
                            logs.record(done, row)
                        if last and best.weights:
                            state = state._replace(**meshes.replicate(best.weights, self.mesh))
                        if save:
                            logs.flush()  # First, so that no checkpoint is ahead of the log.
                            seconds = time.monotonic() - began
                            self._save(checkpoints, done, state, best, seconds)
                        if signal:
                            raise stopping.Stopped(done, signal)
        return Outcome(self._merge(state), seconds, start)

    def _spans(self, start: int) -> Iterator[tuple[Phase, Any, range]]:
        """Stretches of steps in which the host has nothing to decide."""
        for phase, train_step in zip(self.phases, self._steps, strict=True):
            by_epoch = phase.stage.refresh or self.observer or self.selection is not None
            edges = range(phase.start, phase.stop, phase.epoch_steps) if by_epoch else [phase.start]
            for first, stop in itertools.pairwise([*edges, phase.stop]):
                if stop > start:
                    yield phase, train_step, range(max(first, start), stop)

    def _begin(self, phase: Phase, state: State) -> State:
        fresh = jax.jit(phase.optimizer.init, out_shardings=meshes.replicated(self.mesh))
        table = np.zeros(phase.table_size, np.uint32) if phase.table_size else None
        return state._replace(
            optimizer=fresh(state.params), table=meshes.replicate(table, self.mesh)
        )

    def _save(
        self, checkpoints: Checkpoints, step: int, state: State, best: _Best, seconds: float
    ) -> None:
        arrays = {"state": state, "best": meshes.replicate(best.weights, self.mesh)}
        checkpoints.save(step, arrays, {"seconds": seconds, "best_accuracy": best.accuracy})

    def _restore(self, checkpoints: Checkpoints, step: int) -> tuple[State, _Best, float]:
        state = meshes.replicate(self._first, self.mesh)
        best = _Best(_weights(state) if self.selection else None)
        if not step:
            return state, best, 0.0
        phase = next(phase for phase in self.phases if step <= phase.stop)
        like = {"state": self._begin(phase, state), "best": best.weights}
        arrays, notes = checkpoints.restore(step, like, self.mesh)
        best = _Best(jax.device_get(arrays["best"]), notes["best_accuracy"])
        return arrays["state"], best, notes["seconds"]

    def _inputs(self, phase: Phase, state: State, span: range) -> Any:
        table = None if state.table is None else np.array(state.table)
        inliers, outliers = (
            feed.inputs(stream, span) if feed and stream.batch_size else (None for _ in span)
            for feed, stream in zip(
                (self.inliers, self.outliers),
                steps.streams(phase, self._first.seeds, table),
                strict=True,
            )
        )
        with contextlib.closing(inliers), contextlib.closing(outliers):
            yield from zip(inliers, outliers, strict=True)

    def _merge(self, state: State) -> Any:
        weights = _weights(state)
        return nnx.merge(self._graph, weights["params"], weights["statistics"], copy=True)

    def _accuracy(self, state: State) -> float:
        assert self.selection is not None
        return accuracy(self.make_scorer(self._merge(state))(self.selection))

    def _observe(self, state: State, step: int) -> None:
        if self.observer:
            self.observer(step, self.make_scorer(self._merge(state)))

    def _survey(self, phase: Phase, state: State, step: int) -> State:
        """Runs the stage's `start` and `refresh`, where they are due."""
        start = phase.stage.start if step == phase.start else None
        refresh = None if (step - phase.start) % phase.epoch_steps else phase.stage.refresh
        if not (start or refresh):
            return state
        model, rng = self._merge(state), np.random.default_rng([self.seed, step])
        scorer = self.make_scorer(model)

        def look(feed: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
            return scorer(feed.source.subset(rows), with_features=True)

        sizes = len(self.inliers.source), len(self.outliers.source) if self.outliers else 0
        inliers, outliers = (functools.partial(look, f) for f in (self.inliers, self.outliers))
        survey = Survey(inliers, outliers, model.head, *sizes, phase.table_size, rng)
        changed = {"method": jax.device_get(state.method)}
        if start:
            changed["method"] = start(survey, changed["method"])
        if refresh:
            changed["method"], rows = refresh(survey, changed["method"])
            if phase.table_size:
                rows = rng.permutation(sizes[1]) if rows is None else np.asarray(rows)
                require(
                    rows.size
                    and rows.dtype.kind in "iu"
                    and 0 <= rows.min() <= rows.max() < sizes[1],
                    f"A refresh must choose outliers by their rows, from 0 to {sizes[1] - 1}.",
                )
                changed["table"] = np.resize(rows, phase.table_size).astype(np.uint32)
        return state._replace(**meshes.replicate(changed, self.mesh))


def _without_checkpoints(folder: RunFolder, total: int) -> Outcome:
    """A finished run whose checkpoints were deleted, as people do to save space."""
    results = folder.read(folder.results) if folder.results.exists() else {}
    seconds = results.get("train_seconds", 0) - results.get("fit_seconds", 0)
    return Outcome(folder.load_model(), seconds, total)


def _weights(state: State) -> dict[str, Any]:
    """A copy on the host, which outlives the donation of the state."""
    return jax.tree.map(np.array, {"params": state.params, "statistics": state.statistics})


def _require_finite(
    state: State, terms: Any, step: int, checkpoints: Checkpoints, whole: bool
) -> None:
    """A finite loss can come with a ruined update, so `whole` checks the weights as well."""
    diverged = int(state.diverged)
    weights = jax.tree.leaves(_weights(state)) if whole else []
    if diverged or not all(np.isfinite(x).all() for x in weights):
        latest = checkpoints.latest()
        kept = f"The checkpoint of step {latest} is kept." if latest else "Nothing was saved yet."
        what = f"The loss at step {diverged} is" if diverged else f"The weights at step {step} are"
        names = [name for name, x in terms.items() if name != "loss" and not np.isfinite(x)]
        where = f" in {', '.join(names)}" if names and diverged == step else ""
        raise UserError(
            f"{what} not finite{where}. {kept} Check the loss, or lower train.learning_rate in a "
            "new workdir."
        )
