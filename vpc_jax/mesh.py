"""The one place that decides where arrays live: batches are split, all else is replicated."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

AXIS = "data"


def create(devices: Any = None) -> Mesh:
    """A line of devices, host by host, so that each host's rows of a batch are contiguous."""
    ordered = sorted(devices or jax.devices(), key=lambda d: (d.process_index, d.id))
    return Mesh(np.array(ordered), (AXIS,))


def replicated(mesh: Any) -> NamedSharding:
    return NamedSharding(mesh, P())


def split(mesh: Any) -> NamedSharding:
    return NamedSharding(mesh, P(AXIS))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts host arrays, the same on every host, on all devices."""
    sharding = replicated(mesh)
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
    )


def own_rows(batch_size: int, mesh: Mesh) -> slice:
    """The part of a global batch that this host reads."""
    own = [i for i, d in enumerate(mesh.devices.flat) if d.process_index == jax.process_index()]
    return slice(own[0] * batch_size // mesh.size, (own[-1] + 1) * batch_size // mesh.size)


def assemble(tree: Any, mesh: Mesh) -> Any:
    """Joins each host's `own_rows` into global arrays."""
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(split(mesh), x), tree)


def is_leader() -> bool:
    """Whether this is the one process that prints and writes logs and results."""
    return jax.process_index() == 0


def tracing_for(mesh: Any) -> Any:
    """A context in which layers can tell how many devices share their batch."""
    return jax.sharding.use_abstract_mesh(getattr(mesh, "abstract_mesh", mesh))
