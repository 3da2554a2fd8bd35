"""One pass over a set of images, giving every score of each."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax.data.images import View
from vpc_jax.data.source import Source
from vpc_jax.errors import require
from vpc_jax.models.heads import VpcScore

NOT_SCORES = ("label", "confidence", "features", "logits")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keys of `config.eval` that change a score's value."""

    alpha: float = -1.0
    beta: float = 100.0
    norm: int = 2
    flip: bool = False


def _score(model: Any, images: Array, settings: Settings, mesh: Mesh) -> dict[str, Array]:
    with meshes.tracing_for(mesh):
        features = model.features(images)
        if settings.flip:
            features = (features + model.features(images[:, :, ::-1])) / 2
    outputs = model.head(features)
    columns = {
        "label": outputs.logits.argmax(-1),
        "confidence": jax.nn.softmax(outputs.logits).max(-1),
        "features": features,
        "logits": outputs.logits,
        **model.head.scores(outputs, VpcScore(settings.alpha, settings.beta, settings.norm)),
    }
    return jax.lax.with_sharding_constraint(columns, meshes.replicated(mesh))


def names(model: Any) -> list[str]:
    """The scores that a model has."""
    features = jax.ShapeDtypeStruct((1, model.backbone.dim), jnp.float32)
    return list(jax.eval_shape(lambda z: model.head.scores(model.head(z), VpcScore()), features))


@functools.lru_cache(maxsize=8)
def _compiled(graph: Any, structure: Any, settings: Settings, mesh: Mesh) -> Any:
    """Shared by scorers that differ only in weights, such as those of a run's epochs."""

    def score(leaves: list[Array], images: Array) -> dict[str, Array]:
        return _score(nnx.merge(graph, structure.unflatten(leaves)), images, settings, mesh)

    return jax.jit(score)


class Scorer:
    """Backbones run in bfloat16 on accelerators. On a CPU they run in float32."""

    def __init__(
        self, model: Any, view: View, settings: Settings, batch_size: int, mesh: Mesh
    ) -> None:
        model = nnx.clone(model)
        model.head = model.head.for_scoring(VpcScore(settings.alpha, settings.beta, settings.norm))
        model.dtype = "float32" if mesh.devices.flat[0].platform == "cpu" else "bfloat16"
        graph, weights = nnx.split(model)
        # Flattening an NNX state on each call would take longer than scoring one image.
        leaves, structure = jax.tree.flatten(meshes.replicate(weights, mesh))
        self._step = functools.partial(_compiled(graph, structure, settings, mesh), leaves)
        self._view, self._batch_size, self._mesh = view, batch_size, mesh

    def __call__(self, source: Source, with_features: bool = False) -> dict[str, np.ndarray]:
        """`label`, `confidence` and each score as (n,); `features` and `logits` if asked."""
        parts = [
            {k: np.array(x) for k, x in batch.items() if with_features or x.ndim == 1}
            for batch in _one_behind(map(self._step, self._batches(source)))
        ]
        columns = {k: np.concatenate([p[k] for p in parts])[: len(source)] for k in parts[0]}
        require(
            all(np.isfinite(values).all() for values in columns.values()),
            f"The model's outputs on {source.name} are not finite. Its weights are unusable.",
        )
        return columns

    def _batches(self, source: Source) -> Iterator[Array]:
        """Equal batches, the last padded with its final image. Small sets get a power of two."""
        size = min(self._batch_size, 2 ** math.ceil(math.log2(len(source))))
        size += -size % self._mesh.size
        own = meshes.own_rows(size, self._mesh)
        for start in range(0, len(source), size):
            rows = np.minimum(np.arange(start, start + size), len(source) - 1)
            yield meshes.assemble(source.read(rows[own], self._view), self._mesh)


def _one_behind(results: Iterator[Any]) -> Iterator[Any]:
    """Starts each batch before handing over the one before, so the device is never idle."""
    previous = next(results)
    for current in results:
        yield previous
        previous = current
    yield previous
