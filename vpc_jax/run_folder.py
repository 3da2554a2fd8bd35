"""The files of a run, and the guard that keeps one run from overwriting another."""

import contextlib
import dataclasses
import importlib.util
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from vpc_jax import files, mesh
from vpc_jax.errors import UserError, require
from vpc_jax.models import classifier

FORMAT = 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        name = os.fspath(path)
        require(
            not name.startswith("gs://") or importlib.util.find_spec("gcsfs"),
            "A gs:// path needs the gcs extra. In the checkout, run: pip install '.[gcs]'.",
        )
        self.path = files.Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))
        self.config = self.path / "config.json"
        self.config_source = self.path / "config_source.py"
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.description = self.path / "model.json"
        self.weights = self.path / "model.safetensors"
        self.scores = self.path / "scores.npz"
        self.detectors = self.path / "detectors.safetensors"
        self.tracking = self.path / "tracking"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"

    def __str__(self) -> str:
        return os.fspath(self.path)

    def read(self, path: files.Path) -> dict[str, Any]:
        """One of the run's versioned JSON files."""
        self._require(path)
        content = files.read_json(path)
        version = content.get("format") if isinstance(content, dict) else None
        require(isinstance(version, int), f"{path} is not from vpc_jax. Use another --workdir.")
        require(
            content["format"] <= FORMAT,
            f"{path} has format {version}, and this vpc_jax reads up to {FORMAT}. Upgrade it.",
        )
        return content

    def write(self, path: files.Path, content: Mapping[str, Any]) -> None:
        files.write_json(path, {"format": FORMAT, **content})

    def _require(self, path: files.Path) -> None:
        if not path.exists():
            require(self.config.exists(), f"{self} is not a run folder: it has no config.json.")
            raise UserError(f"{self} has no {path.name} yet. Repeat its training command first.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps a second command out of it. Object stores have no lock."""
        with contextlib.ExitStack() as stack:
            if mesh.is_leader() and "://" not in str(self):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
                except filelock.Timeout as error:
                    raise UserError(f"Another command is using {self}. Wait for it.") from error
            yield

    def saved_identity(self) -> dict[str, Any] | None:
        """What shaped the run in this folder, or None if a new run may start here."""
        if self.config.exists():
            identity = self.read(self.config)["identity"]
            stepped = (
                self.weights.exists() or any(self.checkpoints.glob("*")) or self.load_metrics()
            )
            return identity if stepped else None
        require(
            not self.path.exists() or self.path.is_dir(),
            f"{self} is a file. Use another --workdir.",
        )
        taken = [p.name for p in vars(self).values() if p != self.path and p.exists()]
        require(
            not taken, f"{self} is not a run, but holds {', '.join(taken)}. Use another --workdir."
        )
        return None

    def load_config_source(self) -> bytes:
        return self.config_source.read_bytes() if self.config_source.exists() else b""

    def save_model(self, model: classifier.Classifier, description: classifier.Description) -> None:
        files.write(self.weights, classifier.weights_to_bytes(model))
        self.write(self.description, {"model": dataclasses.asdict(description)})

    def load_description(self) -> classifier.Description:
        return classifier.Description(**self.read(self.description)["model"])

    def load_model(self) -> classifier.Classifier:
        model = classifier.Classifier(self.load_description())
        self._require(self.weights)
        try:
            weights = safetensors.numpy.load(self.weights.read_bytes())
        except safetensors.SafetensorError as error:
            raise UserError(f"{self.weights} is damaged. Repeat its training command.") from error
        classifier.set_weights(model, weights, self.weights)
        return model

    def save_scores(self, sets: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        buffer = io.BytesIO()
        arrays: Any = {f"{a}/{b}": x for a, columns in sets.items() for b, x in columns.items()}
        np.savez(buffer, **arrays)
        files.write(self.scores, buffer.getvalue())

    def load_scores(self) -> dict[str, dict[str, np.ndarray]]:
        """Each image's scores: set → score → (n,)."""
        self._require(self.scores)
        sets: dict[str, dict[str, np.ndarray]] = {}
        for key, values in np.load(io.BytesIO(self.scores.read_bytes())).items():
            name, _, score = key.rpartition("/")
            sets.setdefault(name, {})[score] = values
        return sets

    def load_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_text().splitlines() if self.metrics.exists() else []
        return [json.loads(line) for line in lines]
