"""Config defaults, loading, overrides and validation."""

import ast
import dataclasses
import inspect
import math
import os
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from vpc_jax import detectors, local_imports, methods
from vpc_jax.detectors import odin
from vpc_jax.errors import UserError, require, require_known
from vpc_jax.evaluation import protocols

FREE_ON_RESUME = (
    "eval.",
    "model.remat",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.profile_steps",
    "data.workers",
    "data.resident_gb",
)
# Groups whose keys the user names.
_OPEN_GROUPS = ("data.ood", "data.ood_val", "method.custom")
_POSITIVE = (
    *("train.batch_size", "train.learning_rate", "train.log_every", "train.checkpoint_every"),
    *("train.keep_checkpoints", "train.mining_keep", "eval.batch_size", "model.crop_fraction"),
    *("eval.bank_size", "augment.min_area", "model.image_size"),
)
_BELOW_ONE = ("model.dropout", "data.val_fraction", "data.calibration_fraction", "train.momentum")
_UP_TO_ONE = (
    "model.crop_fraction",
    "train.warmup",
    "train.mining_keep",
    "augment.outlier_share",
    "augment.min_area",
)
_ANY_SIGN = ("eval.alpha", "eval.beta", "method.energy_oe.m_in", "method.energy_oe.m_out")
_CHOICES = {
    "train.optimizer": ("sgd", "muon", "adamw", "lars"),
    "train.schedule": ("cosine", "linear"),
    "augment.fill": ("black", "reflect"),
    "eval.norm": ("1", "2"),
    "eval.dtype": ("auto", "bfloat16", "float32"),
    "eval.protocol": protocols.NAMES,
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
                "dropout": placeholder(float),
                "activation": "relu",
                "projector": 0,
                "init": "",
                "frozen": False,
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
                "resident_gb": 2.0,
                "workers": 0,
            },
            "augment": {
                "shift": 4,
                "fill": "black",
                "flip": True,
                "min_area": 1.0,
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
                "clip_norm": 0.0,
                "pretrain_epochs": 0.0,
                "pretrain_learning_rate": 0.1,
                "keep_best": False,
                "mining": False,
                "mining_keep": 0.5,
                "make_outliers": False,
                "balance": False,
                "profile_steps": 0,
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
                "dtype": "auto",
                "detectors": "auto",
                "bank_size": 50_000,
                "search": False,
                "odin": odin.DEFAULTS,
                # A head's own energy has no settings.
                **{
                    n: k.defaults
                    for n, k in detectors.KINDS.items()
                    if k.defaults and n != "energy"
                },
                **dataclasses.asdict(protocols.Protocol()),
                "analyze": False,
                "track": False,
                "mixes": False,
            },
        }
    )


def find(name: str) -> Path:
    """A config file by its path, or a packaged one by its name."""
    if os.path.isfile(name):
        return Path(name)
    package = Path(__file__).parent  # A wheel has configs/ inside it, a checkout beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    packaged = {p.relative_to(folder).with_suffix("").as_posix(): p for p in folder.rglob("*.py")}
    short = name.removeprefix("configs/").removesuffix(".py")
    require(
        short in packaged,
        f"The config file {name} does not exist. Packaged configs: {', '.join(sorted(packaged))}.",
    )
    return packaged[short]


def call(name: str, function: str) -> Any:
    """What a function of a config file returns. The file may import those beside it."""
    path = find(name)
    try:
        with local_imports.beside(path):
            namespace = runpy.run_path(os.fspath(path))
            require(function in namespace, f"{path} must define {function}() for this command.")
            return namespace[function]()
    except UserError:
        raise
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error


def load(name: str) -> ConfigDict:
    """What the `get_config()` of a config file returns."""
    config = call(name, "get_config")
    require(isinstance(config, ConfigDict), f"get_config() in {name} must return a ConfigDict.")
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
    like = 0.0 if like is None else like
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


def _like(config: ConfigDict, key: str) -> Any:
    """A value of the key's type. A custom method's options are its builder's arguments."""
    if key.rpartition(".")[0] in ("data.ood", "data.ood_val"):
        return ""
    known = dict(flatten(config))
    for name, builder in config.method.custom.items():
        options = _options(builder) if callable(builder) else {}
        known = {f"method.{name}.{option}": x for option, x in options.items()} | known
    require_known("config key", key, known)
    return dict(flatten(default())).get(key, known[key])


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key."""
    *groups, name = key.split(".")
    try:
        for group in groups:
            if group not in config:
                config[group] = {}
            config = config[group]
        config[name] = value
    except TypeError as error:
        raise UserError(f"Cannot set {key} to {value!r}. Check the key and the type.") from error


def override(config: ConfigDict, key: str, text: str) -> None:
    """Applies `--config.KEY=TEXT`."""
    assign(config, key, _parse(key, text, _like(config, key)))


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
        if type(value) in (int, float):
            require(math.isfinite(value), f"{key} must be finite, not {value}.")
            require(value >= 0 or key in _ANY_SIGN, f"{key} must be 0 or more, not {value}.")
    for key in _POSITIVE:
        require(values[key] > 0, f"{key} must be above 0.")
    for key in _BELOW_ONE:
        require((values[key] or 0) < 1, f"{key} must be below 1, not {values[key]}.")
    for key in _UP_TO_ONE:
        require(values[key] <= 1, f"{key} must be at most 1, not {values[key]}.")
    for key, choices in _CHOICES.items():
        require_known(key, str(values[key]), choices)
    require(
        len(values["model.mean"]) == len(values["model.std"]) == 3 and min(values["model.std"]) > 0,
        "model.mean and model.std need three numbers each, and std must be above 0.",
    )
    lengths = ("train.epochs", "train.steps", "train.pretrain_epochs")
    require(any(values[key] for key in lengths), "Set train.epochs or train.steps.")


def method(config: ConfigDict) -> methods.Method:
    """The chosen method. An entry of `method.custom` is a Method, or a builder of one."""
    known = {**methods.BUILDERS, **config.method.custom}
    require_known("method.name", config.method.name, known)
    chosen = known[config.method.name]
    options = config.method.get(config.method.name, {})
    require(
        callable(chosen) or not options,
        f"method.{config.method.name} has options, but its entry in method.custom is a finished "
        "Method. Make that a function which takes them and returns the Method.",
    )
    try:
        built = chosen(**options) if callable(chosen) else chosen
    except TypeError as error:
        raise UserError(f"Cannot build method {config.method.name}: {error}.") from error
    require(isinstance(built, methods.Method), "method.custom must hold vpc_jax.methods.Method.")
    return built
