"""Scores the sets of a run, and keeps results.json, scores.npz and the report in step."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax.data.roles import Roles
from vpc_jax.data.source import Source
from vpc_jax.evaluation import results as figures
from vpc_jax.evaluation.scorer import Scorer

_OOD = "ood/"
PROTOCOL = {
    "sets": "whole",
    "scores": "higher for OOD",
    "fpr95": "share of OOD accepted when 95% of ID is accepted",
    "fpr95_ood_positive": "share of ID rejected when 95% of OOD is rejected",
    "aupr": "average precision",
}


def describe(source: Source) -> dict[str, Any]:
    return {"source": source.name, "images": len(source)}


@dataclasses.dataclass
class Evaluation:
    results: dict[str, Any]  # The content of results.json.
    scores: dict[str, dict[str, np.ndarray]]  # The content of scores.npz.

    def ood_scores(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: self.scores[_OOD + name] for name in self.results["ood_sets"]}

    def add(self, name: str, about: dict[str, Any], columns: dict[str, np.ndarray]) -> None:
        self.results["ood_sets"][name], self.scores[_OOD + name] = about, columns
        for score, sets in figures.detection(self.scores["test"], {name: columns}).items():
            self.results["scores"][score].update(sets)

    def add_sources(self, scorer: Scorer, sets: Mapping[str, Source]) -> None:
        for name, source in sets.items():
            self.add(name, describe(source), scorer(source))


def evaluate(scorer: Scorer, data: Roles, default_score: str) -> Evaluation:
    """One pass over each set."""
    test, on_test = scorer(data.test), data.calibration is data.test
    calibration = test if on_test else scorer(data.calibration)
    results: dict[str, Any] = {
        "accuracy": figures.percent(np.mean(test["label"] == data.test.labels)),
        "default_score": default_score,
        "scores": figures.detection(test, {}),
        "protocol": PROTOCOL,
        "test": describe(data.test),
        "ood_sets": {},
        "calibration": {**describe(data.calibration), "is_test_set": on_test},
        "versions": figures.versions(),
    }
    if not on_test:  # A rate measured on the images that set it would say nothing.
        rates = figures.false_alarms(calibration[default_score], test[default_score])
        results["calibration"]["false_alarms_on_test"] = rates
    if data.val is not None:
        val = scorer(data.val)
        results["validation"] = {
            **describe(data.val),
            "accuracy": figures.percent(np.mean(val["label"] == data.val.labels)),
            "scores": figures.detection(val, {k: scorer(s) for k, s in data.ood_val.items()}),
        }
    evaluation = Evaluation(results, {"test": test, "calibration": calibration})
    evaluation.add_sources(scorer, data.ood)
    return evaluation
