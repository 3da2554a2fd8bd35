"""`predict`, `export` and `drift`: what a finished run does for new images."""

import os
import sys

from vpc_jax import files, progress
from vpc_jax.analysis import drift
from vpc_jax.data.sources import open_source
from vpc_jax.errors import require
from vpc_jax.evaluation import calibration, export, predictor
from vpc_jax.run_folder import RunFolder

COLUMNS = ("path", "label", "confidence", "ood_score", "p_value", "is_ood", "error")
_DRIFT_LEVEL = 0.05


def _output(name: str, folder: RunFolder, input: str = "") -> files.Path:
    path = files.output_path(name)
    kept = {os.path.realpath(p) for p in [*vars(folder).values(), input]}
    require(os.path.realpath(path) not in kept, f"{name} is an input. Use another --output.")
    return path


def predict(workdir: str, input: str, output: str, false_alarm_rate: float) -> int:
    """Returns 1 if an image could not be read, else 0."""
    model = predictor.load(workdir)
    calibration.threshold(model.calibration, false_alarm_rate)
    source, failures = open_source(input).unlabelled(), dict[int, str]()
    path, done, flagged = _output(output, RunFolder(workdir), input), 0, 0
    with (
        files.writing(path) as file,
        progress.bar("predict", len(source), delay=0) as bar,
    ):
        file.write(files.csv_lines([COLUMNS]))
        for batch in model.stream(source, false_alarm_rate, failures):
            rows = []
            for index, (label, score, p, is_ood, confidence) in enumerate(
                zip(*batch, strict=True), done
            ):
                cells = [model.class_names[label], confidence, score, p, int(is_ood), ""]
                if index in failures:
                    cells = [*[""] * 5, failures[index]]
                flagged += bool(is_ood) and index not in failures
                rows.append([source.path(index), *cells])
            file.write(files.csv_lines(rows))
            done += len(rows)
            bar.update(len(rows))
    print(
        f"{flagged:,} of {done - len(failures):,} images are OOD, by the {model.score} score at a "
        f"false-alarm rate of {false_alarm_rate}. Wrote {path}"
    )
    if failures:
        print(f"error: {len(failures):,} could not be read. See the error column.", file=sys.stderr)
    return 1 if failures else 0


def write_export(workdir: str, output: str, false_alarm_rate: float) -> None:
    model = predictor.load(workdir)
    program = export.serialised(model, false_alarm_rate)
    files.write(path := _output(output, RunFolder(workdir)), program)
    print(f"Wrote {path}. Its labels are indices into class_names of the run's model.json.")


def watch_drift(workdir: str, input: str, output: str) -> drift.Drift:
    """Compares the input with the run's calibration images."""
    folder = RunFolder(workdir)
    reference = folder.load_scores()["calibration"]
    window = predictor.scorer_of(folder).columns(
        "score", open_source(input).unlabelled(), ["label", "max_logit"]
    )
    old, new = ((side["label"], -side["max_logit"]) for side in (reference, window))
    found = drift.of_top_logits(old, new)
    if output:
        files.write_json(_output(output, folder, input), found._asdict())

    def verdict(p: float) -> str:
        return f"{'yes' if p <= _DRIFT_LEVEL else 'no'} (p = {p:.3f})"

    print(
        f"Drift: {verdict(found.p_value)}. Distance {found.distance:.3f}, "
        f"shift {found.shift:+.3f}.\nChange in class shares: {verdict(found.share_p_value)}. "
        f"Total variation {found.share_distance:.3f}.\n"
        f"Compared {found.coverage:.0%} of {len(window['label']):,} images with "
        f"{len(reference['label']):,} calibration images, at the {_DRIFT_LEVEL:.0%} level."
    )
    return found
