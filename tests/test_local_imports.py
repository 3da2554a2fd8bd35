import sys

import pytest

from vpc_jax import config

CONFIG = """
from vpc_jax import config as configs
from {helper} import SEED

def get_config():
    config = configs.load({parent!r})
    config.seed = 10 * config.seed + SEED
    return config
"""


@pytest.mark.parametrize("helper", ["my_helper", "my_helpers.seeds"])
def test_each_config_gets_the_helper_beside_it(tmp_path, monkeypatch, helper):
    one, two, child = (str(tmp_path / name / "mine.py") for name in "123")
    for seed, parent in ((1, "demo"), (2, "demo"), (3, one)):
        file = tmp_path / str(seed) / f"{helper.replace('.', '/')}.py"
        file.parent.mkdir(parents=True)
        file.write_text(f"SEED = {seed}")
        (tmp_path / f"{seed}/mine.py").write_text(CONFIG.format(helper=helper, parent=parent))
    monkeypatch.syspath_prepend(tmp_path / "2")  # As `python -m` does with the current folder.
    assert [config.load(name).seed for name in (one, two, child, one)] == [1, 2, 13, 1]
    assert helper not in sys.modules
