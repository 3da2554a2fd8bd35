"""Fits a run's post-hoc detectors, all from one pass over its training images."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vpc_jax import detectors
from vpc_jax.data.roles import Roles
from vpc_jax.detectors import KINDS, TrainingSet, odin, search
from vpc_jax.errors import UserError, require, require_known
from vpc_jax.evaluation.scorer import Scorer
from vpc_jax.models.heads import LinearHead

_HELD_OUT = 10_000


@dataclasses.dataclass(frozen=True)
class Plan:
    """`named` detectors must work. With `auto`, all others that suit the model join them."""

    named: Sequence[str]
    auto: bool
    settings: Mapping[str, Mapping[str, Any]]
    bank_size: int
    search: bool

    def candidates(self, scorer: Scorer) -> list[str]:
        own, linear = scorer.own_scores, isinstance(scorer.head, LinearHead)

        def suits(needs: Sequence[str]) -> bool:
            return self.auto and "outliers" not in needs and (linear or "head" not in needs)

        return [n for n, k in KINDS.items() if n not in own and (n in self.named or suits(k.needs))]


def _empty(scorer: Scorer, names: Sequence[str], bank_size: int) -> TrainingSet:
    head = scorer.head.class_weights() if isinstance(scorer.head, LinearHead) else ()
    return TrainingSet({need for name in names for need in KINDS[name].needs}, bank_size, *head)


def check(scorer: Scorer, data: Roles, plan: Plan) -> None:
    """Refuses before training what would fail after it, by fitting on random features."""
    for name in plan.named:
        require_known("eval.score or detector", name, {*scorer.own_scores, *KINDS, "odin"})
    require(
        not plan.search or (data.val and data.ood_val),
        "eval.search needs validation data. Set data.val_fraction and data.ood_val.NAME=SOURCE.",
    )
    require(plan.settings["odin"]["temperature"] > 0, "eval.odin.temperature must be above 0.")
    for name in plan.candidates(scorer):
        needs, rng = KINDS[name].needs, np.random.default_rng(0)
        require(data.outliers or "outliers" not in needs, f"{name} needs data.outliers.")
        require(
            data.val or "held_out" not in needs or name not in plan.named,
            f"{name} needs held-out ID data. Set data.val or data.val_fraction.",
        )
        trial = _empty(scorer, [name], plan.bank_size)
        require(trial.weights is not None or "head" not in needs, f"{name} needs a linear head.")
        if plan.settings[name] != KINDS[name].defaults:
            z = rng.random((min(len(data.train), plan.bank_size), scorer.dim), np.float32)
            trial.outliers, trial.held_out_logits = z[:9], z[:9, :2]
            trial.add(z, np.arange(len(z)) % 2, z[:, :2])
            detectors.fit_on(name, trial, **plan.settings[name])


def _gather(scorer: Scorer, data: Roles, names: Sequence[str], bank_size: int) -> TrainingSet:
    gathered = _empty(scorer, names, bank_size)
    if "outliers" in gathered.needs and data.outliers:
        gathered.outliers = scorer(data.outliers.sample(bank_size), True)["features"]
    if "held_out" in gathered.needs and data.val:
        gathered.held_out_logits = scorer(data.val.sample(_HELD_OUT), True)["logits"]
    if set(gathered.needs) - {"head", "held_out"}:
        for batch in scorer.watched("fit detectors on", data.train):
            with scorer.between_batches():
                gathered.add(batch["features"], batch["truth"], batch["logits"])
    return gathered


def fit(scorer: Scorer, data: Roles, plan: Plan) -> tuple[Scorer, dict[str, Any]]:
    """The scorer with its detectors, and the keys of results.json about them. Sees no test data."""
    names = plan.candidates(scorer)
    gathered = _gather(scorer, data, names, plan.bank_size)
    validation = [data.val, *data.ood_val.values()] if plan.search and data.val else []
    seen = [scorer(source, with_features=True) for source in validation]

    def validation_scores(name: str, tried: dict[str, Any]) -> list[np.ndarray]:
        if name == "odin":
            return [scorer.but(odin=tried)(source)["odin"] for source in validation]
        detector = detectors.fit_on(name, gathered, **{**plan.settings[name], **tried})
        return [detector(columns["features"], columns["logits"]) for columns in seen]

    searches = {}

    def settle(name: str, grid: Mapping[str, Any]) -> dict[str, Any]:
        if not (plan.search and grid):
            return dict(plan.settings[name])
        searches[name] = search.best_settings(grid, functools.partial(validation_scores, name))
        return {**plan.settings[name], **searches[name]["chosen"]}

    fitted, left_out = {}, {}
    for name in names:
        try:
            require(
                name in plan.named or "sign" not in KINDS[name].needs or gathered.lowest >= 0,
                "It assumes features that are not negative.",
            )
            fitted[name] = detectors.fit_on(name, gathered, **settle(name, KINDS[name].grid))
        except UserError as reason:
            if name in plan.named:
                raise
            left_out[name] = str(reason)
    with_odin = settle("odin", odin.GRID) if "odin" in plan.named else None
    notes = {"bank_size": plan.bank_size, "search": searches, "detectors_left_out": left_out}
    return scorer.but(detectors=fitted, odin=with_odin), notes
