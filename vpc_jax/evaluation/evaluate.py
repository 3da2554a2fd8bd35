"""Scores the sets of a run, and keeps results.json and scores.npz in step."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax.analysis import features as feature_analysis
from vpc_jax.data.roles import Roles
from vpc_jax.data.source import Source
from vpc_jax.data.views import View
from vpc_jax.evaluation import protocols
from vpc_jax.evaluation import results as figures
from vpc_jax.evaluation.protocols import Protocol
from vpc_jax.evaluation.scorer import Columns, Scorer, joined, vectors

_SAMPLE = 10_000  # Rows of a set whose features are analysed.
_WORST = 8
_THUMBNAIL = 64


def describe(source: Source) -> dict[str, Any]:
    return {"source": source.name, "images": len(source)}


def _scan(scorer: Scorer, source: Source) -> tuple[Columns, Columns]:
    """Every image's scores, and the features and true labels of a random sample."""
    rng, parts, sample = np.random.default_rng(0), [], []
    for batch in scorer.watched("score", source):
        kept = rng.random(len(batch["label"])) < _SAMPLE / len(source)
        parts.append(vectors(batch))
        sample.append({name: batch[name][kept] for name in ("features", "truth")})
    return joined(parts), joined(sample)


def _gallery(source: Source, view: View, badness: np.ndarray) -> Columns:
    worst = np.argsort(-badness, kind="stable")[:_WORST]
    pixels, _ = source.read(worst, view._replace(size=min(view.size, _THUMBNAIL)))
    return {"rows": source.rows, "worst": worst, "worst_pixels": np.array(pixels)}


@dataclasses.dataclass
class Evaluation:
    results: dict[str, Any]  # The content of results.json.
    scores: dict[str, Columns]  # The content of scores.npz.

    @property
    def protocol(self) -> Protocol:
        saved = self.results["protocol"]
        return Protocol(*(saved[field.name] for field in dataclasses.fields(Protocol)))

    def add(self, name: str, about: dict[str, Any], columns: Columns, portrait: Columns) -> None:
        results, test = self.results, self.scores["test"]
        results["ood_sets"][name] = about
        self.scores |= {f"ood/{name}": columns, f"portrait/ood/{name}": portrait}
        for score, sets in figures.detection(test, {name: columns}).items():
            results["scores"][score].update(sets)
        for score, bounds in figures.intervals(test, columns, self.protocol.bootstrap).items():
            results["intervals"].setdefault(score, {})[name] = bounds
        results["groups"] = self.protocol.groups(results["scores"])

    def add_sources(self, scorer: Scorer, sets: Mapping[str, Source], added: bool = False) -> None:
        """`added` marks sets that come from `eval`, and not from the config."""
        for name, whole in sets.items():
            source = self.protocol.choose(whole, self.results["test"]["images"])
            columns, sample = _scan(scorer, source)
            statistics, portrait = feature_analysis.portrait(scorer.head, sample["features"])
            badness = -columns[self.results["default_score"]]
            portrait |= _gallery(source, scorer.view, badness)
            about = {
                **describe(source),
                "available": len(whole),
                "added": added,
                "features": statistics,
            }
            self.add(name, about, columns, portrait)


def evaluate(scorer: Scorer, data: Roles, default_score: str, protocol: Protocol) -> Evaluation:
    """One pass over each set."""
    (test, sample), on_test = _scan(scorer, data.test), data.calibration is data.test
    calibration = test if on_test else scorer(data.calibration)
    statistics, portrait = feature_analysis.portrait(scorer.head, **sample)
    portrait |= _gallery(data.test, scorer.view, test[default_score])
    results: dict[str, Any] = {
        "accuracy": figures.accuracy(test),
        "default_score": default_score,
        "scores": figures.detection(test, {}),
        "intervals": {},
        "groups": {},
        "protocol": {**dataclasses.asdict(protocol), **protocols.CONVENTIONS},
        "test": {**describe(data.test), "features": statistics},
        "ood_sets": {},
        "calibration": {**describe(data.calibration), "is_test_set": on_test},
        "collapse": feature_analysis.collapse(scorer.head, **sample),
        "score_settings": dataclasses.asdict(scorer.settings),
        "detectors": {name: detector.settings for name, detector in scorer.detectors.items()},
        "odin": scorer.odin,
        "versions": figures.versions(),
    }
    if not on_test:  # A rate measured on the images that set it would say nothing.
        rates = figures.false_alarms(calibration[default_score], test[default_score])
        results["calibration"]["false_alarms_on_test"] = rates
    if data.val is not None:
        val = test if data.val is data.test else scorer(data.val)
        results["validation"] = {
            **describe(data.val),
            "accuracy": figures.accuracy(val),
            "scores": figures.detection(val, {k: scorer(s) for k, s in data.ood_val.items()}),
        }
    scores = {"test": test, "calibration": calibration, "portrait/test": portrait}
    evaluation = Evaluation(results, scores)
    evaluation.add_sources(scorer, data.ood)
    return evaluation
