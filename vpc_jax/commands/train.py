"""`train`: check the input, train or resume, evaluate and report."""

import json
import time
from typing import Any

from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from vpc_jax import code_digest, detectors, files, identity
from vpc_jax import config as configs
from vpc_jax import mesh as meshes
from vpc_jax.commands import analyze, assembly
from vpc_jax.commands.assembly import pick
from vpc_jax.commands.evaluate import keep_added_sets, publish
from vpc_jax.data import downloads, folders, roles
from vpc_jax.errors import require
from vpc_jax.evaluation import fitting, protocols
from vpc_jax.evaluation.evaluate import describe, evaluate
from vpc_jax.run_folder import RunFolder
from vpc_jax.training import loop


def _require_same_run(
    folder: RunFolder, shaping: dict[str, Any], code: dict[str, str], source: bytes | None
) -> None:
    if (saved := folder.saved_identity()) is None:
        return
    # Digests of another version cannot be compared. The config file's copy stands in, once.
    comparable = folder.read(folder.config).get("digest_version") == code_digest.VERSION
    if not comparable and folder.load_config_source() == source:
        saved |= code
    changes = identity.differences(saved, shaping)
    require(
        not changes,
        f"{folder} holds another run: {'; '.join(changes[:6])}. "
        "Undo that to resume it, or use another --workdir.",
    )


def _require_readable(data: roles.Roles) -> None:
    own = [data.train, data.val, data.calibration, data.test]
    sources = [*own, data.outliers, *data.ood.values(), *data.ood_val.values()]
    wholes = {s.name: s.whole() for s in sources if s and s.has_files}
    for source in wholes.values():
        if not source.name.startswith("catalogue:"):
            folders.require_readable(source)


def _detector_plan(config: ConfigDict, score: str) -> fitting.Plan:
    listed = config.eval.detectors.replace(",", " ").split()
    named = [score, *(name for name in listed if name != "auto")]
    settings = {name: dict(config.eval.get(name, {})) for name in [*detectors.KINDS, "odin"]}
    return fitting.Plan(
        named, "auto" in listed, settings, config.eval.bank_size, config.eval.search
    )


def prepare(config: ConfigDict) -> None:
    """`prepare`: downloads and converts the config's data, and trains nothing."""
    configs.validate(config)
    keys = assembly.data_keys(config, configs.method(config))
    downloads.ensure(roles.source_names(keys), keys["dir"], convert=True)
    print("The data is ready.")


def run(
    config: ConfigDict,
    workdir: str,
    config_source: bytes | None = None,
    code: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Returns the content of results.json. `code` is `identity.code`, if it was taken earlier."""
    configs.validate(config)
    code = code or identity.code(config)
    method, folder, mesh = configs.method(config), RunFolder(workdir), meshes.create()
    assembly.require_divisible(config, method, mesh.size)
    data = assembly.open_data(config, method)
    began = time.monotonic()
    is_new = folder.saved_identity() is None
    model, description, origins = assembly.build_model(config, method, data, is_new)
    shaping = identity.of(config, data) | code | origins
    _require_same_run(folder, shaping, code, config_source)

    plan = _detector_plan(config, config.eval.score or method.score)
    make_scorer = assembly.scorer_maker(config, description, mesh)
    fitting.check(make_scorer(model), data, plan)
    phases = assembly.phases(config, method, data)
    if is_new:
        _require_readable(data)
    if meshes.is_leader():
        print(files.encoded(roles.summary(data)).decode(), flush=True)
    if config.model.frozen:
        data = assembly.embedded(data, make_scorer(model))
    trainer = assembly.build_trainer(config, method, data, model, phases, make_scorer, mesh)
    if config.eval.track:
        frozen = make_scorer(model) if config.model.frozen else None
        trainer.observer = analyze.tracker(folder, data, frozen)
    trainer.check()

    multihost_utils.sync_global_devices("checked")
    with folder.locked():
        if meshes.is_leader():
            # Another run may have come and gone meanwhile.
            _require_same_run(folder, shaping, code, config_source)
            plain = json.loads(json.dumps(config.to_dict(), default=lambda _: "code"))
            marks = {"identity": shaping, "digest_version": code_digest.VERSION}
            folder.write(folder.config, plain | marks)
            if config_source is not None:
                files.write(folder.config_source, config_source)
        outcome = trainer.run(folder, pick(loop.Cadence, config.train), began)
        if config.model.frozen:
            outcome.model.backbone = model.backbone
        if meshes.is_leader():
            folder.save_model(outcome.model, description)
        began = time.monotonic()
        final, fit_notes = fitting.fit(make_scorer(outcome.model), data, plan)
        fit_seconds = time.monotonic() - began
        evaluation = evaluate(final, data, plan.named[0], pick(protocols.Protocol, config.eval))
        evaluation.results.update(
            train_seconds=round(outcome.train_seconds + fit_seconds, 2),
            fit_seconds=round(fit_seconds, 2),
            resumed_from=outcome.resumed_from,
            steps=phases[-1].stop,
            method=config.method.name,
            model=config.model.name,
            seed=config.seed,
            outliers=describe(data.outliers) if data.outliers else None,
            **fit_notes,
        )
        keep_added_sets(folder, evaluation, final, named_by_config=config.data.ood.keys())
        results = publish(folder, evaluation, final.detectors)  # First: the analysis may refuse.
        if config.eval.analyze or config.eval.track or config.eval.mixes:
            mixes = config.eval.mixes
            results["geometry"] = analyze.of_run(folder, final, data.test, data.ood, mixes)
            if meshes.is_leader():
                folder.write(folder.results, results)
        return results
