"""2-D convolution, with a faster route to the same numbers on CPUs.

XLA's CPU convolution works in float32 and is slowest at the weight gradient of narrow layers.
Its matrix product has bfloat16 kernels, so on CPUs convolutions become products with patches,
built for a few images at a time to stay in cache.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROWS_PER_CHUNK = 2048
_MIN_CHANNELS_FOR_PATCHES = 64


def plain(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """(n, h, w, c) ∗ (k, k, c, o) → (n, h′, w′, o), in the dtype of x."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def _as_bits(x: Array) -> Array:
    """XLA's CPU backend widens bfloat16 to float32 just to move it. Integers move as they are."""
    return lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")


def _patches(x: Array, size: int, stride: int, padding: int) -> Array:
    """(n, h, w, c) → (n, h′, w′, size²·c)."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    n, h, w, c = x.shape
    windows = [
        lax.slice(
            x, (0, i, j, 0), (n, h - size + i + 1, w - size + j + 1, c), (1, stride, stride, 1)
        )
        for i in range(size)
        for j in range(size)
    ]
    return jnp.concatenate(windows, axis=-1)


def _chunks(x: Array, pixels: int) -> Array:
    """(n, ...) → (n/m, m, ...) as bits, for the largest m that keeps the patches in cache."""
    most = max(1, _ROWS_PER_CHUNK // pixels)
    images = max(m for m in range(1, most + 1) if len(x) % m == 0)
    return _as_bits(x).reshape(-1, images, *x.shape[1:])


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    size, _, channels, outputs = kernel.shape
    if channels < _MIN_CHANNELS_FOR_PATCHES or x.dtype != jnp.bfloat16:
        return plain(x, kernel, stride, padding)
    matrix = kernel.astype(x.dtype).reshape(-1, outputs)

    def product(chunk: Array) -> Array:
        patches = _patches(chunk, size, stride, padding).view(x.dtype)
        y = jnp.dot(patches.reshape(-1, len(matrix)), matrix, preferred_element_type=jnp.float32)
        return _as_bits(y.astype(x.dtype)).reshape(*patches.shape[:3], outputs)

    y = lax.map(product, _chunks(x, x.shape[1] * x.shape[2] // stride**2))
    return y.reshape(-1, *y.shape[2:]).view(x.dtype)


def _kernel_gradient(x: Array, dy: Array, size: int, stride: int, padding: int) -> Array:
    """patches(x)ᵀ·dy, summed in float32: → (size, size, c, o)."""
    channels, outputs, pixels = x.shape[-1], dy.shape[-1], dy.shape[1] * dy.shape[2]

    def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        patches = _patches(chunk[0], size, stride, padding).reshape(-1, total.shape[1])
        rows = chunk[1].reshape(-1, outputs).T.view(x.dtype)
        return total + jnp.dot(
            rows, patches.view(x.dtype), preferred_element_type=total.dtype
        ), None

    zero = jnp.zeros_like(x, jnp.float32, shape=(outputs, size * size * channels))
    total, _ = lax.scan(add, zero, (_chunks(x, pixels), _chunks(dy, pixels)))
    return total.T.reshape(size, size, channels, outputs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def by_patches(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`plain`, by the route that is fastest on a CPU."""
    return _forward(x, kernel, stride, padding)


def _backward(stride: int, padding: int, saved: tuple[Array, Array], dy: Array) -> tuple:
    x, kernel = saved
    size = len(kernel)
    if stride == 1:
        dx = _forward(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1, size - 1 - padding)
    else:
        (dx,) = jax.linear_transpose(lambda x: plain(x, kernel, stride, padding), x)(dy)
    return dx, _kernel_gradient(x, dy, size, stride, padding).astype(kernel.dtype)


by_patches.defvjp(lambda x, kernel, *rest: (_forward(x, kernel, *rest), (x, kernel)), _backward)


def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`plain`, by the best route for the platform that the program is lowered for."""
    if jax.sharding.get_abstract_mesh().size > 1:  # A loop over chunks would gather the batch.
        return plain(x, kernel, stride, padding)

    def route(f: Callable[..., Array]) -> Callable[[Array, Array], Array]:
        return lambda x, kernel: f(x, kernel, stride, padding)

    return lax.platform_dependent(x, kernel, cpu=route(by_patches), default=route(plain))
