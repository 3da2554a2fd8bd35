"""Asynchronous checkpoints that restore on any number of devices."""

from typing import Any

import jax
import orbax.checkpoint as ocp
from jax.sharding import Mesh

from vpc_jax import files
from vpc_jax import mesh as meshes
from vpc_jax.errors import UserError


def _by_path(tree: Any) -> dict[str, Any]:
    """Flat names keep the stored layout apart from the classes of Flax and Optax."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Only `stopping` may ask JAX: hosts agree on its count, which a second asker upsets."""
        return False


class Checkpoints:
    def __init__(self, directory: files.Path, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self._manager = _Manager(directory, options=options)

    def latest(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, arrays: Any, notes: dict[str, Any]) -> None:
        content = ocp.args.Composite(
            arrays=ocp.args.StandardSave(_by_path(arrays)), notes=ocp.args.JsonSave(notes)
        )
        self._manager.save(step, args=content, force=True)

    def restore(self, step: int, like: Any, mesh: Mesh) -> tuple[Any, dict[str, Any]]:
        """The arrays, in the structure of `like`, and the notes."""
        target = {
            name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=meshes.replicated(mesh))
            for name, x in _by_path(like).items()
        }
        wanted = ocp.args.Composite(
            arrays=ocp.args.StandardRestore(target), notes=ocp.args.JsonRestore()
        )
        try:
            content = self._manager.restore(step, args=wanted)
        except Exception as error:  # Orbax raises plain Exceptions for unreadable arrays.
            raise UserError(
                f"Cannot restore {self._manager.directory / str(step)} ({str(error)[:200]}). "
                "Move that folder away to resume from the checkpoint before it."
            ) from error
        leaves = [content["arrays"][name] for name in target]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), content["notes"]

    def close(self) -> None:
        """Waits for a save in flight."""
        self._manager.close()
