"""Training methods. A builder's keyword arguments are the keys of `config.method.NAME`."""

from collections.abc import Callable

from vpc_jax.methods import ce, oe, vpc
from vpc_jax.methods.base import Batch, Method, Stage, Step, Survey

BUILDERS: dict[str, Callable[..., Method]] = {"vpc": vpc.build, "ce": ce.build, "oe": oe.build}

__all__ = ["BUILDERS", "Batch", "Method", "Stage", "Step", "Survey"]
