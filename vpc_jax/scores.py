"""OOD scores in float32, higher for OOD. Each maps (..., K) to (...); s = ebv / τ."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vpc_jax import geometry
from vpc_jax.errors import require


def vpc(
    ebv: ArrayLike, vebv: ArrayLike, alpha: float = -1.0, beta: float = 100.0, norm: int = 2
) -> Array:
    """α‖e‖ + β‖v‖ in the L1 or L2 norm: (..., K), (..., V) → (...).

    >>> float(vpc(jnp.array([3.0, 4.0]), jnp.array([0.0, 1.0])))
    95.0
    """
    require(norm in (1, 2), f"The VPC score's norm is 1 or 2, not {norm}.")

    def length(x: ArrayLike) -> Array:
        return geometry.norm(x) if norm == 2 else jnp.abs(jnp.asarray(x, jnp.float32)).sum(-1)

    return alpha * length(ebv) + beta * length(vebv)


def msp(logits: ArrayLike) -> Array:
    """Maximum softmax probability p, as log((1 − p)/p).

    This ranks as −p does, but has no ties where float32 rounds p to 1. p = sigmoid(−score).
    """
    logits = jnp.asarray(logits, jnp.float32)
    others = jnp.arange(logits.shape[-1]) != logits.argmax(-1)[..., None]
    return jax.nn.logsumexp(logits - logits.max(-1, keepdims=True), axis=-1, where=others)


def max_logit(logits: ArrayLike) -> Array:
    """−max f."""
    return -jnp.asarray(logits, jnp.float32).max(-1)


def energy(logits: ArrayLike, temperature: float = 1.0) -> Array:
    """−T·logsumexp(f/T)."""
    return -temperature * jax.nn.logsumexp(jnp.asarray(logits, jnp.float32) / temperature, -1)


def l2(logits: ArrayLike) -> Array:
    """−‖f‖₂."""
    return -geometry.norm(logits)


def _log_evidence(ebv: ArrayLike, tau: float) -> Array:
    return jax.nn.softplus(jnp.asarray(ebv, jnp.float32) / tau)


def edl_probability(ebv: ArrayLike, tau: float = 0.1) -> Array:
    """−maxⱼ αⱼ / Σα, with α = exp(s) + 1."""
    return -jax.nn.softmax(_log_evidence(ebv, tau)).max(-1)


def uncertainty(ebv: ArrayLike, tau: float = 0.1) -> Array:
    """K / Σα, with α = exp(s) + 1."""
    log_alpha = _log_evidence(ebv, tau)
    return log_alpha.shape[-1] * jnp.exp(-jax.nn.logsumexp(log_alpha, -1))
