"""2-D convolution, with a faster route to the same numbers on CPUs.

XLA's CPU convolution works in float32 and is slowest at the weight gradient of narrow layers.
Its matrix product has bfloat16 kernels. So on CPUs the weight gradient, and the forward pass of
wide layers and of the stem, are products with patches, built a few images at a time to stay in
cache.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROWS_PER_CHUNK = 4096
_AXES = ("NHWC", "HWIO", "NHWC")
_WIDE = 64  # Channels from which a matrix product runs near its peak.


def plain(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """(n, h, w, c) ∗ (k, k, c/groups, o) → (n, h′, w′, o), in the dtype of x."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=_AXES,
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _as_bits(x: Array) -> Array:
    """XLA's CPU backend widens bfloat16 to float32 just to move it. Integers move as they are."""
    return lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")


def _paired(x: Array, kernel: Array, stride: int) -> bool:
    """Whether one patch should serve two neighbouring pixels.

    For a narrow 3×3 layer that is a third more arithmetic, but a third less copying and a product
    twice as wide.
    """
    size, _, channels, outputs = kernel.shape
    return (size, stride, x.shape[2] % 2) == (3, 1, 0) and min(channels, outputs) < _WIDE


def _patches(x: Array, size: int, stride: int, padding: int, paired: bool) -> Array:
    """(n, h, w, c) → (n·h′·w′, size²·c), or (n·h′·w′/2, 3·4·c) if paired."""
    n, h, w, c = x.shape
    x = jnp.pad(x.reshape(n, h, w * c), [(0, 0), (padding,) * 2, (padding * c,) * 2])
    x = x.reshape(n, h + 2 * padding, -1, 2 * c if paired else c)
    across = 2 if paired else size
    rows, columns = x.shape[1] - size + 1, x.shape[2] - across + 1
    windows = [
        lax.slice(x, (0, i, j, 0), (n, i + rows, j + columns, x.shape[3]), (1, stride, stride, 1))
        for i in range(size)
        for j in range(across)
    ]
    return lax.collapse(jnp.concatenate(windows, axis=-1), 0, 3)


def _side_by_side(kernel: Array) -> Array:
    """(3, 3, c, o) → (3, 4, c, 2o), the kernel of a pair of pixels."""
    shifted = [jnp.pad(kernel, [(0, 0), (i, 1 - i), (0, 0), (0, 0)]) for i in range(2)]
    return jnp.concatenate(shifted, axis=-1)


def _matrix(kernel: Array, paired: bool) -> Array:
    """The kernel as the matrix that multiplies `_patches`."""
    return lax.collapse(_side_by_side(kernel) if paired else kernel, 0, 3)


