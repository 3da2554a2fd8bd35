"""Process-wide settings for the command line. Importing the package changes none of them."""

import ctypes
import logging
import os
import platform
import threading
import time
import warnings
from pathlib import Path

import jax
from PIL import Image

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GRACE_SECONDS = 10


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks instead of returning them to the kernel.

    On a CPU, XLA allocates its scratch space anew for each call, and would otherwise take a page
    fault for every 4 kB of it in every step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            mallopt(option, value)


def join(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins the other hosts. Without a coordinator, JAX asks the cluster: TPU, GKE or Slurm."""
    if coordinator is None:
        jax.distributed.initialize()
        return
    local = coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if local else None,
    )


def limit_exit_wait(status: int) -> None:
    """At exit JAX waits for all hosts, and then aborts. After a fault here they may never come."""

    def watch() -> None:
        threading.main_thread().join()
        time.sleep(_GRACE_SECONDS)  # For hosts that meet the same fault to report it.
        os._exit(status)

    if jax.distributed.is_initialized():
        threading.Thread(target=watch, daemon=True).start()


def configure() -> None:
    """Switches on the persistent compile cache, and tunes a CPU's allocator."""
    os.environ.setdefault("EPATH_USE_TF", "0")  # Buckets go through gcsfs, with TensorFlow or not.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have our own limit.
    logging.getLogger("absl").setLevel(logging.ERROR)  # tfds warns of each set not yet prepared.
    if jax.config.jax_compilation_cache_dir is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", os.fspath(cache / "vpc_jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if jax.default_backend() == "cpu":
        keep_freed_memory()
        # A cached CPU program may order its collectives unlike a fresh one, and hosts then hang.
        if jax.process_count() > 1:
            jax.config.update("jax_enable_compilation_cache", False)
