"""`train`: check the input, train or resume, evaluate and report."""

import dataclasses
import functools
import json
import time
from typing import Any

from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from vpc_jax import config as configs
from vpc_jax import files, identity
from vpc_jax import mesh as meshes
from vpc_jax.commands.evaluate import keep_added_sets, publish
from vpc_jax.data import roles
from vpc_jax.data.augment import Augmentation
from vpc_jax.data.images import View
from vpc_jax.errors import require, require_known
from vpc_jax.evaluation import scorer
from vpc_jax.evaluation.evaluate import describe, evaluate
from vpc_jax.methods import Method
from vpc_jax.models import classifier
from vpc_jax.run_folder import RunFolder
from vpc_jax.training import loop, optimizers, plan
from vpc_jax.training.feeds import Feed


def _pick(cls: Any, group: ConfigDict) -> Any:
    """A dataclass from the config keys that have its fields' names."""
    return cls(**{field.name: group[field.name] for field in dataclasses.fields(cls)})


def _uses_outliers(method: Method) -> bool:
    return any(stage.outliers for stage in method.stages)


def _open_data(config: ConfigDict, method: Method, devices: int) -> roles.Roles:
    keys, train = config.data.to_dict(), config.train
    if _uses_outliers(method):
        require(
            keys["outliers"] and train.outlier_batch_size,
            f"Method '{config.method.name}' trains on outliers. Set data.outliers and a "
            "train.outlier_batch_size above 0, or use method.name=ce.",
        )
    else:
        keys["outliers"] = ""
    for key in ["batch_size", *["outlier_batch_size"] * _uses_outliers(method)]:
        require(
            train[key] % devices == 0,
            f"train.{key}={train[key]} cannot be split over {devices} devices. "
            f"Use a multiple, such as {train[key] + -train[key] % devices}.",
        )
    data = roles.assign(**keys)
    for key, wanted in (("train.keep_best", train.keep_best), ("data.ood_val", data.ood_val)):
        require(
            data.val or not wanted,
            f"{key} needs ID validation data. Set data.val or data.val_fraction.",
        )
    return data


def describe_model(config: ConfigDict, method: Method, data: roles.Roles) -> classifier.Description:
    keys = {k: config.model[k] for k in ("image_size", "crop_fraction", "mean", "std", "dropout")}
    return classifier.Description(
        config.model.name, method.head, data.train.class_names or (), **keys
    )


def build_trainer(
    config: ConfigDict, method: Method, data: roles.Roles, description: classifier.Description
) -> loop.Trainer:
    train, mesh = config.train, meshes.create()
    phases = plan.lay_out(
        method,
        _pick(optimizers.Recipe, train),
        num_images=len(data.train),
        batch_size=train.batch_size,
        outlier_batch_size=train.outlier_batch_size,
        epochs=train.epochs,
        steps=train.steps,
        pretrain_epochs=train.pretrain_epochs,
        pretrain_learning_rate=train.pretrain_learning_rate,
        mining_keep=train.mining_keep if train.mining else None,
    )
    dtype = classifier.backbone_dtype(config.model.dtype)
    model = classifier.Classifier(description, config.seed, dtype, config.model.remat)
    view = View(description.image_size, description.crop_fraction)
    sizes = len(description.class_names), model.backbone.dim
    return loop.Trainer(
        model=model,
        method_state=method.init_state(*sizes) if method.init_state else None,
        phases=phases,
        inliers=Feed(data.train, view, mesh),
        outliers=Feed(data.outliers, view, mesh) if data.outliers else None,
        selection=data.val if train.keep_best else None,
        augmentation=_pick(Augmentation, config.augment),
        make_scorer=functools.partial(
            scorer.Scorer,
            view=view,
            settings=scorer.Settings(),
            batch_size=config.eval.batch_size,
            mesh=mesh,
        ),
        image_size=description.image_size,
        seed=config.seed,
        mesh=mesh,
    )


def _require_same_run(folder: RunFolder, shaping: dict[str, Any]) -> None:
    saved = folder.saved_identity()
    changes = [] if saved is None else identity.differences(saved, shaping)
    require(
        not changes,
        f"{folder} holds another run: {'; '.join(changes[:6])}. "
        "Undo that to resume it, or use another --workdir.",
    )


def run(config: ConfigDict, workdir: str, config_source: bytes | None = None) -> dict[str, Any]:
    """Returns the content of results.json."""
    configs.validate(config)
    method, folder = configs.method(config), RunFolder(workdir)
    data = _open_data(config, method, meshes.create().size)
    shaping = identity.of(config, data)
    _require_same_run(folder, shaping)

    began, description = time.monotonic(), describe_model(config, method, data)
    trainer = build_trainer(config, method, data, description)
    score, settings = config.eval.score or method.score, _pick(scorer.Settings, config.eval)
    require_known("eval.score", score, scorer.names(trainer.model))
    trainer.check()

    multihost_utils.sync_global_devices("checked")
    with folder.locked():
        if meshes.is_leader():
            _require_same_run(folder, shaping)  # Another run may have come and gone meanwhile.
            plain = json.loads(json.dumps(config.to_dict(), default=identity.code_digest))
            folder.write(folder.config, {**plain, "identity": shaping})
            if config_source is not None:
                files.write(folder.config_source, config_source)
        outcome = trainer.run(folder, _pick(loop.Cadence, config.train), began)
        if meshes.is_leader():
            folder.save_model(outcome.model, description)
        final = trainer.make_scorer(outcome.model, settings=settings)  # type: ignore[call-arg]
        evaluation = evaluate(final, data, score)
        evaluation.results.update(
            train_seconds=round(outcome.train_seconds, 2),
            resumed_from=outcome.resumed_from,
            steps=trainer.phases[-1].stop,
            method=config.method.name,
            model=config.model.name,
            seed=config.seed,
            outliers=describe(data.outliers) if data.outliers else None,
            score_settings=dataclasses.asdict(settings),
        )
        keep_added_sets(folder, evaluation, final, named_by_config=config.data.ood.keys())
        return publish(folder, evaluation)
