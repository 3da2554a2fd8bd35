import csv
import json
import shutil

import numpy as np
import pytest

from vpc_jax import UserError, config, main
from vpc_jax.commands import sweep
from vpc_jax.sweep import Sweep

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

    monkeypatch.setattr(sweep.train, "run", lambda *_, **__: pytest.fail("A run was repeated."))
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


OWN_LOSS = """
from vpc_jax import config as configs
from vpc_jax.methods import Method, Stage, ce

def build(weight=1.0, reads="logits"):
    def loss(step):
        return {**ce.loss(step), "mine": weight * (getattr(step.outliers, reads) ** 2).mean()}
    return Method((Stage(loss),))

def get_config():
    config = configs.load("cifar10")
    config.method.custom.mine = build
    config.method.name = "mine"
    return config
"""


def own_sweep(train, tmp_path, rows):
    common = json.loads(json.dumps({**train.defaults, "train.steps": 3}, default=str))
    (tmp_path / "loss.py").write_text(OWN_LOSS)
    (tmp_path / "mine.py").write_text(
        "from vpc_jax.sweep import Sweep\n"
        f"get_sweep = lambda: Sweep('Mine', 'demo', {rows}, common={common}, seeds=[0])"
    )
    return main.main(["sweep", f"--config={tmp_path}/mine.py", f"--workdir={train.workdir}"])


def test_a_sweep_takes_a_loss_from_a_file_and_outlasts_its_fault(train, data, tmp_path, capsys):
    mine = {"method_from": "loss.py"}
    rows = {
        "typo": {**mine, "method.mine.reads": "logit"},
        0.0: {**mine, "method.mine.weight": 0.0},
        "elsewhere": {**mine, "method.mine.weight": 0.0, "data.test": f"{data}/train.npz"},
    }
    assert own_sweep(train, tmp_path, rows) == 1
    assert "AttributeError" in capsys.readouterr().err
    table = (train.workdir / "mine.md").read_text()
    assert "| typo | 0 of 1" in table and "| 0.0 (on test.npz against stripes) | 1 of 1" in table
    (run,) = (train.workdir / "runs").iterdir()
    assert {row["mine"] for row in train.log(run)} == {0}


def test_a_loss_may_be_edited_while_its_sweep_runs(train, tmp_path, monkeypatch):
    def edit_and_run(*arguments, **keywords):
        (tmp_path / "loss.py").write_text("def half_typed(")
        return run(*arguments, **keywords)

    run, rows = sweep.train.run, {"A": {"method_from": "loss.py", "method.mine.weight": 0.0}}
    monkeypatch.setattr(sweep.train, "run", edit_and_run)
    assert own_sweep(train, tmp_path, rows) == 0
    monkeypatch.setattr(sweep.train, "run", run)
    shutil.rmtree(train.workdir / "results")
    assert own_sweep(train, tmp_path, rows) == 0
    (folder,) = (train.workdir / "runs").iterdir()
    assert train.results(folder)["resumed_from"] == 3


@pytest.mark.parametrize(
    "row, cause",
    [
        ({"method.oe.weight": 0.1}, "Add its method.name"),
        ({"confg": "loss.py"}, "Unknown config key 'confg'"),
        ({"method_from": "loss.py", "method.mine.wieght": 2}, "wieght"),
        ({"method_from": "new_loss", "method.origin.weight": 2}, "a finished Method"),
    ],
)
def test_a_key_without_effect_is_refused(train, tmp_path, capsys, row, cause):
    assert own_sweep(train, tmp_path, {"A": row}) == 2
    assert cause in capsys.readouterr().err and not train.workdir.exists()


@pytest.mark.parametrize("path", PACKAGED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_packaged_file_is_valid(path):
    if "def get_config" in path.read_text():
        config.validate(loaded := config.load(str(path)))
        assert config.method(loaded).stages
        return
    grid = config.call(str(path), "get_sweep")
    places = {(cell.column, cell.row) for cell in sweep._cells(grid, {"seed": "0"})}
    assert places and {key[:2] for key in grid.published} <= places


@pytest.mark.parametrize("typo", [{"metrics": ["aupr"]}, {"extras": ["acuracy"]}])
def test_a_misspelt_figure_is_refused_at_once(typo):
    with pytest.raises(UserError, match="Did you mean"):
        Sweep("Mine", "demo", {}, **typo)


def test_the_papers_tables_share_their_training():
    def trainings(number):
        grid = config.call(f"sweeps/table{number}", "get_sweep")
        return {cell.training for cell in sweep._cells(grid, {"seed": "0"})}

    assert len(by_score := trainings(5)) == 6 and by_score < trainings(3)
