"""What shapes training, so that a run folder is resumed only by the run that it holds."""

import json
from collections.abc import Mapping
from typing import Any

from vpc_jax import code_digest
from vpc_jax import config as configs
from vpc_jax.data.roles import Roles


def code(config: Any) -> dict[str, str]:
    """The digest of the config's own method, if it trains with one."""
    name, own = config.method.name, config.method.custom
    return {f"the source of method.custom.{name}": code_digest.of(own[name])} if name in own else {}


def settings(config: Any) -> dict[str, Any]:
    """The dotted keys that shape training, apart from its code and its data."""
    name = config.method.name
    return {
        key: value
        for key, value in configs.flatten(config)
        if not key.startswith((*configs.FREE_ON_RESUME, "data."))
        and (not key.startswith("method.") or key.startswith(("method.name", f"method.{name}.")))
    }


def of(config: Any, data: Roles) -> dict[str, Any]:
    """Dotted keys and values, as they read back from JSON. Data counts by its content."""
    shaping = settings(config)
    val = data.val if config.train.keep_best else None
    for role, source in (("train", data.train), ("outliers", data.outliers), ("val", val)):
        shaping[f"data.{role}"] = source.fingerprint() if source else None
    return json.loads(json.dumps(shaping, default=code_digest.of))


def differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """One phrase per change. A key that the saved run predates counts as having its default."""
    defaults = json.loads(json.dumps(dict(configs.flatten(configs.default()))))
    options = f"method.{current['method.name']}."  # A custom method has only those that are set.
    current = {key: None for key in saved if key.startswith(options)} | dict(current)
    before = {key: saved.get(key, defaults.get(key)) for key in current}
    notes = {"data.train": " (not counting those held out for calibration and validation)"}

    def shown(value: Any) -> str:
        return "unset" if value is None else repr(value)

    return [
        f"{key} was {shown(before[key])}, now {shown(value)}{notes.get(key, '')}"
        for key, value in current.items()
        if before[key] != value
    ]
