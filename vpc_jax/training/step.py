"""The training step: sample, augment, one forward pass, loss, update."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from vpc_jax import mesh as meshes
from vpc_jax.data import order
from vpc_jax.data.augment import Augmentation, made_outliers
from vpc_jax.errors import require
from vpc_jax.methods import Batch, Step
from vpc_jax.training.plan import Phase

_LOGGED = ("loss", "step", "time", "images_per_s")


class State(NamedTuple):
    """All that a run needs to go on. It is replicated, and donated to each step."""

    step: Any  # uint32: the steps done
    seeds: Any  # uint32 (3,), from `order.stream_seeds`
    params: Any
    statistics: Any
    optimizer: Any
    method: Any
    table: Any  # uint32 outlier rows that a refresh chose, or None
    diverged: Any  # uint32: the first step whose loss was not finite, counted from 1; else 0


def initial(model: nnx.Module, seed: int, method_state: Any = None) -> tuple[nnx.GraphDef, State]:
    """The model's graph, and the state before a phase gives it an optimiser and a table."""
    graph, *variables = nnx.split(model, nnx.Param, nnx.BatchStat)
    params, statistics = variables
    zero, seeds = np.uint32(0), order.stream_seeds(seed)
    return graph, State(zero, seeds, params, statistics, None, method_state, None, zero)


def streams(phase: Phase, seeds: Any, table: Any) -> tuple[order.Stream, order.Stream]:
    """The order of ID images and of outliers, for the step and for the hosts that feed it."""
    outliers = order.Stream(seeds[1], phase.outlier_batch_size, table, phase.start)
    return order.Stream(seeds[0], phase.batch_size), outliers


def _terms(returned: Any, state: Any) -> tuple[dict[str, Array], Any]:
    terms, *rest = returned if isinstance(returned, tuple) else (returned, state)
    require(
        jax.tree.map(jnp.shape, rest) == jax.tree.map(jnp.shape, [state]),
        "A loss returns its terms as a dict, such as {'ce': a, 'mine': b}. A pair means (terms, "
        "new state), and that state must have the shapes that Method.init_state gives.",
    )
    named = dict(terms) if isinstance(terms, Mapping) else {"loss": terms}
    for name, value in named.items():
        require(
            name not in _LOGGED or list(named) == ["loss"],
            f"The log has its own '{name}'. Rename that term; all terms are summed for you.",
        )
        require(
            value is not None and jnp.shape(value) == (),
            f"The method's '{name}' must be a scalar. Return its .mean() over the batch.",
        )
    return named, rest[0]


def build(
    graph: nnx.GraphDef, phase: Phase, augmentation: Augmentation, shape: tuple[int, ...], mesh: Any
) -> jax.stages.Wrapped:
    """The jitted (state, ID feed, outlier feed or None) → (state, loss terms).

    `shape` is that of one input.
    """
    stage = phase.stage

    def split(tree: Any) -> Any:
        return jax.lax.with_sharding_constraint(tree, meshes.split(mesh))

    def draw(feed: Any, stream: order.Stream, step: Array) -> tuple[Array, Array]:
        images, labels = split(feed.take(lambda count: split(stream.rows(step, count))))
        return images.reshape(-1, *shape), labels

    def make_batch(state: State, inliers: Any, outliers: Any, key: Array) -> Batch:
        id_key, outlier_key, views_key = jax.random.split(key, 3)
        id_stream, outlier_stream = streams(phase, state.seeds, state.table)
        images, labels = (x.repeat(stage.copies, 0) for x in draw(inliers, id_stream, state.step))
        batch = Batch(augmentation.of_inliers(images, id_key), labels, images[:0])
        if phase.outlier_batch_size and outliers is None:
            made = made_outliers(batch.inliers, labels, phase.outlier_batch_size, outlier_key)
            batch = batch._replace(outliers=made)
        elif phase.outlier_batch_size:
            images, _ = draw(outliers, outlier_stream, state.step)
            batch = batch._replace(outliers=augmentation.of_outliers(images, outlier_key))
        return stage.views(batch, views_key) if stage.views else batch

    def objective(params: Any, state: State, batch: Batch, key: Array) -> tuple[Array, Any]:
        model = nnx.merge(graph, params, state.statistics, copy=True)
        dropout_key, loss_key = jax.random.split(key)
        # One pass, so that batch statistics are those of ID images and outliers together.
        images = split(order.interleave(batch.inliers, batch.outliers))
        if stage.frozen_backbone:
            features = jax.lax.stop_gradient(model.features(images))
        else:
            features = model.features(images, jax.random.bits(dropout_key))
        inliers, outliers = map(model.head, order.separate(features, len(batch.inliers)))
        progress = (state.step - phase.start) / (phase.stop - phase.start)
        seen = Step(
            inliers,
            batch.labels,
            outliers,
            model.head,
            state.method,
            loss_key,
            progress,
            batch.extra,
        )
        terms, method_state = _terms(stage.loss(seen), state.method)
        return sum(terms.values()), (terms, method_state, nnx.state(model, nnx.BatchStat))  # type: ignore[return-value]

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=meshes.replicated(mesh))
    def train_step(state: State, inliers: Any, outliers: Any) -> tuple[State, dict[str, Array]]:
        with meshes.tracing_for(mesh):
            key = jax.random.wrap_key_data(jnp.stack([state.seeds[2], state.step]))
            batch_key, loss_key = jax.random.split(key)
            batch = make_batch(state, inliers, outliers, batch_key)
            (loss, (terms, method_state, statistics)), gradients = jax.value_and_grad(
                objective, has_aux=True
            )(state.params, state, batch, loss_key)
        updates, optimizer = phase.optimizer.update(gradients, state.optimizer, state.params)
        if stage.frozen_backbone and "backbone" in updates:  # Weight decay would still move it.
            updates["backbone"] = optax.tree.zeros_like(updates["backbone"])
        newly_diverged = (state.diverged == 0) & ~jnp.isfinite(loss)
        return state._replace(
            step=state.step + 1,
            params=optax.apply_updates(state.params, updates),
            statistics=statistics,
            optimizer=optimizer,
            method=method_state,
            diverged=jnp.where(newly_diverged, state.step + 1, state.diverged),
        ), {**terms, "loss": loss}

    return train_step
