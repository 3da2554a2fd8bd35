"""Distributional-augmented OOD learning (Wang et al., 2023): OE on the worst nearby features."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from vpc_jax import geometry, losses
from vpc_jax.errors import require
from vpc_jax.methods import ce
from vpc_jax.methods.base import Method, Stage, Step


def build(
    weight: float = 0.5,
    ascent_steps: int = 10,
    step_size: float = 1.0,
    rho: float = 10.0,
    beta: float = 0.01,
    gamma_max: float = 10.0,
) -> Method:
    """L = ⟨CE⟩ + weight·⟨U(head(z + δ))⟩_outliers, with U the cross-entropy to uniform.

    δ takes unit steps up ⟨U⟩ − γ·mean|δ|. The state γ then moves by β·(mean|δ| − ρ).
    """
    require(ascent_steps >= 1, "method.dal.ascent_steps must be 1 or more.")

    def loss(step: Step) -> tuple[dict[str, Array], Array]:
        def uniform(features: Array) -> Array:
            return losses.uniform_cross_entropy(step.head(features).logits).mean()

        z = step.outliers.features

        def ascend(delta: Array, _: None) -> tuple[Array, Array]:
            slope = jax.grad(lambda d: uniform(z + d) - step.state * jnp.abs(d).mean())(delta)
            return delta + step_size * geometry.normalise(slope), jnp.abs(delta).mean()

        first = 1e-4 * jax.random.uniform(step.key, z.shape)
        delta, sizes = lax.stop_gradient(lax.scan(ascend, first, length=ascent_steps))
        gamma = jnp.clip(step.state - beta * (rho - sizes[-1]), 0, gamma_max)
        return {**ce.loss(step), "dal": weight * uniform(z + delta)}, gamma

    return Method(stages=(Stage(loss),), score="msp", init_state=lambda *_: jnp.float32(0.01))
