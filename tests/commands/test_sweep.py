import csv
import json

import numpy as np
import pytest

from vpc_jax import config, main
from vpc_jax.commands import sweep

pytestmark = pytest.mark.usefixtures("no_report")
FILE = """
from vpc_jax.sweep import Sweep

def get_sweep():
    rows = {{
        "=OE | 100%": {{"method.name": "oe"}},
        "KNN": {{"method.name": "oe", "eval.score": "knn"}},
        "PFS": {{"method.name": "pfs"}},
    }}
    common = {{**{common}, "train.pretrain_epochs": 1, "train.steps": 5}}
    published = {{("", "KNN", "mean", "auroc"): 12.5}}
    return Sweep("Mine", "demo", rows, common=common, seeds=[0, 1], published=published)
"""
PACKAGED = sorted(config.find("demo").parent.rglob("*.py"))


def test_a_sweep_shares_runs_splits_resumes_and_tabulates(train, tmp_path, monkeypatch):
    common = json.loads(json.dumps(train.defaults, default=str))
    (tmp_path / "mine.py").write_text(FILE.format(common=common))
    command = ["sweep", f"--config={tmp_path}/mine.py", f"--workdir={train.workdir}"]
    assert main.main([*command, "--jobs=2", "--index=1"]) == 0
    assert "1 of 2" in (train.workdir / "mine.md").read_text()
    assert main.main([*command, "--jobs=2", "--index=0"]) == 0
    kinds = sorted(path.name.split("-")[0] for path in (train.workdir / "runs").iterdir())
    assert kinds == sorted(2 * ["first", "oe", "pfs"])

    monkeypatch.setattr(sweep.train, "run", lambda *_: pytest.fail("A finished run was repeated."))
    assert main.main(command) == 0
    runs = [json.loads(p.read_text()) for p in train.workdir.glob("runs/oe-*/results.json")]
    values = [results["scores"]["knn"]["stripes"]["auroc"] for results in runs]
    cell = f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f} (12.50)"
    markdown, latex = ((train.workdir / f"mine.{kind}").read_text() for kind in ("md", "tex"))
    assert cell in markdown and r"=OE \| 100%" in markdown and r"100\%" in latex
    first = next(csv.DictReader((train.workdir / "mine.csv").read_text().splitlines()))
    assert first["row"] == "'=OE | 100%" and float(first["interval_low"]) <= float(
        first["interval_high"]
    )


@pytest.mark.parametrize("path", PACKAGED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_packaged_file_is_valid(path):
    if "def get_config" in path.read_text():
        config.validate(loaded := config.load(str(path)))
        assert config.method(loaded).stages
        return
    grid = config.call(str(path), "get_sweep")
    places = {(cell.column, cell.row) for cell in sweep._cells(grid, {"seed": "0"})}
    assert places and {key[:2] for key in grid.published} <= places


def test_the_papers_tables_share_their_training():
    def trainings(number):
        grid = config.call(f"sweeps/table{number}", "get_sweep")
        return {cell.training for cell in sweep._cells(grid, {"seed": "0"})}

    assert len(by_score := trainings(5)) == 6 and by_score < trainings(3)
