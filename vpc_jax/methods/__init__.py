"""Training methods. A builder's keyword arguments are the keys of `config.method.NAME`."""

from collections.abc import Callable

from vpc_jax.methods import (
    ce,
    cider,
    csi,
    dal,
    ebv,
    energy_oe,
    hopfield,
    mixoe,
    oe,
    pfs,
    supcon,
    vpc,
)
from vpc_jax.methods.base import Batch, Method, Stage, Step, Survey

BUILDERS: dict[str, Callable[..., Method]] = {
    module.__name__.rpartition(".")[2]: module.build
    for module in (vpc, ce, oe, energy_oe, dal, pfs, mixoe, hopfield, supcon, cider, csi, ebv)
}

__all__ = ["BUILDERS", "Batch", "Method", "Stage", "Step", "Survey"]
