"""Lays a method's stages out over the steps of a run."""

import dataclasses
import itertools

import optax

from vpc_jax.data import order
from vpc_jax.errors import require, require_known
from vpc_jax.methods import Method, Stage, ce, mining
from vpc_jax.training import optimizers


@dataclasses.dataclass(frozen=True)
class Phase:
    """A stage that runs from step `start` up to, but without, step `stop`."""

    stage: Stage
    start: int
    stop: int
    optimizer: optax.GradientTransformation
    batch_size: int
    outlier_batch_size: int
    epoch_steps: int

    @property
    def table_size(self) -> int:
        """How many outlier rows a refresh chooses."""
        return self.outlier_batch_size * self.epoch_steps if self.stage.refresh else 0


def lay_out(
    method: Method,
    recipe: optimizers.Recipe,
    *,
    num_images: int,
    batch_size: int,
    outlier_batch_size: int,
    epochs: float = 0,
    steps: int = 0,
    pretrain_epochs: float = 0,
    pretrain_learning_rate: float = 0.1,
    mining_keep: float | None = None,
) -> list[Phase]:
    """An epoch is num_images / batch_size steps. `steps`, if above 0, is the whole run's length."""
    for key in (key for stage in method.stages for key in stage.recipe):
        require_known("key of a stage's recipe", key, vars(recipe))
    shares, length = sum(stage.share for stage in method.stages), epochs or 1
    parts = [
        (stage, length * stage.share / shares, dataclasses.replace(recipe, **stage.recipe))
        for stage in method.stages
        if epochs or not pretrain_epochs
    ]
    if pretrain_epochs:
        first = dataclasses.replace(recipe, learning_rate=pretrain_learning_rate)
        parts.insert(0, (Stage(method.id_loss or ce.loss, outliers=False), pretrain_epochs, first))
    ends = list(itertools.accumulate(length for _, length, _ in parts))
    total = steps or int(ends[-1] * num_images / batch_size)
    require(
        total >= len(parts),
        f"The run would have {total} steps for {len(parts)} stages. Raise train.epochs or "
        "train.steps, or lower train.batch_size.",
    )
    require(
        total * max(batch_size, outlier_batch_size) <= order.MAX_DRAWS and total < 2**31,
        f"{total} steps would draw more than {order.MAX_DRAWS} images. Train for fewer.",
    )
    require(
        mining_keep is None or any(stage.outliers for stage in method.stages),
        "train.mining needs a method that trains on outliers. Switch it off.",
    )
    phases, start, epoch_steps = [], 0, max(1, num_images // batch_size)
    for index, ((stage, _, settings), end) in enumerate(zip(parts, ends, strict=True)):
        stop = min(max(round(total * end / ends[-1]), start + 1), total - len(parts) + index + 1)
        if mining_keep is not None and stage.outliers:
            refresh = mining.hardest(method.score, mining_keep, stage.refresh)
            stage = dataclasses.replace(stage, refresh=refresh)
        optimizer = (
            stage.optimizer(optimizers.schedule(settings, settings.learning_rate, stop - start))
            if stage.optimizer
            else optimizers.build(settings, stop - start)
        )
        outliers = outlier_batch_size if stage.outliers else 0
        phases.append(Phase(stage, start, stop, optimizer, batch_size, outliers, epoch_steps))
        start = stop
    return phases
