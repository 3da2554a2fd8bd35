"""Memory and traffic of the ImageNet step, read off the program compiled for 8 CPU devices.

python benchmarks/pod.py
"""

import math
import re

import jax
from timing import heading, row

from vpc_jax import mesh
from vpc_jax.training import rehearsal

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
heading("network", "images a chip", "remat", "state, GB", "scratch, GB", "all-reduced, MB", "GFLOP")
for name in ("resnet50", "vit_b16"):
    for remat in (False, True):
        program = rehearsal.traced(name, mesh.create(), 8 * 32, remat).lower().compile()
        memory = program.memory_analysis()
        reduced = " ".join(re.findall(r"= (.*?) all-reduce\(", program.as_text()))
        shapes = re.findall(r"\[([\d,]+)\]", reduced)
        values = sum(math.prod(map(int, shape.split(","))) for shape in shapes)
        sizes = memory.argument_size_in_bytes / 1e9, memory.temp_size_in_bytes / 1e9
        flop = program.cost_analysis()["flops"] / 1e9
        row(name, 64, remat, *(f"{x:.2f}" for x in sizes), f"{4 * values / 1e6:.0f}", f"{flop:.0f}")
