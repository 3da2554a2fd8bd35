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


def _largest(f: Any) -> Any:
    """(..., K) → (..., 1). Over short rows, NumPy's argmax is four times as fast as its max."""
    if isinstance(f, Array):
        return f.max(-1, keepdims=True)
    return np.take_along_axis(f, f.argmax(-1, keepdims=True), -1)


def _floats(logits: ArrayLike) -> tuple[Any, Any]:
    xp = namespace(logits)
    return xp, xp.asarray(logits, "float32")


def _replaced(x: Any, index: Any, value: Any) -> Any:
    """x (..., K) with `value` at `index` (..., 1). A NumPy array is changed in place."""
    if isinstance(x, Array):
        return jnp.where(jnp.arange(x.shape[-1]) == index, value, x)
    np.put_along_axis(x, index, value, -1)
    return x


def _log_sum_exp(shifted: Any) -> Any:
    """log Σ exp over the last axis. A NumPy array is overwritten; einsum suits its short rows."""
    if isinstance(shifted, Array):
        return jnp.log(jnp.exp(shifted).sum(-1))
    return np.log(np.einsum("...k->...", np.exp(shifted, out=shifted)))


def msp(logits: ArrayLike) -> Array:
    """Maximum softmax probability p, as log((1 − p)/p).

    This ranks as −p does, but has no ties where float32 rounds p to 1. p = sigmoid(−score).
    """
    xp, f = _floats(logits)
    winner = f.argmax(-1, keepdims=True)
    rest = _replaced(f.copy(), winner, -np.inf)
    second = _largest(rest)
    rest -= second
    return (second - xp.take_along_axis(f, winner, -1))[..., 0] + _log_sum_exp(rest)


def max_logit(logits: ArrayLike) -> Array:
    """−max f."""
    return -_largest(_floats(logits)[1])[..., 0]


def energy(logits: ArrayLike, temperature: float = 1.0) -> Array:
    """−T·logsumexp(f/T)."""
    _, f = _floats(logits if temperature == 1 else logits / temperature)
    top = _largest(f)
    return -temperature * (top[..., 0] + _log_sum_exp(f - top))


def gen(logits: ArrayLike, gamma: float = 0.1, top: int = 100) -> Array:
    """Generalised entropy: Σ p^γ·(1 − p)^γ over the `top` largest probabilities."""
    xp, f = _floats(logits)
    winner = f.argmax(-1, keepdims=True)
    odds = _replaced(xp.exp(f - xp.take_along_axis(f, winner, -1)), winner, 0)
    rest = odds.sum(-1, keepdims=True)  # The winner's 1 − p, in its p, free of cancellation.
    products = _replaced(odds * (1 + rest - odds), winner, rest)  # They rank as p does.
    if top < f.shape[-1]:
        products = xp.sort(products, axis=-1)[..., -top:]
    return (products**gamma).sum(-1) / (1 + rest[..., 0]) ** (2 * gamma)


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
