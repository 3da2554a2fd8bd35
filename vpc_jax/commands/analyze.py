"""`analyze`: the logit geometry of a run, of a pretrained model, or of saved logits."""

from collections.abc import Callable, Mapping
from typing import Any

from vpc_jax import files
from vpc_jax import mesh as meshes
from vpc_jax.analysis import logits, models
from vpc_jax.data import arrays, roles
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View
from vpc_jax.errors import UserError, require
from vpc_jax.evaluation.predictor import scorer_of
from vpc_jax.evaluation.scorer import BATCH_SIZE, Scorer, Settings
from vpc_jax.models import classifier, pretrained, warm_start
from vpc_jax.report import geometry_page
from vpc_jax.run_folder import FORMAT, RunFolder

_TRACKED_IMAGES = 2000


def _write(directory: files.Path, title: str, found: dict[str, Any]) -> dict[str, float]:
    if meshes.is_leader():
        directory.mkdir(parents=True, exist_ok=True)
        files.write_json(directory / "geometry.json", {"format": FORMAT, **found})
        files.write(directory / "geometry.html", geometry_page.render(title, found))
        print(f"{geometry_page.answer(found)}\n\nPage: {directory / 'geometry.html'}")
    return logits.headline(found)


def _of_model(
    scorer: Scorer, test: Source, ood: Mapping[str, Source], mixes: bool
) -> dict[str, Any]:
    found = {**models.geometry(scorer, test, ood), "class_names": test.class_names}
    return {**found, "mixes": models.mixes(scorer, test)} if mixes else found


def tracker(
    folder: RunFolder, data: roles.Roles, frozen: Scorer | None
) -> Callable[[int, Scorer], None]:
    """Records the three populations on a sample of each test set. Nothing is chosen by them.

    A `frozen` backbone embeds the samples once, since training holds only the head.
    """

    def sample(source: Source) -> Source:
        chosen = source.sample(_TRACKED_IMAGES)
        return frozen.embed(chosen) if frozen else chosen

    test, ood = sample(data.test), {name: sample(source) for name, source in data.ood.items()}

    def track(step: int, scorer: Scorer) -> None:
        try:
            found = models.geometry(scorer, test, ood)
        except UserError:  # An untrained model may get nothing right.
            return
        curves = {name: found[name]["curve"] for name in ("id_in", "id_out")}
        if ood:
            curves["ood"] = found["ood"][next(iter(ood))]["curve"]
        if meshes.is_leader():
            folder.tracking.mkdir(exist_ok=True)
            row = {"step": step, **logits.headline(found), "curves": curves}
            folder.write(folder.tracking / f"{step}.json", row)

    return track


def of_run(
    folder: RunFolder,
    scorer: Scorer,
    test: Source,
    ood: Mapping[str, Source],
    mixes: bool,
    output: str = "",
) -> dict[str, float]:
    tracked = sorted(map(folder.read, folder.tracking.glob("*.json")), key=lambda row: row["step"])
    found = {**_of_model(scorer, test, ood, mixes), "tracking": tracked}
    return _write(files.Path(output) if output else folder.path, folder.path.name, found)


def run(workdir: str, input: str, ood: Mapping[str, str], mixes: bool, output: str) -> None:
    """On the run's own test sets, unless others are given."""
    folder = RunFolder(workdir)
    keys, results = folder.read(folder.config)["data"], folder.read(folder.results)
    if input or keys["test"]:
        test = open_source(input or results["test"]["source"], keys["dir"])
        test = test.labelled(folder.load_description().class_names)
    else:
        test = roles.assign({**keys, "outliers": "", "ood": {}, "ood_val": {}}).test
    named = ood or {name: about["source"] for name, about in results["ood_sets"].items()}
    of_run(folder, scorer_of(folder), test, roles.open_named(named, keys["dir"]), mixes, output)


def _numbered_as_model(source: Source, count: int) -> Source:
    """A pretrained model's classes are ImageNet's, or else those of the source, in order."""
    names = source.class_names or ()
    if count == 1000 and 0 < len(names) < count:
        from vpc_jax.data import tfds_sets

        return source.labelled(sorted(tfds_sets.imagenet_classes()))
    require(len(names) in (0, count), f"{source.name} has {len(names)} classes, the model {count}.")
    return source.labelled(names or list(map(str, range(count))))


def run_pretrained(name: str, input: str, ood: Mapping[str, str], mixes: bool, output: str) -> None:
    checkpoint, view = pretrained.load(name), View(224, 0.875)
    if (head := checkpoint.classifier()) is None:
        raise UserError(f"{name} has no classifier, and so no logits.")
    test = _numbered_as_model(open_source(input), len(head[1]))
    blank = classifier.Description("", {"kind": "linear"}, test.class_names or (), *view)
    model = classifier.Classifier(warm_start.described_as(blank, checkpoint))
    warm_start.start_from(model, checkpoint)
    scorer = Scorer(model, view, Settings(), BATCH_SIZE, meshes.create())
    _write(files.Path(output), name, _of_model(scorer, test, roles.open_named(ood), mixes))


def run_logits(path: str, output: str) -> None:
    content = arrays.read_all(path)
    require(
        {"logits", "labels"} <= content.keys(),
        f"{path} needs the arrays 'logits' and 'labels', and one 'ood_NAME' for each OOD set. "
        f"It has: {', '.join(content)}.",
    )
    ood = {key.removeprefix("ood_"): x for key, x in content.items() if key.startswith("ood_")}
    known = {"logits", "labels", "class_names", *(f"ood_{name}" for name in ood)}
    if unused := sorted(content.keys() - known):
        print(f"Left out, as their names do not begin with ood_: {', '.join(unused)}")
    found = logits.geometry(content["logits"], content["labels"], ood)
    names = content.get("class_names")
    if names is not None and names.shape == (found["classes"],):
        found["class_names"] = names.astype(str).tolist()
    _write(files.Path(output), files.Path(path).name, found)
