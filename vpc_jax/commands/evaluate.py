"""`eval`: add OOD sets to a finished run, and write its results and report."""

from collections.abc import Iterable, Mapping
from typing import Any

from jax.experimental import multihost_utils

from vpc_jax import files
from vpc_jax import mesh as meshes
from vpc_jax.data import roles
from vpc_jax.data.images import View
from vpc_jax.evaluation.evaluate import Evaluation
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.report import page, table
from vpc_jax.run_folder import RunFolder


def _load(folder: RunFolder) -> Evaluation:
    return Evaluation(folder.read(folder.results), folder.load_scores())


def keep_added_sets(
    folder: RunFolder, evaluation: Evaluation, scorer: Scorer, named_by_config: Iterable[str]
) -> None:
    """Carries over the sets that `eval` added. They are scored again only if settings changed."""
    if not (folder.results.exists() and folder.scores.exists()):
        return
    before = _load(folder)
    for name, columns in before.ood_scores().items():
        about = before.results["ood_sets"][name]
        if name in named_by_config:
            continue
        if before.results["score_settings"] == evaluation.results["score_settings"]:
            evaluation.add(name, about, columns)
        else:
            evaluation.add_sources(scorer, roles.open_named({name: about["source"]}))


def publish(folder: RunFolder, evaluation: Evaluation) -> dict[str, Any]:
    multihost_utils.sync_global_devices("evaluated")  # No host is still reading the old results.
    results, score = evaluation.results, evaluation.results["default_score"]
    if meshes.is_leader():
        folder.save_scores(evaluation.scores)
        folder.write(folder.results, results)
        inliers = evaluation.scores["test"][score]
        ood = {name: columns[score] for name, columns in evaluation.ood_scores().items()}
        html = page.render(folder.path.name, results, inliers, ood, folder.load_metrics())
        files.write(folder.report, html)
        print(f"{table.text(results)}\n\nReport: {folder.report}")
    return results


def run(workdir: str, ood: Mapping[str, str]) -> dict[str, Any]:
    """Needs only the run folder and the new sets. A known name gets the new set's figures."""
    folder = RunFolder(workdir)
    config, description = folder.read(folder.config), folder.load_description()
    sets = roles.open_named(ood, config["data"]["dir"])
    with folder.locked():
        evaluation = _load(folder)
        scorer = Scorer(
            folder.load_model(),
            View(description.image_size, description.crop_fraction),
            Settings(**evaluation.results["score_settings"]),
            config["eval"]["batch_size"],
            meshes.create(),
        )
        evaluation.add_sources(scorer, sets)
        return publish(folder, evaluation)
