"""The proxy detector: a classifier of sorted logits that is trained with no outlier at all.

An ID image's other logits look like an OOD image's. So a held-out ID vector whose top entry is
replaced by one of those stands in for OOD. The score is the probability of OOD; decide at 0.5.
"""

from typing import Any

import numpy as np

from vpc_jax import scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require


def _shape(logits: Any) -> Any:
    """Sorted and centred. Real logits sum to about 0, which must not give the stand-ins away."""
    return scores.namespace(logits).sort(logits - logits.mean(-1, keepdims=True), axis=-1)


def _fit(data: TrainingSet, penalty: float = 0.3) -> State:
    """Logistic regression, with `penalty`·‖w‖²/2 added to the mean loss on unit-scale inputs."""
    from sklearn.linear_model import LogisticRegression

    require(data.held_out_logits is not None, "proxy needs the logits of held-out ID data.")
    real = _shape(data.held_out_logits)
    require(penalty > 0 and real.std() > 0, "proxy needs a penalty above 0, and logits that vary.")
    stand_ins, count, scale = real.copy(), len(real), real.std()
    stand_ins[:, -1] = np.random.default_rng(0).choice(real[:, :-1].ravel(), count)
    classifier = LogisticRegression(C=1 / (2 * count * penalty), max_iter=1000)
    classifier.fit(np.concatenate([real, _shape(stand_ins)]) / scale, np.repeat([0, 1], count))
    return {"direction": classifier.coef_[0] / scale, "offset": float(classifier.intercept_[0])}


def _score(state: State, z: Any, f: Any) -> Any:
    return 1 / (1 + scores.namespace(f).exp(-(_shape(f) @ state["direction"] + state["offset"])))


PROXY = Kind(_fit, _score, "f", ("held_out",))
