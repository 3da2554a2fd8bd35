"""The ImageNet step without data or hardware, to lower or compile before renting any."""

from typing import Any

import jax
import numpy as np

from vpc_jax import mesh as meshes
from vpc_jax import methods
from vpc_jax.data.augment import Augmentation
from vpc_jax.models.classifier import Classifier, Description
from vpc_jax.training import optimizers, plan, step
from vpc_jax.training.feeds import Streamed

_SIDE = 224


def traced(backbone: str, mesh: Any, batch_size: int, remat: bool = False) -> Any:
    """VPC's step on `batch_size` ID images and as many outliers. The mesh may be abstract."""
    method, names = methods.vpc.build(), list(map(str, range(1000)))
    sizes: Any = dict.fromkeys(["num_images", "batch_size", "outlier_batch_size"], batch_size)
    (phase,) = plan.lay_out(method, optimizers.Recipe(), **sizes, steps=1000)
    description = Description(backbone, method.head, names, _SIDE, large=True)
    model = Classifier(description, dtype="bfloat16", remat=remat)
    graph, state = step.initial(model, seed=0)
    state = state._replace(optimizer=jax.eval_shape(phase.optimizer.init, state.params))
    everywhere, split = meshes.replicated(mesh), meshes.split(mesh)
    state = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere), state
    )
    images = jax.ShapeDtypeStruct((batch_size, 3 * _SIDE**2), np.uint8, sharding=split)
    labels = jax.ShapeDtypeStruct((batch_size,), np.int32, sharding=split)
    train_step = step.build(graph, phase, Augmentation(0, flip=False), (_SIDE, _SIDE, 3), mesh)
    return train_step.trace(state, Streamed(images, labels), Streamed(images, labels))
