"""`sweep`: train a grid of configs and seeds, and write one table."""

import collections
import dataclasses
import hashlib
import json
import re
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from vpc_jax import code_digest, files, identity
from vpc_jax import config as configs
from vpc_jax import mesh as meshes
from vpc_jax.commands import train
from vpc_jax.errors import UserError, require
from vpc_jax.report import sweep_table
from vpc_jax.sweep import Sweep
from vpc_jax.training.stopping import Stopped

# Keys that change no figure.
_NEUTRAL = (*(k for k in configs.FREE_ON_RESUME if k != "eval."), "data.dir", "eval.batch_size")
_TRAINING_DATA = ("train", "outliers", "val", "calibration", "val_fraction", "calibration_fraction")
_SECOND_STAGE = ("train.epochs", "train.learning_rate", "train.outlier_batch_size", "train.mining")


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=code_digest.of)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


@dataclasses.dataclass
class _Cell:
    row: str
    column: str
    config: ConfigDict

    def __post_init__(self) -> None:
        config, method = self.config, configs.method(self.config)
        self.score = config.eval.score or method.score
        self.code = identity.code(config)  # Now, since its file may be edited as the sweep runs.
        shaping = (
            identity.settings(config) | self.code | {k: config.data[k] for k in _TRAINING_DATA}
        )
        self.training = f"{re.sub(r'[^A-Za-z0-9_]', '_', config.method.name)}-{_digest(shaping)}"
        measured = {
            key: value
            for key, value in configs.flatten(config)
            if key.startswith(("eval.", "data.")) and not key.startswith(_NEUTRAL)
        }
        self.evaluation = f"{self.training}-{_digest({**measured, 'eval.score': None})}"
        self.first_stage = ""
        if config.train.pretrain_epochs and config.train.epochs:
            ignored = ("method.", "the source", "outliers", "augment.outlier", *_SECOND_STAGE)
            first = {key: value for key, value in shaping.items() if not key.startswith(ignored)}
            # PFS's head differs from a linear one only in its scores.
            head = {"kind": "linear"} if method.head["kind"] == "cosines" else method.head
            self.first_stage = f"first-{_digest([first, head, method.id_loss])}"


def _configured(keys: dict[str, Any], overrides: Mapping[str, str], folder: Path) -> ConfigDict:
    def load(name: str) -> ConfigDict:
        beside = (folder / name).is_file() and not Path(name).is_file()
        return configs.load(str(folder / name) if beside else name)

    config = load(keys.pop("config"))
    if name := keys.pop("method_from", None):
        config.method = load(name).method
    for key, value in keys.items():
        configs.assign(config, key, value)
    for key, text in overrides.items():
        configs.override(config, key, text)
    configs.validate(config)
    return config


def _cells(sweep: Sweep, overrides: Mapping[str, str], folder: Path = Path()) -> list[_Cell]:
    """`folder` is that of the sweep's file."""
    cells = []
    for seed in sweep.seeds:
        for column, row, keys in sweep.grid():
            try:
                config = _configured({**keys, "seed": seed}, overrides, folder)
                cells.append(_Cell(row, column, config))
            except UserError as error:
                raise UserError(f"Row '{row}': {error}") from error
    for row, own in sweep.rows.items():
        trained = {cell.config.method.name for cell in cells if cell.row == str(row)}
        tuned = {key.split(".")[1] for key in own if re.match(r"method\.(?!custom\.)\w+\.", key)}
        require(
            tuned <= trained or "method.name" in overrides,
            f"Row '{row}' sets an option of {' and '.join(tuned - trained)}, but trains "
            f"{' and '.join(trained)}. Add its method.name.",
        )
    return list({(c.row, c.column, c.config.seed): c for c in cells}.values())


