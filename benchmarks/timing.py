"""Measurements that both sides take in the same way. Imports neither framework."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

_UNIT = 1 if sys.platform == "darwin" else 1024


def median(work, repeats):
    """Seconds per call, after one call to warm up."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def random_images(count, size):
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def scoring(score, size):
    """Images per second from a uint8 host array to host scores, by batch size."""
    rates = {}
    for count, repeats in ((1, 30), (256 if size <= 64 else 16, 2)):
        images = random_images(count, size)
        rates[count] = count / median(lambda images=images: score(images), repeats)
    return rates


def peak_host_bytes():
    return _UNIT * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def timed(work):
    """Seconds for one call, and its result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def child(*arguments):
    """Seconds and peak MB of a fresh Python process, or of the largest that it started."""
    command = [sys.executable, *map(str, arguments)]
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - began, _UNIT * usage.ru_maxrss / 1e6


def serve(request, *jobs):
    arguments = json.loads(request)
    job = {job.__name__: job for job in jobs}[arguments.pop("job")]
    print(json.dumps(job(**arguments)))
