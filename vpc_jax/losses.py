"""Losses per sample, in float32. `ebv` is (..., K), `vebv` (..., V), and s = ebv / τ."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vpc_jax.geometry import norm


def cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """logsumexp(f) − f_y: (..., K), (...) → (...). A label outside 0..K−1 gives NaN."""
    log_p = jax.nn.log_softmax(jnp.asarray(logits, jnp.float32))
    chosen = jnp.asarray(labels)[..., None] == jnp.arange(log_p.shape[-1])
    return jnp.where(chosen.any(-1), -jnp.where(chosen, log_p, 0.0).sum(-1), jnp.nan)


def uniform_cross_entropy(logits: ArrayLike) -> Array:
    """logsumexp(f) − mean(f), whose minimum is log K: (..., K) → (...)."""
    return -jax.nn.log_softmax(jnp.asarray(logits, jnp.float32)).mean(-1)


def enc(ebv: ArrayLike, labels: ArrayLike, tau: float = 0.1) -> Array:
    """Evidential neural collapse: log Σⱼ αⱼ − log α_y, with α = exp(s) + 1.

    log α is softplus(s), so this is a cross-entropy and cannot overflow.

    >>> round(float(enc(jnp.zeros(4), 0)), 4)  # log 4
    1.3863
    """
    return cross_entropy(jax.nn.softplus(jnp.asarray(ebv, jnp.float32) / tau), labels)


def nc(ebv: ArrayLike, labels: ArrayLike, tau: float = 0.1) -> Array:
    """Neural collapse: logsumexp(s) − s_y."""
    return cross_entropy(jnp.asarray(ebv, jnp.float32) / tau, labels)


def oc(ebv: ArrayLike, tau: float = 0.1) -> Array:
    """Orthogonality constraint, for outliers: logsumexp(s) − mean(s)."""
    return uniform_cross_entropy(jnp.asarray(ebv, jnp.float32) / tau)


def vebv(vebv: ArrayLike) -> Array:
    """Draws outliers into the vast subspace, in any direction: −‖v‖₂."""
    return -norm(vebv)


def vebv_convergent(vebv: ArrayLike) -> Array:
    """Draws each outlier to its nearest vast prototype: 1 − max v."""
    return 1 - jnp.asarray(vebv, jnp.float32).max(-1)