def _changed(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    copy = ConfigDict(config.to_dict())
    for key, value in changes.items():
        configs.assign(copy, key, value)
    return copy


class _Runs:
    """runs/ has one folder for each training, and results/ one file for each evaluation."""

    def __init__(self, workdir: str) -> None:
        self.root = files.Path(workdir)

    def results(self, cell: _Cell) -> dict[str, Any] | None:
        path = self.root / "results" / f"{cell.evaluation}.json"
        results = files.read_json(path) if path.exists() else None
        return results if results and cell.score in results["scores"] else None

    def complete(self, cells: list[_Cell], leader: _Cell) -> None:
        """Evaluates cells that differ only in score. The `leader` trains their first stage."""
        config, name = cells[0].config, cells[0].first_stage
        changes = {"eval.detectors": " ".join([config.eval.detectors, *(c.score for c in cells)])}
        if name:
            folder = self.root / "runs" / name
            if not (folder / "results.json").exists():
                alone = {"train.epochs": 0, "train.mining": False, "eval.score": "max_logit"}
                alone |= {"eval.detectors": "", "eval.search": False, "data.ood": {}}
                train.run(_changed(leader.config, alone), str(folder), code=leader.code)
            changes |= {"train.pretrain_epochs": 0, "model.init": str(folder)}  # type: ignore[dict-item]
        folder = self.root / "runs" / cells[0].training
        results = train.run(_changed(config, changes), str(folder), code=cells[0].code)
        if meshes.is_leader():
            (self.root / "results").mkdir(exist_ok=True)
            files.write_json(self.root / "results" / f"{cells[0].evaluation}.json", results)


def _grouped(cells: list[_Cell], key: Any) -> list[list[_Cell]]:
    groups = collections.defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())


def run(name: str, workdir: str, overrides: Mapping[str, str], index: int, jobs: int) -> int:
    """Does the share `index` of `jobs`. Returns 1 if a run failed, else 0."""
    require(0 <= index < jobs, f"--index must be from 0 to {jobs - 1}, one less than --jobs.")
    sweep = configs.call(name, "get_sweep")
    require(isinstance(sweep, Sweep), f"get_sweep() in {name} must return a vpc_jax.sweep.Sweep.")
    cells, runs, failed = _cells(sweep, overrides, configs.find(name).parent), _Runs(workdir), 0
    # Runs that share a first stage go to one job, so that no job waits for another.
    families = _grouped(cells, lambda cell: cell.first_stage or cell.training)[index::jobs]
    work = [(f[0], alike) for f in families for alike in _grouped(f, lambda c: c.evaluation)]
    for number, (leader, alike) in enumerate(work, 1):
        if all(map(runs.results, alike)):
            continue
        label = f"{alike[0].column} {alike[0].row}, seed {alike[0].config.seed}".strip()
        if meshes.is_leader():
            print(f"\n== {number} of {len(work)}: {label}", flush=True)
        try:
            runs.complete(alike, leader)
        except (Stopped, OSError):
            raise
        except Exception as error:  # A fault in one row's own loss must not cost the others.
            is_input = isinstance(error, UserError)
            # Bad input before anything has worked would fail the rest alike. And other hosts may
            # not have met the error, so going on would put this one out of step.
            if (is_input and not runs.root.exists()) or jax.process_count() > 1:
                raise
            cause = error if is_input else traceback.format_exc()
            print(f"error: {label}: {cause}", file=sys.stderr)
            failed = 1
        jax.clear_caches()
    as_published = all(key.startswith(_NEUTRAL) or key == "seed" for key in overrides)
    finished = [(c.column, c.row, c.score, runs.results(c)) for c in cells]
    tables = sweep_table.render(sweep, finished, as_published)
    if meshes.is_leader():
        runs.root.mkdir(parents=True, exist_ok=True)
        for suffix, content in tables.items():
            files.write(runs.root / f"{Path(name).stem}.{suffix}", content)
        print(f"\n{tables['md'].decode()}\nTables: {runs.root / Path(name).stem}.md, .csv and .tex")
    return failed
