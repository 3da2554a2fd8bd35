"""Turns a config into the parts of a run: its data, its model, its phases and its trainer."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from vpc_jax.data import roles
from vpc_jax.data.augment import Augmentation
from vpc_jax.data.source import Source
from vpc_jax.data.views import View
from vpc_jax.errors import require
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.methods import Method
from vpc_jax.models import backbones, classifier, pretrained, warm_start
from vpc_jax.models.classifier import Classifier, Description
from vpc_jax.run_folder import RunFolder
from vpc_jax.training import loop, optimizers, plan
from vpc_jax.training.feeds import Feed

_LARGEST_SMALL_IMAGE = 64


def pick(cls: Any, group: ConfigDict) -> Any:
    """A dataclass from the config keys that have its fields' names."""
    return cls(**{field.name: group[field.name] for field in dataclasses.fields(cls)})


def _uses_outliers(config: ConfigDict, method: Method) -> bool:
    only_pretrains = config.train.pretrain_epochs and not config.train.epochs
    return not only_pretrains and any(stage.outliers for stage in method.stages)


def require_divisible(config: ConfigDict, method: Method, devices: int) -> None:
    sizes = {"train.batch_size": config.train.batch_size}
    if _uses_outliers(config, method):
        sizes["train.outlier_batch_size"] = config.train.outlier_batch_size
    common = math.gcd(*sizes.values())
    require(
        common % devices == 0,
        f"{devices} devices cannot share {' and '.join(f'{k}={n}' for k, n in sizes.items())}. "
        f"Use a number of devices that divides {common} or, in a new run, multiples of {devices}.",
    )


def data_keys(config: ConfigDict, method: Method) -> dict[str, Any]:
    """`config.data`, without outliers that the method would not use."""
    keys, train = config.data.to_dict(), config.train
    if not _uses_outliers(config, method):
        return {**keys, "outliers": ""}
    mines = train.mining or any(stage.refresh for stage in method.stages)
    require(
        train.outlier_batch_size and (keys["outliers"] or (train.make_outliers and not mines)),
        f"Method '{config.method.name}' trains on outliers. Set data.outliers and a "
        "train.outlier_batch_size above 0, or use method.name=ce.",
    )
    return keys


def open_data(config: ConfigDict, method: Method) -> roles.Roles:
    data, train = roles.assign(data_keys(config, method)), config.train
    for key, wanted in (("train.keep_best", train.keep_best), ("data.ood_val", data.ood_val)):
        require(
            data.val or not wanted,
            f"{key} needs ID validation data. Set data.val or data.val_fraction.",
        )
    require(
        data.val is not data.test or not (train.keep_best or config.eval.search),
        "Choosing on validation data needs other data to report on. Set data.test.",
    )
    require(
        data.val is not data.calibration,
        "Calibration needs its own images. Set data.calibration or data.calibration_fraction.",
    )
    return data


def _digest(model: nnx.Module) -> str:
    """Of a sample of the weights, to tell starting points apart wherever they lie."""
    arrays = (np.ravel(v.get_value())[::97] for v in classifier.variables(model).values())
    return f"weights {hashlib.sha256(np.concatenate(list(arrays))).hexdigest()[:12]}"


def build_model(
    config: ConfigDict, method: Method, data: roles.Roles, is_new: bool
) -> tuple[Classifier, Description, dict[str, str]]:
    """The model at step 0, its description, and what identifies the weights it started from."""
    keys, origins = config.model, {}
    shared = ("image_size", "crop_fraction", "mean", "std", "dropout", "activation", "projector")
    description = Description(
        keys.name,
        method.head,
        data.train.class_names or (),
        large=keys.image_size > _LARGEST_SMALL_IMAGE,
        **{name: keys[name] for name in shared},
    )
    checkpoint = pretrained.load(keys.name) if pretrained.is_checkpoint(keys.name) else None
    if checkpoint:
        description = warm_start.described_as(description, checkpoint)
    model = Classifier(description, config.seed, classifier.backbone_dtype(keys.dtype), keys.remat)
    if checkpoint:
        warm_start.start_from(model, checkpoint)
        origins["model.name"] = _digest(model.backbone)
    if keys.init:
        folder = RunFolder(keys.init)
        earlier, before = folder.load_model(), folder.load_description()
        if is_new:
            warm_start.require_same_network(description, before, keys.frozen)
        classes = tuple(before.class_names)
        warm_start.continue_from(model, earlier, classes == description.class_names, keys.init)
        origins["model.init"] = _digest(earlier)
    require(
        origins or not keys.frozen,
        "model.frozen needs trained weights. Name a pretrained model, or set model.init.",
    )
    require(
        not (keys.frozen and (keys.projector or any(stage.views for stage in method.stages))),
        f"model.frozen trains on features alone, which rules out model.projector and methods that "
        f"change images. This is '{config.method.name}'. Set model.frozen=false.",
    )
    return model, description, origins


def scorer_maker(config: ConfigDict, description: Description, mesh: Mesh) -> Callable[..., Scorer]:
    return functools.partial(
        Scorer,
        view=View(description.image_size, description.crop_fraction),
        settings=pick(Settings, config.eval),
        batch_size=config.eval.batch_size,
        mesh=mesh,
    )


def phases(config: ConfigDict, method: Method, data: roles.Roles) -> list[plan.Phase]:
    train = config.train
    return plan.lay_out(
        method,
        pick(optimizers.Recipe, train),
        num_images=len(data.train),
        batch_size=train.batch_size,
        outlier_batch_size=train.outlier_batch_size,
        epochs=train.epochs,
        steps=train.steps,
        pretrain_epochs=train.pretrain_epochs,
        pretrain_learning_rate=train.pretrain_learning_rate,
        mining_keep=train.mining_keep if train.mining else None,
    )


def embedded(data: roles.Roles, scorer: Scorer) -> roles.Roles:
    """Gives the sets that training reads their features, so that each is embedded once."""
    val = data.val and scorer.embed(data.val)
    test = val if val and data.test is data.val else data.test
    outliers = data.outliers and scorer.embed(data.outliers)
    return dataclasses.replace(
        data, train=scorer.embed(data.train), outliers=outliers, val=val, test=test
    )


def build_trainer(
    config: ConfigDict,
    method: Method,
    data: roles.Roles,
    model: Classifier,
    phases: list[plan.Phase],
    make_scorer: Callable[..., Scorer],
    mesh: Mesh,
) -> loop.Trainer:
    view, dim = View(config.model.image_size, config.model.crop_fraction), model.backbone.dim
    augmentation, shape = pick(Augmentation, config.augment), (view.size, view.size, 3)
    if config.model.frozen:
        model, augmentation, shape = nnx.clone(model), Augmentation(0, flip=False), (dim,)  # type: ignore[assignment]
        model.backbone = backbones.Absent(dim)

    def feed(source: Source) -> Feed:
        keys = config.data
        return Feed(source, view, mesh, keys.resident_gb, keys.workers, config.augment.min_area)

    classes = len(data.train.class_names or ())
    return loop.Trainer(
        model=model,
        method_state=method.init_state(classes, dim) if method.init_state else None,
        phases=phases,
        inliers=feed(roles.balanced(data.train) if config.train.balance else data.train),
        outliers=feed(data.outliers) if data.outliers else None,
        selection=data.val if config.train.keep_best else None,
        augmentation=augmentation,
        # Settings that may change on resume must not steer mining or the choice of an epoch.
        make_scorer=functools.partial(make_scorer, settings=Settings()),
        input_shape=shape,
        seed=config.seed,
        mesh=mesh,
    )
