"""Starting a classifier from pretrained weights, or from an earlier run."""

import dataclasses

import jax
import numpy as np
from flax import nnx

from vpc_jax.errors import require
from vpc_jax.models import pretrained
from vpc_jax.models.classifier import Classifier, Description, set_weights, variables


def described_as(description: Description, checkpoint: pretrained.Checkpoint) -> Description:
    """With the network and the pixel statistics that the weights were trained with."""
    own = {key: getattr(checkpoint, key) for key in ("backbone", "mean", "std")}
    return dataclasses.replace(description, large=True, **own)


def start_from(model: Classifier, checkpoint: pretrained.Checkpoint) -> None:
    """Takes the backbone, and the classifier if it has this model's features and classes."""
    checkpoint.fill(getattr(model.backbone, "inner", model.backbone))
    if classifier := checkpoint.classifier():
        model.head.adopt(*classifier)


def continue_from(
    model: Classifier, earlier: Classifier, same_classes: bool, origin: object
) -> None:
    """Takes another run's backbone and, for the same classes, its head as far as that fits."""

    def arrays(module: nnx.Module) -> dict[str, np.ndarray]:
        return {name: np.asarray(v.get_value()) for name, v in variables(module).items()}

    set_weights(model.backbone, arrays(earlier.backbone), origin)
    if not same_classes:
        return
    if jax.tree.map(np.shape, arrays(earlier.head)) == jax.tree.map(np.shape, arrays(model.head)):
        set_weights(model.head, arrays(earlier.head), origin)
    else:
        model.head.adopt(*earlier.head.class_weights())


def require_same_network(now: Description, earlier: Description, frozen: bool) -> None:
    """Weights can fit another network by shape. A trained backbone can adapt to other pixels."""
    keys = {"backbone": "name", "activation": "activation"}
    for field, key in (keys | {"mean": "mean", "std": "std"} if frozen else keys).items():
        before, after = getattr(earlier, field), getattr(now, field)
        require(
            np.array_equal(before, after),
            f"The run in model.init has model.{key}={before}, not {after}. Set it the same.",
        )
