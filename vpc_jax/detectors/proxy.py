"""The proxy detector: a classifier of sorted logits that is trained with no outlier at all.

An ID image's other logits look like an OOD image's. So a held-out ID vector whose top entry is
replaced by one of those stands in for OOD. The score is the probability of OOD; decide at 0.5.
"""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from vpc_jax import scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require


def _shape(logits: Any) -> Any:
    """Sorted and centred. Real logits sum to about 0, which must not give the stand-ins away."""
    return scores.namespace(logits).sort(logits - logits.mean(-1, keepdims=True), axis=-1)


def _fit(data: TrainingSet, penalty: float = 0.3) -> State:
    """Logistic regression, with `penalty`·‖w‖²/2 added to the mean loss on unit-scale inputs."""
    require(data.held_out_logits is not None, "proxy needs the logits of held-out ID data.")
    real = _shape(data.held_out_logits)
    require(penalty > 0 and real.std() > 0, "proxy needs a penalty above 0, and logits that vary.")
    stand_ins, count, scale = real.copy(), len(real), real.std()
    stand_ins[:, -1] = np.random.default_rng(0).choice(real[:, :-1].ravel(), count)
    x, is_ood = np.concatenate([real, _shape(stand_ins)]) / scale, np.repeat([0, 1], count)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        w, odds = theta[1:], x @ np.float32(theta[1:]) + theta[0]
        errors = np.float32(scipy.special.expit(odds) - is_ood) / len(x)
        value = np.mean(np.logaddexp(0, odds) - is_ood * odds) + penalty * w @ w / 2
        return value, np.append(errors.sum(), errors @ x + penalty * w)

    theta = scipy.optimize.minimize(loss, np.zeros(1 + x.shape[1]), jac=True, method="L-BFGS-B").x
    return {"direction": theta[1:] / scale, "offset": float(theta[0])}


def _score(state: State, z: Any, f: Any) -> Any:
    return 1 / (1 + scores.namespace(f).exp(-(_shape(f) @ state["direction"] + state["offset"])))


PROXY = Kind(_fit, _score, "f", ("held_out",))
