"""`eval`: add OOD sets to a finished run, and write its results and report."""

from collections.abc import Iterable, Mapping
from typing import Any

from jax.experimental import multihost_utils

from vpc_jax import detectors, files
from vpc_jax import mesh as meshes
from vpc_jax.data import roles
from vpc_jax.evaluation.evaluate import Evaluation
from vpc_jax.evaluation.predictor import scorer_of
from vpc_jax.evaluation.scorer import Scorer
from vpc_jax.report import page, table
from vpc_jax.run_folder import RunFolder

_SETTINGS = ("score_settings", "detectors", "odin", "bank_size", "protocol", "default_score")


def _load(folder: RunFolder) -> Evaluation:
    return Evaluation(folder.read(folder.results), folder.load_scores())


def keep_added_sets(
    folder: RunFolder, evaluation: Evaluation, scorer: Scorer, named_by_config: Iterable[str]
) -> None:
    """Carries over the sets that `eval` added. They are scored again only if settings changed."""
    if not (folder.results.exists() and folder.scores.exists()):
        return
    before, now = _load(folder), files.as_json(evaluation.results)
    for name, about in before.results["ood_sets"].items():
        if name in named_by_config or not about["added"]:
            continue
        if all(before.results[key] == now[key] for key in _SETTINGS):
            arrays = (before.scores[f"{kind}/{name}"] for kind in ("ood", "portrait/ood"))
            evaluation.add(name, about, *arrays)
        else:
            directory = folder.read(folder.config)["data"]["dir"]
            evaluation.add_sources(
                scorer, roles.open_named({name: about["source"]}, directory), added=True
            )


def publish(
    folder: RunFolder,
    evaluation: Evaluation,
    fitted: Mapping[str, detectors.Detector] | None = None,
) -> dict[str, Any]:
    multihost_utils.sync_global_devices("evaluated")  # No host is still reading the old results.
    results = evaluation.results
    if meshes.is_leader():
        if fitted:
            detectors.save(fitted, folder.detectors)
        folder.save_scores(evaluation.scores)
        folder.write(folder.results, results)
        names, log = folder.load_description().class_names, folder.load_metrics()
        files.write(
            folder.report, page.render(folder.path.name, results, evaluation.scores, names, log)
        )
        print(f"{table.text(results)}\n\nReport: {folder.report}")
    return results


def run(workdir: str, ood: Mapping[str, str]) -> dict[str, Any]:
    """Needs only the run folder and the new sets. A known name gets the new set's figures."""
    folder = RunFolder(workdir)
    config = folder.read(folder.config)
    sets = roles.open_named(ood, config["data"]["dir"])
    with folder.locked():
        evaluation = _load(folder)
        scorer = scorer_of(folder, evaluation.results["scores"], config["eval"]["batch_size"])
        evaluation.add_sources(scorer, sets, added=True)
        return publish(folder, evaluation)
