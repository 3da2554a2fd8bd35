"""Detectors that read only the logits f. `vpc_jax.scores` has their formulas."""

from vpc_jax import scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require


def _energy(_: TrainingSet, temperature: float = 1.0) -> State:
    require(temperature > 0, "energy needs a temperature above 0.")
    return {"temperature": temperature}


def _gen(_: TrainingSet, gamma: float = 0.1, top: int = 100) -> State:
    require(gamma > 0 and top > 0, "gen needs gamma and top above 0.")
    return {"gamma": gamma, "top": top}


MSP = Kind(lambda _: {}, lambda state, z, f: scores.msp(f), "f")
MAX_LOGIT = Kind(lambda _: {}, lambda state, z, f: scores.max_logit(f), "f")
ENERGY = Kind(_energy, lambda state, z, f: scores.energy(f, state["temperature"]), "f")
GEN = Kind(
    _gen,
    lambda state, z, f: scores.gen(f, state["gamma"], state["top"]),
    "f",
    grid={"gamma": (0.01, 0.1, 0.5, 1, 2, 5, 10), "top": (10, 50, 100, 200, 500, 1000)},
)