def _chunks(x: Array, rows_per_image: int) -> Array:
    """(n, ...) → (n/m, m, ...) as bits, for the largest m that keeps the patches in cache."""
    most = max(1, _ROWS_PER_CHUNK // max(1, rows_per_image))
    images = max(m for m in range(1, most + 1) if len(x) % m == 0)
    return _as_bits(x).reshape(-1, images, *x.shape[1:])


def _shifted(x: Array, axis: int, by: int) -> Array:
    """Moves x along an axis, filling with zeros."""
    widths = [(by, -by, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def _by_rows(bits: Array, kernel: Array) -> Array:
    """A 3×3 convolution as three 1×3 ones in one product, which copies 3c a pixel and not 9c."""
    (n, h, w, c), outputs = bits.shape, kernel.shape[-1]
    line = bits.reshape(n, h, w * c)
    across = jnp.concatenate([_shifted(line, 2, s * c).reshape(bits.shape) for s in (1, 0, -1)], -1)
    matrix = kernel.transpose(1, 2, 0, 3).reshape(3 * c, 3 * outputs)
    rows = _product(lax.collapse(across, 0, 3), matrix).reshape(n, h, w, -1)
    above, level, below = jnp.split(rows, 3, axis=-1)
    return _shifted(above, 1, 1) + level + _shifted(below, 1, -1)


def _product(bits: Array, matrix: Array) -> Array:
    return jnp.dot(bits.view(matrix.dtype), matrix, preferred_element_type="float32")


def _two_at_once(x: Array, kernel: Array) -> Array:
    """A 3×3 convolution with twice the outputs at half the positions."""
    y = lax.conv_general_dilated(x, _side_by_side(kernel), (1, 2), [(1, 1)] * 2, None, None, _AXES)
    return y.reshape(*x.shape[:3], -1)


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    size, _, channels, outputs = kernel.shape
    paired, kernel = _paired(x, kernel, stride), kernel.astype(x.dtype)
    rows_pay = (size, stride) == (3, 1) and min(channels, outputs) >= 32 and channels + outputs > 64
    patches_pay = channels <= 3 or outputs >= 2 * _WIDE
    if x.dtype != jnp.bfloat16 or not (rows_pay or patches_pay):
        narrow = paired and outputs <= 16
        return _two_at_once(x, kernel) if narrow else plain(x, kernel, stride, padding)
    matrix = _matrix(kernel, paired)
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])

    def convolved(bits: Array) -> Array:
        if rows_pay:
            return _as_bits(_by_rows(bits, kernel).astype(x.dtype))
        patches = _patches(bits, size, stride, padding, paired)
        return _as_bits(_product(patches, matrix).astype(x.dtype))

    y = lax.map(convolved, _chunks(x, height * width // 2))
    return y.reshape(len(x), height, width, outputs).view(x.dtype)


def _kernel_gradient(x: Array, kernel: Array, dy: Array, stride: int, padding: int) -> Array:
    """patches(x)ᵀ·dy, summed in float32, in the kernel's shape."""
    paired = _paired(x, kernel, stride)
    matrix, to_kernel = jax.vjp(lambda kernel: _matrix(kernel, paired), kernel)

    def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        patches = _patches(chunk[0], len(kernel), stride, padding, paired).view(x.dtype)
        rows = chunk[1].reshape(len(patches), -1).view(x.dtype)
        return total + jnp.einsum(
            "ro,rp->op", rows, patches, preferred_element_type="float32"
        ), None

    rows_per_image = dy.shape[1] * dy.shape[2] // (1 + paired)
    chunks = _chunks(x, rows_per_image), _chunks(dy, rows_per_image)
    return to_kernel(lax.scan(add, jnp.zeros_like(matrix.T), chunks)[0].T)[0]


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
    return dx, _kernel_gradient(x, kernel, dy, stride, padding)


by_patches.defvjp(lambda x, kernel, *rest: (_forward(x, kernel, *rest), (x, kernel)), _backward)


def _by_platform(cpu: Callable[[], Array], default: Callable[[], Array], x: Array) -> Array:
    # A loop over chunks needs a known batch size, and would gather a batch that is split.
    if jax.sharding.get_abstract_mesh().size > 1 or jax.export.is_symbolic_dim(x.shape[0]):
        return default()
    return lax.platform_dependent(cpu=cpu, default=default)


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`plain`, by the best route for the platform that the program is lowered for."""
    arguments = x, kernel, stride, padding
    if kernel.shape[2] != x.shape[-1]:
        return plain(*arguments)
    return _by_platform(lambda: by_patches(*arguments), lambda: plain(*arguments), x)


@functools.partial(jax.jit, inline=True)
def dense(x: Array, matrix: Array) -> Array:
    """(n, ..., c)·(c, o) in the dtype of x. On a CPU it takes the route of a 1×1 convolution."""

    def as_convolution() -> Array:
        y = by_patches(x.reshape(len(x), -1, 1, len(matrix)), matrix[None, None], 1, 0)
        return y.reshape(*x.shape[:-1], -1)

    return _by_platform(as_convolution, lambda: x @ matrix.astype(x.dtype), x)
