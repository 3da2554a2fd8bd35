"""ODIN (Liang, Li and Srikant): MSP at a high temperature, after a step toward confidence.

It needs the gradient of the input, and so the model. With another framework, give that gradient to
`perturb`, and the perturbed images' logits, divided by the temperature, to `scores.msp`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vpc_jax import losses, scores

DEFAULTS = {"temperature": 1000.0, "epsilon": 0.0014}
GRID = {"temperature": (1.0, 10.0, 100.0, 1000.0), "epsilon": (0.0014, 0.0028)}


def perturb(pixels: Any, gradient: Any, epsilon: Any) -> Any:
    """x − 255·ε·sign(∇ₓ CE(f/T, argmax f)), for pixels from 0 to 255. sign(0) is 1."""
    return pixels - 255 * epsilon * (2 * (gradient >= 0) - 1)


def score(
    logits_of: Callable[[Array], Array], pixels: Array, temperature: Any, epsilon: Any
) -> Array:
    """(n, h, w, 3) → (n,)."""

    def loss(x: Array) -> Array:
        logits = logits_of(x)
        return losses.cross_entropy(logits / temperature, logits.argmax(-1)).sum()

    pixels = jnp.asarray(pixels, jnp.float32)
    return scores.msp(logits_of(perturb(pixels, jax.grad(loss)(pixels), epsilon)) / temperature)
