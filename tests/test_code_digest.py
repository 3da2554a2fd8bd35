"""The digest of a config's own loss is the same for the same code, and for no other."""

import itertools
import os
import runpy
import subprocess
import sys

import pytest

from vpc_jax import code_digest, config, methods

CODE = """
import dataclasses, enum, functools, pathlib
import jax, jax.numpy as jnp
from vpc_jax.methods import Method, Stage

KEY, NAMES, TABLE = jax.random.key(7), {"ab", "cd", "ef"}, jnp.arange(3)
FILE, DTYPE = pathlib.PurePosixPath("prior.npy"), jnp.float32

class Mode(enum.Enum):
    SOFT = 1
    HARD = 2

class Base:
    FLOOR = 0.25

    @staticmethod
    def gap(x):
        return x - 1

@dataclasses.dataclass(frozen=True)
class Margin(Base):
    '''A hinge.'''
    width: float = 0.5

    @property
    def twice(self):
        return 2 * self.width

    def __call__(self, x):
        return self.gap(x) + self.twice

@functools.partial(jax.jit, static_argnums=1)
def first(x, power=2):
    return x ** power

def second(x):
    return second(x[0]) if x.ndim else x

LAST, MODE, READY = first, Mode.SOFT, Margin(3.0)

def build(weight=1.0):
    def loss(step):
        return weight, first, second, LAST, Margin(), READY, KEY, NAMES, TABLE, FILE, DTYPE, MODE
    return Method((Stage(loss),))
"""


@pytest.fixture
def digest(tmp_path):
    paths = (tmp_path / f"{n}.py" for n in itertools.count())

    def of(code):
        (path := next(paths)).write_text(code)
        return code_digest.of(runpy.run_path(str(path))["build"])

    return of


@pytest.mark.parametrize(
    "old, new",
    [
        ("weight=1.0", "weight=2.0"),
        ("key(7)", "key(8)"),
        ('"ef"', '"eg"'),
        ("arange(3)", "arange(4)"),
        ("prior.npy", "other.npy"),
        ("jnp.float32", "jnp.bfloat16"),
        ("Mode.SOFT", "Mode.HARD"),
        ("0.25", "0.26"),
        ("x - 1", "x - 2"),
        ("= 0.5", "= 0.6"),
        ("2 * self", "3 * self"),
        ("+ self.twice", "- self.twice"),
        ("Margin(3.0)", "Margin(4.0)"),
        ("x ** power", "x * power"),
        ("= first, Mode", "= second, Mode"),
    ],
)
def test_a_change_to_anything_that_the_loss_reaches_counts(digest, old, new):
    assert digest(CODE.replace(old, new)) != digest(CODE)


@pytest.mark.parametrize(
    "code",
    [
        "x = ConfigDict({'weight': V})",
        "x = types.SimpleNamespace(weight=V)",
        "x = nnx.Linear(2, 2, rngs=nnx.Rngs(V))",
        "x = [jnp.maximum, jnp.minimum][V - 1]",
        "x = [[[1, 2], [3]], [[1], [2, 3]]][V - 1]",
        "x = jnp.zeros(2).reshape(V, -1)",
        "x = jax.custom_vjp(abs)\nx.defvjp(lambda a: (a, None), lambda _, g: (V * g,))",
        "class x:\n @jax.named_scope('a')\n def __call__(self): return V",
        "class A(typing.NamedTuple):\n def f(self): return V\nx = A()",
        "@dataclasses.dataclass(slots=True)\nclass A: w: int\nx = A(V)",
        "def outer(on):\n if on: t = 3\n return lambda: t if on else V\nx = outer(False)",
        "x = {lambda: V if x else 0}",
    ],
)
def test_so_does_one_inside_the_objects_that_researchers_use(digest, code):
    imports = "import dataclasses, types, typing, jax, jax.numpy as jnp\n"
    imports += "from flax import nnx\nfrom ml_collections import ConfigDict\n"
    one, again, two = (digest(f"{imports}{code}\nbuild = x".replace("V", v)) for v in "112")
    assert one == again != two


def test_a_loss_may_read_the_config_without_freezing_its_free_keys(digest):
    code = "from vpc_jax import config\nc = config.default()\nbuild = lambda: c.train.epochs\n"
    assert digest(code) == digest(code + "c.eval.batch_size = 7")


def test_a_helper_in_a_package_counts(digest, tmp_path, monkeypatch):
    (tmp_path / "my_lab").mkdir()
    (tmp_path / "my_lab/margins.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(tmp_path)
    code = "import my_lab.margins\nbuild = lambda: my_lab.margins.WIDTH"
    before = digest(code)
    sys.modules["my_lab.margins"].WIDTH = 2
    assert digest(code) != before


def test_saved_digests_stay_valid(digest):
    """Sweeps name their folders by these. A change needs a new VERSION, and an upgrade step."""
    assert code_digest.of(methods.BUILDERS["vpc"]().id_loss) == "60dc938d5f17"
    assert code_digest.of(config.load("new_loss").method.custom.origin) == "ee78a75b613d"
    assert digest(CODE) == "e1375b64c076"


def test_comments_lines_and_the_insides_of_the_package_do_not(digest, monkeypatch):
    before = digest(CODE)
    monkeypatch.setattr(methods.Method, "added_in_a_later_release", 1, raising=False)
    assert digest("# A comment.\n\nUNUSED = 1\n" + CODE.replace("x - 1", "(x\n- 1)")) == before


def test_the_state_of_the_allocator_does_not(tmp_path):
    (path := tmp_path / "loss.py").write_text(CODE)
    build, litter, found = runpy.run_path(str(path))["build"], [], set()
    for count in range(50):
        litter += [vars(dict) for _ in range(count)][::2]  # Moves the next temporary object.
        found.add(code_digest.of(build))
    assert len(found) == 1


def test_another_process_agrees(digest, tmp_path):
    here, path = digest(CODE), str(tmp_path / "0.py")
    code = (
        "import runpy; from vpc_jax import code_digest;"
        f"print(code_digest.of(runpy.run_path({path!r})['build']))"
    )
    env = {**os.environ, "PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert there.strip() == here
