"""Config defaults, loading, overrides and validation."""

import ast
import inspect
import math
import os
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vpc_jax import methods
from vpc_jax.errors import UserError, require, require_known

FREE_ON_RESUME = (
    "eval.",
    "model.remat",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
)
# Groups whose keys the user names.
_OPEN_GROUPS = ("data.ood", "data.ood_val", "method.custom")
_POSITIVE = (
    *("train.batch_size", "train.learning_rate", "train.log_every", "train.checkpoint_every"),
    *("train.keep_checkpoints", "train.mining_keep", "eval.batch_size", "model.crop_fraction"),
)
_BELOW_ONE = ("model.dropout", "data.val_fraction", "data.calibration_fraction", "train.momentum")
_UP_TO_ONE = ("model.crop_fraction", "train.warmup", "train.mining_keep", "augment.outlier_share")
_ANY_SIGN = ("eval.alpha", "eval.beta")
_CHOICES = {
    "train.optimizer": ("sgd", "muon", "adamw"),
    "train.schedule": ("cosine", "linear"),
    "augment.fill": ("black", "reflect"),
    "eval.norm": ("1", "2"),
}


def _options(builder: Any) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(builder).parameters.items()}


def default() -> ConfigDict:
    """The paper's one-stage CIFAR recipe, without data. docs/configuration.md explains each key."""
    return ConfigDict(
        {
            "seed": 0,
            "method": {
                "name": "vpc",
                "custom": {},
                **{name: _options(builder) for name, builder in methods.BUILDERS.items()},
            },
            "model": {
                "name": "wrn40_2",
                "image_size": 32,
                "crop_fraction": 1.0,
                "mean": (125.3 / 255, 123.0 / 255, 113.9 / 255),
                "std": (63.0 / 255, 62.1 / 255, 66.7 / 255),
                "dropout": 0.3,
                "dtype": "auto",
                "remat": False,
            },
            "data": {
                "dir": "",
                "train": "",
                "test": "",
                "outliers": "",
                "val": "",
                "calibration": "",
                "val_fraction": 0.0,
                "calibration_fraction": 0.05,
                "ood": {},
                "ood_val": {},
            },
            "augment": {
                "shift": 4,
                "fill": "black",
                "flip": True,
                "outlier_share": 0.0,
                "outlier_sharpness": False,
            },
            "train": {
                "epochs": 150.0,
                "steps": 0,
                "batch_size": 128,
                "outlier_batch_size": 256,
                "optimizer": "sgd",
                "learning_rate": 0.07,
                "muon_learning_rate": 0.04,
                "momentum": 0.9,
                "weight_decay": 5e-4,
                "schedule": "cosine",
                "warmup": 0.0,
                "pretrain_epochs": 0.0,
                "pretrain_learning_rate": 0.1,
                "keep_best": False,
                "mining": False,
                "mining_keep": 0.5,
                "log_every": 50,
                "checkpoint_every": 1000,
                "keep_checkpoints": 2,
            },
            "eval": {
                "batch_size": 256,
                "score": "",
                "alpha": -1.0,
                "beta": 100.0,
                "norm": 2,
                "flip": False,
            },
        }
    )


def find(name: str) -> Path:
    """A config file by its path, or a packaged one by its name."""
    if os.path.isfile(name):
        return Path(name)
    package = Path(__file__).parent  # A wheel has configs/ inside it, a checkout beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    packaged = {path.stem: path for path in folder.glob("*.py")}
    short = name.removeprefix("configs/").removesuffix(".py")
    require(
        short in packaged,
        f"The config file {name} does not exist. Packaged configs: {', '.join(sorted(packaged))}.",
    )
    return packaged[short]


def load(name: str) -> ConfigDict:
    """What the `get_config()` of a config file returns."""
    path = find(name)
    try:
        namespace = runpy.run_path(os.fspath(path))
        require("get_config" in namespace, f"{path} must define get_config().")
        config = namespace["get_config"]()
    except UserError:
        raise
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error
    require(isinstance(config, ConfigDict), f"get_config() in {path} must return a ConfigDict.")
    return config


def flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values. A group that the user names stays whole."""
    for name, value in tree.items():
        key = prefix + name
        if not isinstance(value, Mapping | ConfigDict):
            yield key, value
        elif key in _OPEN_GROUPS:
            yield key, dict(value.items())
        else:
            yield from flatten(value, f"{key}.")


def _parse(key: str, text: str, like: Any) -> Any:
    if isinstance(like, str):
        return text
    try:
        value = ast.literal_eval(text.capitalize() if isinstance(like, bool) else text)
    except (ValueError, SyntaxError):
        value = None
    if isinstance(like, bool) and value in (0, 1):
        return bool(value)
    if (type(like), type(value)) in ((float, int), (tuple, list)):
        return type(like)(value)
    require(type(value) is type(like), f"{key} must be {_kind(like)}, not '{text}'.")
    return value


def _kind(like: Any) -> str:
    kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    return kinds.get(type(like), f"a {type(like).__name__} such as {like}")


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key."""
    group, _, name = key.rpartition(".")
    (config[group] if group else config)[name] = value


def override(config: ConfigDict, key: str, text: str) -> None:
    """Applies `--config.KEY=TEXT`."""
    if key.rpartition(".")[0] in ("data.ood", "data.ood_val"):
        assign(config, key, text)
        return
    current = dict(flatten(config))
    require_known("config key", key, current)
    assign(config, key, _parse(key, text, dict(flatten(default())).get(key, current[key])))


def validate(config: ConfigDict) -> None:
    """Refuses unknown keys and impossible values."""
    values, defaults = dict(flatten(config)), dict(flatten(default()))
    missing = sorted(defaults.keys() - values.keys())
    require(not missing, f"The config lacks {missing[:3]}. Start from vpc_jax.config.default().")
    own = tuple(f"method.{name}." for name in values["method.custom"])
    for key, value in values.items():
        if key.startswith(own):
            continue
        require_known("config key", key, defaults)
        if type(defaults[key]) in (int, float):
            require(math.isfinite(value), f"{key} must be finite, not {value}.")
            require(value >= 0 or key in _ANY_SIGN, f"{key} must be 0 or more, not {value}.")
    for key in _POSITIVE:
        require(values[key] > 0, f"{key} must be above 0.")
    for key in _BELOW_ONE:
        require(values[key] < 1, f"{key} must be below 1, not {values[key]}.")
    for key in _UP_TO_ONE:
        require(values[key] <= 1, f"{key} must be at most 1, not {values[key]}.")
    for key, choices in _CHOICES.items():
        require_known(key, str(values[key]), choices)
    require(
        len(values["model.mean"]) == len(values["model.std"]) == 3 and min(values["model.std"]) > 0,
        "model.mean and model.std need three numbers each, and std must be above 0.",
    )
    require(values["train.epochs"] or values["train.steps"], "Set train.epochs or train.steps.")


def method(config: ConfigDict) -> methods.Method:
    """The chosen method. An entry of `method.custom` is a Method, or a builder of one."""
    known = {**methods.BUILDERS, **config.method.custom}
    require_known("method.name", config.method.name, known)
    chosen = known[config.method.name]
    built = chosen(**config.method.get(config.method.name, {})) if callable(chosen) else chosen
    require(isinstance(built, methods.Method), "method.custom must hold vpc_jax.methods.Method.")
    return built
