"""The command line: flags in, one function per command."""

import argparse
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from vpc_jax import config as configs
from vpc_jax import runtime
from vpc_jax.errors import UserError, require
from vpc_jax.training.stopping import Stopped

_OVERRIDE = "--config."
# These may change on resume, so they do not change the default workdir.
_UNNAMED = (*configs.FREE_ON_RESUME, "data.dir", "data.ood")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="vpc-jax",
        description="Train and evaluate a classifier that detects out-of-distribution images.",
        epilog="--config.KEY=VALUE overrides any config key, as in --config.method.name=oe.",
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs="?", default="train", choices=["train", "eval"])
    parser.add_argument("--config", help="train: a config file, or a packaged one such as demo")
    parser.add_argument("--workdir", help="the run folder; for train, under runs/ by default")
    parser.add_argument(
        "--ood", action="append", default=[], metavar="NAME=SOURCE", help="eval: a set to add"
    )
    return parser


def _pairs(items: Sequence[str], form: str) -> dict[str, str]:
    for item in items:
        require("=" in item[1:], f"'{item}' is incomplete. Write {form}.")
    return dict(item.split("=", 1) for item in items)


def default_workdir(config: str, overrides: dict[str, str]) -> str:
    """runs/CONFIG-KEY=VALUE-..., with a digest where the text had to be shortened."""
    named = [f"{k}={v}" for k, v in sorted(overrides.items()) if not k.startswith(_UNNAMED)]
    full = "-".join([Path(config).stem, *named])
    safe = re.sub(r"[^\w.=-]+", "_", full, flags=re.ASCII)[:100]
    digest = "" if safe == full else "-" + hashlib.sha256(full.encode()).hexdigest()[:8]
    return f"runs/{safe}{digest}"


def _train(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    require(flags.config, "Name a config, as in --config=demo. See --help.")
    require(not flags.ood, "--ood is for eval. To train, use --config.data.ood.NAME=SOURCE.")
    config = configs.load(flags.config)
    for key, text in overrides.items():
        configs.override(config, key, text)
    from vpc_jax.commands import train

    workdir = flags.workdir or default_workdir(flags.config, overrides)
    train.run(config, workdir, configs.find(flags.config).read_bytes())


def _eval(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    require(flags.workdir, "Name the run, as in: eval --workdir=runs/demo.")
    require(
        not (flags.config or overrides),
        "eval takes no config. To change eval settings, repeat the training command with them.",
    )
    ood = _pairs(flags.ood, "--ood=NAME=SOURCE")
    require(
        len(ood) == len(flags.ood) and all(ood.values()), "Give each --ood its own name and source."
    )
    from vpc_jax.commands import evaluate

    evaluate.run(flags.workdir, ood)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 2 after a user's mistake, or 128 + the signal that stopped training."""
    arguments = sys.argv[1:] if argv is None else argv
    try:
        flags = _parser().parse_args([a for a in arguments if not a.startswith(_OVERRIDE)])
        overrides = [a.removeprefix(_OVERRIDE) for a in arguments if a.startswith(_OVERRIDE)]
        runtime.configure()
        command = {"train": _train, "eval": _eval}[flags.command]
        command(flags, _pairs(overrides, "--config.KEY=VALUE"))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}. Mend that and repeat the command.", file=sys.stderr)
        return 2
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return stop.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
