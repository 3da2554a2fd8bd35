"""Out-of-distribution detection on JAX. Every score is higher for OOD."""

from vpc_jax import detectors, geometry, losses, metrics, scores
from vpc_jax.errors import UserError
from vpc_jax.evaluation.predictor import load

__all__ = ["UserError", "detectors", "geometry", "load", "losses", "metrics", "scores"]
