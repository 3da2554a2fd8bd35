"""OOD scores in float32, higher for OOD. Each maps (..., K) to (...); s = ebv / τ."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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


def namespace(x: Any) -> Any:
    """jax.numpy for JAX arrays, else NumPy, which has no compilation to wait for."""
    return jnp if isinstance(x, Array) else np


def _shifted(logits: ArrayLike) -> tuple[Any, Any, Any]:
    """The array library, the largest logit, and exp(f − that)."""
    xp = namespace(logits)
    f = xp.asarray(logits, "float32")
    top = f.max(-1, keepdims=True)
    return xp, top[..., 0], xp.exp(f - top)


def msp(logits: ArrayLike) -> Array:
    """Maximum softmax probability p, as log((1 − p)/p).

    This ranks as −p does, but has no ties where float32 rounds p to 1. p = sigmoid(−score).
    """
    xp = namespace(logits)
    f = xp.asarray(logits, "float32")
    winner = f.argmax(-1)[..., None]
    others = xp.where(xp.arange(f.shape[-1], dtype="int32") == winner.astype("int32"), -xp.inf, f)
    return -energy(others) - xp.take_along_axis(f, winner, -1)[..., 0]


def max_logit(logits: ArrayLike) -> Array:
    """−max f."""
    return -namespace(logits).asarray(logits, "float32").max(-1)


def energy(logits: ArrayLike, temperature: float = 1.0) -> Array:
    """−T·logsumexp(f/T)."""
    xp, top, exp = _shifted(logits if temperature == 1 else logits / temperature)
    return -temperature * (top + xp.log(exp.sum(-1)))


def gen(logits: ArrayLike, gamma: float = 0.1, top: int = 100) -> Array:
    """Generalised entropy: Σ p^γ·(1 − p)^γ over the `top` largest probabilities."""
    xp = namespace(logits)
    ascending = xp.sort(xp.asarray(logits, "float32"), axis=-1)
    _, _, exp = _shifted(ascending)
    rest = exp[..., :-1].sum(-1, keepdims=True)  # 1 − p of the winner, free of cancellation.
    p, q = exp[..., -top:], 1 + rest - exp[..., -top:]
    q = xp.concatenate([q[..., :-1], rest], axis=-1)
    return ((p * q / (1 + rest) ** 2) ** gamma).sum(-1)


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
