"""A predictor as one jax.export program, which runs without this package."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from vpc_jax.data.views import View
from vpc_jax.detectors import odin
from vpc_jax.evaluation import calibration
from vpc_jax.evaluation.predictor import Predictor
from vpc_jax.evaluation.scorer import forward


def centre(images: Array, view: View) -> Array:
    """`data.views.centre` for a batch of any size, rounding after each axis as Pillow does."""
    box = view.box(jnp.stack([jnp.int32(side) for side in images.shape[2:0:-1]]))
    x = images.astype(jnp.float32)
    for axis, start, stop in ((2, box[0], box[2]), (1, box[1], box[3])):
        length = jnp.float32(x.shape[axis])
        stride = length * (stop - start) / view.size
        centres = length * start + stride * (jnp.arange(view.size) + 0.5)
        distances = jnp.abs(jnp.arange(x.shape[axis]) + 0.5 - centres[:, None])
        weights = jnp.maximum(1 - distances / jnp.maximum(stride, 1), 0)
        mixed = jnp.tensordot(weights / weights.sum(1, keepdims=True), x, (1, axis))
        x = jnp.floor(jnp.moveaxis(mixed, 0, axis) + 0.5)
    return x


def serialised(predictor: Predictor, false_alarm_rate: float) -> bytes:
    """uint8 (batch, height, width, 3) → the numeric columns of `predict`, in float32."""
    scorer = predictor.scorer
    threshold = calibration.threshold(predictor.calibration, false_alarm_rate)
    model = nnx.clone(scorer.model)
    model.dtype = "float32"
    graph, weights = nnx.split(model)
    odin_at = scorer.odin and [scorer.odin[key] for key in odin.DEFAULTS]

    def predict(images: Array) -> dict[str, Any]:
        with jax.default_matmul_precision("highest"):
            pixels = centre(images, scorer.view)
            columns = forward(nnx.merge(graph, weights), pixels, scorer.settings, odin_at)
        for name, detector in scorer.detectors.items():
            columns[name] = detector.traced(columns["features"], columns["logits"])
        names = ("label", "ood_score", "p_value", "is_ood", "confidence")
        return dict(zip(names, predictor.decide(columns, threshold), strict=True))

    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    exported = jax.export.export(jax.jit(predict), platforms=("cpu", "cuda", "tpu"))(images)
    return bytes(exported.serialize())
