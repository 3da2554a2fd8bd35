"""Optimisers and their schedules."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

_FINAL_RATE = 1e-6
_MUON_DECAY = 0.02
_MUON_MOMENTUM = 0.85


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The optimiser's keys of `config.train`."""

    optimizer: str = "sgd"
    learning_rate: float = 0.1
    muon_learning_rate: float = 0.04
    momentum: float = 0.9
    weight_decay: float = 5e-4
    schedule: str = "cosine"
    warmup: float = 0.0
    clip_norm: float = 0.0


def schedule(recipe: Recipe, peak: float, steps: int) -> optax.Schedule:
    """`cosine` falls to 1e-6. `linear` holds for 30% of the steps, then falls to 0.

    Either is scaled by a linear ramp over the first `warmup` share of the steps.
    """

    def rate(step: Array) -> Array:
        ramp = jnp.minimum((step + 1) / max(recipe.warmup * steps, 1), 1)
        if recipe.schedule == "linear":
            return ramp * peak * jnp.minimum((1 - step / steps) / 0.7, 1)
        return ramp * (
            _FINAL_RATE + (peak - _FINAL_RATE) * (1 + jnp.cos(jnp.pi * step / steps)) / 2
        )

    return rate


def build(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    if not recipe.clip_norm:
        return _update(recipe, steps)
    return optax.chain(optax.clip_by_global_norm(recipe.clip_norm), _update(recipe, steps))


def _update(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    """`sgd` is PyTorch's Nesterov SGD, with coupled decay on every parameter.

    `muon` orthogonalises the updates of convolution kernels, and leaves the rest to that SGD.
    """
    rate = schedule(recipe, recipe.learning_rate, steps)
    if recipe.optimizer == "adamw":
        return optax.adamw(rate, recipe.momentum, weight_decay=recipe.weight_decay)
    if recipe.optimizer == "lars":
        return optax.lars(rate, recipe.weight_decay, momentum=recipe.momentum)
    sgd = optax.chain(
        optax.add_decayed_weights(recipe.weight_decay),
        optax.sgd(rate, recipe.momentum, nesterov=True),
    )
    if recipe.optimizer == "sgd":
        return sgd
    kernel = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    muon = optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=4,
            beta=_MUON_MOMENTUM,
            weight_dimension_numbers=lambda params: jax.tree.map(lambda _: kernel, params),
        ),
        optax.add_decayed_weights(_MUON_DECAY),
        optax.scale_by_learning_rate(schedule(recipe, recipe.muon_learning_rate, steps)),
    )
    return optax.partition(
        {"muon": muon, "sgd": sgd},
        lambda params: jax.tree.map(lambda p: "muon" if p.ndim == 4 else "sgd", params),
    )
