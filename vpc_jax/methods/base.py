"""What a training method is made of. The step and the loop know methods only through this."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import optax
from jax import Array

from vpc_jax.errors import require
from vpc_jax.models.heads import Outputs


class Batch(NamedTuple):
    """Augmented images (n, h, w, 3) with pixels in [0, 255], before the forward pass."""

    inliers: Array
    labels: Array
    outliers: Array  # Has no rows in a stage without outliers.
    extra: Any = None  # From a method's `views` to its loss.


class Step(NamedTuple):
    """What a loss sees."""

    inliers: Outputs
    labels: Array
    outliers: Outputs
    head: Any  # Maps features to Outputs, and holds the weights.
    state: Any  # The method's own arrays.
    key: Array  # Fresh each step.
    progress: Array  # From 0 to 1 over the stage.
    extra: Any


class Survey(NamedTuple):
    """What a refresh may look at: the model in inference mode, on unaugmented training data."""

    inliers: Callable[[np.ndarray], dict[str, np.ndarray]]  # rows → features, truth, scores
    outliers: Callable[[np.ndarray], dict[str, np.ndarray]]
    head: Any
    num_inliers: int
    num_outliers: int
    num_draws: int  # The length of the table of outlier rows.
    rng: np.random.Generator


def in_parts(rows: np.ndarray) -> list[np.ndarray]:
    """Rows to survey one part after another, so that only one part's features are ever held."""
    return np.array_split(rows, 1 + len(rows) // 16_384)


# A loss returns a scalar, or named scalars that are summed and logged one by one. To change the
# method's state it returns a pair: that, and the new state.
Loss = Callable[[Step], Any]
# A refresh returns the method's state, and the outlier rows to train on next or None for all.
Refresh = Callable[[Survey, Any], tuple[Any, np.ndarray | None]]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A stretch of training with one loss, and a fresh optimiser and schedule."""

    loss: Loss
    outliers: bool = True
    share: float = 1.0  # Of `train.epochs`, relative to the method's other stages.
    copies: int = 1  # Of each ID image, next to each other and augmented apart.
    views: Callable[[Batch, Array], Batch] | None = None
    start: Callable[[Survey, Any], Any] | None = None  # Runs once, and returns the method's state.
    refresh: Refresh | None = None  # Runs before each epoch.
    recipe: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Overrides `train.KEY`.
    optimizer: Callable[[optax.Schedule], optax.GradientTransformation] | None = None
    frozen_backbone: bool = False


@dataclasses.dataclass(frozen=True)
class Method:
    """A head, the stages that train it, and the score that suits the result."""

    stages: tuple[Stage, ...]
    score: str = "msp"
    head: Mapping[str, Any] = dataclasses.field(default_factory=lambda: {"kind": "linear"})
    id_loss: Loss | None = None  # For `train.pretrain_epochs`; cross-entropy if None.
    init_state: Callable[[int, int], Any] | None = None  # (classes, feature size) → arrays

    def __post_init__(self) -> None:
        stages = self.stages if isinstance(self.stages, tuple | list) else ()
        require(
            stages and all(isinstance(stage, Stage) for stage in stages),
            "A Method's stages are a tuple of Stage. Write stages=(Stage(loss),), with the comma.",
        )
        require(
            self.init_state is None or callable(self.init_state),
            "init_state is a function from (classes, feature size) to the state's arrays.",
        )
