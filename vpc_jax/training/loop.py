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
from clu import parameter_overview
from flax import nnx
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax.data import order
from vpc_jax.data.augment import Augmentation
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError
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
        self._graph, params, statistics = steps.parts(self.model)
        zero, seeds = np.uint32(0), order.stream_seeds(self.seed)
        self._first = State(zero, seeds, params, statistics, None, self.method_state, None, zero)
        self._steps = [
            steps.build(self._graph, phase, self.augmentation, self.input_shape, self.mesh)
            for phase in self.phases
        ]

    def check(self) -> None:
        """Traces every stage, so that a faulty loss shows before anything is written."""
        for phase, train_step in zip(self.phases, self._steps, strict=True):
            state = self._begin(phase, meshes.replicate(self._first, self.mesh))
            with contextlib.closing(self._inputs(phase, state, range(1))) as feed:
                train_step.trace(state, *next(feed))

    def run(self, folder: RunFolder, cadence: Cadence, began: float) -> Outcome:
        """Trains from the latest checkpoint to the end. `began` is when the clock started."""
        with contextlib.ExitStack() as stack:
            checkpoints = Checkpoints(folder.checkpoints, cadence.keep_checkpoints)
            stack.callback(checkpoints.close)
            start, total = checkpoints.latest(), self.phases[-1].stop
            state, best, notes = self._restore(checkpoints, start)
            if start == total:
                return Outcome(self._merge(state), notes["seconds"], start)
            overview = parameter_overview.get_parameter_overview(
                nnx.to_pure_dict(self._first.params), include_stats=False
            )
            logs = Logs(folder, start, total, overview)
            stack.callback(logs.close)
            stop_signal = stack.enter_context(stopping.watch())
            profile = stack.enter_context(profiling(folder, start, cadence.profile_steps))
            began -= notes["seconds"]
            if not start:
                self._observe(state, 0)
            mark, images = time.monotonic(), 0
            for phase, train_step, span in self._spans(start):
                if span.start == phase.start:
                    state, notes["best_accuracy"] = self._begin(phase, state), -1.0
                state = self._survey(phase, state, span.start)
                feed = stack.enter_context(contextlib.closing(self._inputs(phase, state, span)))
                for done, inputs in enumerate(feed, span.start + 1):
                    state, terms = train_step(state, *inputs)
                    images += phase.batch_size + phase.outlier_batch_size
                    profile(done, terms)
                    if done == span.stop:
                        self._observe(state, done)
                    signal = stop_signal(done)
                    save = signal or done % cadence.checkpoint_every == 0 or done == phase.stop
                    validate = self.selection is not None and done == span.stop
                    log = done % cadence.log_every == 0 or done in (1, phase.stop) or validate
                    if not (log or save):
                        continue
                    _require_finite(state, done, checkpoints, whole=bool(save or validate))
                    if log:
                        row = {name: float(value) for name, value in terms.items()}
                        row["images_per_s"] = round(images / (time.monotonic() - mark), 1)
                        if validate:
                            row["val_accuracy"] = self._accuracy(state)
                            if row["val_accuracy"] > notes["best_accuracy"]:
                                best, notes["best_accuracy"] = _weights(state), row["val_accuracy"]
                        logs.record(done, row)
                        mark, images = time.monotonic(), 0
                    if best is not None and done == phase.stop:
                        state = state._replace(**meshes.replicate(best, self.mesh))
                    if save:
                        logs.flush()  # First, so that no checkpoint is ahead of the log.
                        notes["seconds"] = time.monotonic() - began
                        kept = {"state": state, "best": meshes.replicate(best, self.mesh)}
                        checkpoints.save(done, kept, dict(notes))
                    if signal:
                        raise stopping.Stopped(done, signal)
                feed.close()
        return Outcome(self._merge(state), notes["seconds"], start)

    def _spans(self, start: int) -> Iterator[tuple[Phase, Any, range]]:
        """Stretches of steps in which the host has nothing to decide."""
        for phase, train_step in zip(self.phases, self._steps, strict=True):
            by_epoch = phase.stage.refresh or self.observer or self.selection is not None
            edges = range(phase.start, phase.stop, phase.epoch_steps if by_epoch else phase.stop)
            for first, stop in itertools.pairwise([*edges, phase.stop]):
                if stop > start:
                    yield phase, train_step, range(max(first, start), stop)

    def _begin(self, phase: Phase, state: State) -> State:
        fresh = jax.jit(phase.optimizer.init, out_shardings=meshes.replicated(self.mesh))
        table = np.zeros(phase.table_size, np.uint32) if phase.table_size else None
        return state._replace(
            optimizer=fresh(state.params), table=meshes.replicate(table, self.mesh)
        )

    def _restore(self, checkpoints: Checkpoints, step: int) -> tuple[State, Any, dict[str, Any]]:
        state = meshes.replicate(self._first, self.mesh)
        if not step:
            return state, self.selection and _weights(state), {"seconds": 0.0}
        phase = next(phase for phase in self.phases if step <= phase.stop)
        like = {"state": self._begin(phase, state), "best": self.selection and _weights(state)}
        arrays, notes = checkpoints.restore(step, like, self.mesh)
        return arrays["state"], jax.device_get(arrays["best"]), notes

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
        return nnx.merge(self._graph, *_weights(state).values(), copy=True)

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
                rows = rng.permutation(sizes[1]) if rows is None else rows
                changed["table"] = np.resize(rows, phase.table_size).astype(np.uint32)
        return state._replace(**meshes.replicate(changed, self.mesh))


def _weights(state: State) -> dict[str, Any]:
    """A copy on the host, which outlives the donation of the state."""
    return jax.tree.map(np.array, {"params": state.params, "statistics": state.statistics})


def _require_finite(state: State, step: int, checkpoints: Checkpoints, whole: bool) -> None:
    """A finite loss can come with a ruined update, so `whole` checks the weights as well."""
    diverged = int(state.diverged)
    weights = jax.tree.leaves(_weights(state)) if whole else []
    if diverged or not all(np.isfinite(x).all() for x in weights):
        latest = checkpoints.latest()
        kept = f"The checkpoint of step {latest} is kept." if latest else "Nothing was saved yet."
        what = f"The loss at step {diverged} is" if diverged else f"The weights at step {step} are"
        raise UserError(
            f"{what} not finite. {kept} Check the loss, or lower train.learning_rate in a new "
            "workdir."
        )
