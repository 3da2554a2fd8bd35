"""One pass over a set of images, giving every score of each."""

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax import progress, threads
from vpc_jax.data.source import Source
from vpc_jax.data.views import View
from vpc_jax.detectors import Detector, odin
from vpc_jax.errors import require
from vpc_jax.models.heads import LinearHead, VpcScore

Columns = dict[str, np.ndarray]
NOT_SCORES = ("label", "truth", "confidence", "features", "logits")
BATCH_SIZE = 256
_PIXELS_AT_ONCE = 2**19  # On a CPU, larger batches only push activations out of the cache.


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keys of `config.eval` that change the model's own outputs."""

    alpha: float = -1.0
    beta: float = 100.0
    norm: int = 2
    flip: bool = False
    dtype: str = "auto"

    @property
    def vpc(self) -> VpcScore:
        return VpcScore(self.alpha, self.beta, self.norm)


def forward(model: Any, inputs: Array, settings: Settings, odin_at: Any = None) -> dict[str, Array]:
    """Images (n, h, w, 3), or their features (n, d) → the columns of a `Scorer`'s model.

    `odin_at` is ODIN's (temperature, epsilon), if it is wanted.
    """

    def embed(images: Array) -> Array:
        mirrors = [images, images[:, :, ::-1]][: 1 + settings.flip]
        turned = ([jnp.rot90(x, r, (1, 2)) for x in mirrors] for r in range(model.turns))
        return jnp.concatenate([sum(map(model.features, xs)) / len(xs) for xs in turned], axis=-1)

    outputs = model.head(inputs if inputs.ndim == 2 else embed(inputs))
    columns = {
        "label": outputs.logits.argmax(-1),
        "confidence": jax.nn.softmax(outputs.logits).max(-1),
        "features": outputs.features,
        "logits": outputs.logits,
        **model.head.scores(outputs, settings.vpc),
    }
    if odin_at is not None:
        columns["odin"] = odin.score(lambda x: model.head(embed(x)).logits, inputs, *odin_at)
    return columns


@functools.lru_cache(maxsize=8)
def _compiled(graph: Any, structure: Any, settings: Settings, mesh: Mesh) -> Any:
    """Shared by scorers that differ only in weights, such as those of a run's epochs."""

    @functools.partial(jax.jit, out_shardings=meshes.replicated(mesh))
    def score(leaves: list[Array], batch: tuple[Array, Array], odin_at: Any) -> dict[str, Array]:
        with meshes.tracing_for(mesh):
            model = nnx.merge(graph, structure.unflatten(leaves))
            return {**forward(model, batch[0], settings, odin_at), "truth": batch[1]}

    return score


class Scorer:
    """By default backbones run in bfloat16 on accelerators, and in float32 on a CPU."""

    def __init__(
        self, model: Any, view: View, settings: Settings, batch_size: int, mesh: Mesh
    ) -> None:
        self.view, self.settings, self._mesh, self._batch_size = view, settings, mesh, batch_size
        self.detectors: Mapping[str, Detector] = {}
        self.odin: Mapping[str, float] | None = None
        self.model = nnx.clone(model)
        self.model.turns = getattr(model.head, "turns", 1)
        self.model.head = model.head.for_scoring(settings.vpc)
        # The head as analysis reads it: a folded one has no cosines with the vast prototypes.
        self.head = self.model.head if isinstance(self.model.head, LinearHead) else model.head
        self._on_cpu = mesh.devices.flat[0].platform == "cpu"
        default = "float32" if self._on_cpu else "bfloat16"
        self.model.dtype = default if settings.dtype == "auto" else settings.dtype
        graph, weights = nnx.split(self.model)
        # Flattening an NNX state on each call would take longer than scoring one image.
        leaves, structure = jax.tree.flatten(meshes.replicate(weights, mesh))
        self._step = functools.partial(_compiled(graph, structure, settings, mesh), leaves)

    def but(self, **changes: Any) -> "Scorer":
        """The same model with another `view`, other `detectors`, or other `odin` settings."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @property
    def dim(self) -> int:
        return self.model.turns * self.model.backbone.dim

    @functools.cached_property
    def own_scores(self) -> list[str]:
        """The scores of the model's head, which need no fitting."""
        features = jax.ShapeDtypeStruct((1, self.dim), jnp.float32)
        columns = jax.eval_shape(lambda z: forward(self.model, z, self.settings), features)
        return [name for name in columns if name not in NOT_SCORES]

    def stream(self, source: Source, failures: dict[int, str] | None = None) -> Iterator[Columns]:
        """Batch by batch: `label`, `truth`, `confidence` and each score as (n,), and `features`
        and `logits`. `failures` is as in `Source.read`.
        """
        at = self.odin and tuple(np.float32(self.odin[key]) for key in odin.DEFAULTS)
        source = dataclasses.replace(source, features=None) if self.odin else source
        results = (self._step(batch, at) for batch in self._batches(source, failures))
        left = len(source)
        for result in _one_behind(results):
            columns = {name: np.asarray(x)[:left] for name, x in result.items()}
            left -= len(columns["label"])
            require(
                all(np.isfinite(values).all() for values in columns.values()),
                f"The model's outputs on {source.name} are not finite. Its weights are unusable.",
            )
            if self.detectors:
                with self.between_batches():
                    for name, detector in self.detectors.items():
                        columns[name] = detector(columns["features"], columns["logits"])
            yield columns

    def between_batches(self) -> Any:
        """A context for arithmetic on the host while the next batch runs."""
        return threads.one_for_blas() if self._on_cpu else contextlib.nullcontext()

    def watched(self, doing: str, source: Source) -> Iterator[Columns]:
        """`stream` under a progress bar."""
        with progress.bar(f"{doing} {source.name}", len(source)) as bar:
            for batch in self.stream(source):
                bar.update(len(batch["label"]))
                yield batch

    def columns(self, doing: str, source: Source, names: Collection[str]) -> Columns:
        """Some of the model's own columns, for the whole source."""
        batches = self.but(detectors={}, odin=None).watched(doing, source)
        return joined([{name: batch[name] for name in names} for batch in batches])

    def embed(self, source: Source) -> Source:
        """The source with its features, which then stand in for its images."""
        columns = self.columns("embed", source, ["features", "truth"])
        return dataclasses.replace(source, features=(columns["features"], columns["truth"]))

    def __call__(self, source: Source, with_features: bool = False) -> Columns:
        """The whole of `stream`, without `features` and `logits` unless they are asked for."""
        return joined([b if with_features else vectors(b) for b in self.stream(source)])

    def _batches(self, source: Source, failures: dict[int, str] | None) -> Iterator[Any]:
        """Equal batches, the last padded with its final image. Small sets get a power of two."""
        size = min(self._batch_size, 2 ** math.ceil(math.log2(len(source))))
        if self._on_cpu and source.features is None:
            size = min(size, 2 ** int(math.log2(max(1, _PIXELS_AT_ONCE / self.view.size**2))))
        size += -size % self._mesh.size
        own = meshes.own_rows(size, self._mesh)
        for start in range(0, len(source), size):
            rows = np.minimum(np.arange(start, start + size), len(source) - 1)[own]
            yield meshes.assemble(source.inputs(rows, self.view, failures), self._mesh)


def vectors(columns: Columns) -> Columns:
    return {name: np.array(x) for name, x in columns.items() if x.ndim == 1}


def joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _one_behind(results: Iterator[Any]) -> Iterator[Any]:
    """Starts each batch before handing over the one before, so the device is never idle."""
    previous = next(results)
    for current in results:
        yield previous
        previous = current
    yield previous
