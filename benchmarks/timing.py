"""Measurements that both sides take in the same way. Imports neither framework."""

import json
import resource
import statistics
import sys
import time

import numpy as np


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
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(request, *jobs):
    arguments = json.loads(request)
    job = {job.__name__: job for job in jobs}[arguments.pop("job")]
    print(json.dumps(job(**arguments)))
