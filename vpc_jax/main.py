"""The command line: flags in, one function per command.

Each command imports its own modules, so that `predict` does not wait for Orbax or Matplotlib.
"""

import argparse
import hashlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax

from vpc_jax import config as configs
from vpc_jax import mesh, runtime
from vpc_jax.errors import UserError, require
from vpc_jax.training.stopping import Stopped

_OVERRIDE = "--config."
# These may change on resume, so they do not change the default workdir.
_UNNAMED = (*configs.FREE_ON_RESUME, "data.dir", "data.ood")
_WRONG_PATH = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
Flags = argparse.Namespace


def _pairs(items: Sequence[str], form: str) -> dict[str, str]:
    for item in items:
        require("=" in item[1:], f"'{item}' is incomplete. Write {form}.")
    return dict(item.split("=", 1) for item in items)


def _ood(flags: Flags) -> dict[str, str]:
    ood = _pairs(flags.ood, "--ood=NAME=SOURCE")
    distinct = len(ood) == len(flags.ood) and all(ood.values())
    require(distinct, "Give each --ood its own name and source.")
    return ood


def _config(flags: Flags) -> Any:
    config = configs.load(flags.config)
    for key, text in flags.overrides.items():
        configs.override(config, key, text)
    return config


def default_workdir(config: str, overrides: dict[str, str]) -> str:
    """runs/CONFIG-KEY=VALUE-..., with a digest where the text had to be shortened."""
    named = [f"{k}={v}" for k, v in sorted(overrides.items()) if not k.startswith(_UNNAMED)]
    full = "-".join([Path(config).stem, *named])
    safe = re.sub(r"[^\w.=-]+", "_", full, flags=re.ASCII)[:100]
    digest = (
        "" if safe == full else "-" + hashlib.sha256(full.encode(errors="replace")).hexdigest()[:8]
    )
    return f"runs/{safe}{digest}"


def _workdir(flags: Flags) -> str:
    return flags.workdir or default_workdir(flags.config, flags.overrides)


def _train(flags: Flags) -> None:
    """Train or resume, evaluate and report. This is the default command."""
    config = _config(flags)
    from vpc_jax.commands import train

    train.run(config, _workdir(flags), configs.find(flags.config).read_bytes())


def _prepare(flags: Flags) -> None:
    """Download a config's data, and convert TFRecord sets."""
    from vpc_jax.commands import train

    train.prepare(_config(flags))


def _sweep(flags: Flags) -> int:
    """Train a grid of configs and seeds, and write one table."""
    from vpc_jax.commands import sweep

    return sweep.run(flags.config, _workdir(flags), flags.overrides, flags.index, flags.jobs)


def _eval(flags: Flags) -> None:
    """Add OOD sets to a finished run."""
    from vpc_jax.commands import evaluate

    evaluate.run(flags.workdir, _ood(flags))


def _predict(flags: Flags) -> int:
    """Write each image's class and OOD decision to a CSV file."""
    from vpc_jax.commands import deploy

    return deploy.predict(flags.workdir, flags.input, flags.output, flags.false_alarm_rate)


def _export(flags: Flags) -> None:
    """Write the run as one jax.export file."""
    from vpc_jax.commands import deploy

    deploy.write_export(flags.workdir, flags.output, flags.false_alarm_rate)


def _drift(flags: Flags) -> None:
    """Test whether new images have drifted from the run's calibration images."""
    from vpc_jax.commands import deploy

    deploy.watch_drift(flags.workdir, flags.input, flags.output)


def _analyze(flags: Flags) -> None:
    """Show where the logits of a run, a pretrained model or a file lie."""
    subjects = [flags.workdir, flags.model, flags.logits]
    require(sum(map(bool, subjects)) == 1, "Give one of --workdir, --model and --logits.")
    require(flags.workdir or flags.output, "Name a folder for the results with --output.")
    require(flags.input or not flags.model, "--model needs labelled ID images as --input.")
    from vpc_jax.commands import analyze

    if flags.logits:
        require(not (flags.input or flags.ood or flags.mixes), "--logits takes only --output.")
        analyze.run_logits(flags.logits, flags.output)
    else:
        run = analyze.run if flags.workdir else analyze.run_pretrained
        run(flags.workdir or flags.model, flags.input, _ood(flags), flags.mixes, flags.output)


_FLAGS: dict[str, dict[str, Any]] = {
    "config": {"help": "a config file, or a packaged one such as demo"},
    "workdir": {"default": "", "help": "the run folder; a new one goes under runs/ by default"},
    "input": {"default": "", "metavar": "SOURCE", "help": "the images"},
    "output": {"default": "", "help": "where to write"},
    "ood": {"action": "append", "default": [], "metavar": "NAME=SOURCE", "help": "an OOD set"},
    "false_alarm_rate": {"type": float, "default": 0.05, "help": "the share of ID to flag (0.05)"},
    "model": {"help": "a pretrained model's Hugging Face name or folder"},
    "logits": {"help": "an .npz with logits, labels and one ood_NAME for each set"},
    "mixes": {"action": "store_true", "help": "also mix ID images with each other and with noise"},
    "jobs": {"type": int, "default": 1, "help": "how many jobs share the sweep"},
    "index": {"type": int, "default": 0, "help": "which of those jobs this is, from 0"},
    "distributed": {"action": "store_true", "help": "join the hosts of a TPU, GKE or Slurm job"},
    "coordinator": {"metavar": "HOST:PORT", "help": "join by hand, at the address of process 0"},
    "num_processes": {"type": int, "help": "with --coordinator"},
    "process_id": {"type": int, "help": "with --coordinator"},
}
_HOSTS = "distributed coordinator num_processes process_id"
# Each command's function, required flags and optional flags.
_COMMANDS: dict[str, tuple[Callable[[Flags], int | None], str, str]] = {
    "train": (_train, "config", f"workdir {_HOSTS}"),
    "eval": (_eval, "workdir", f"ood {_HOSTS}"),
    "predict": (_predict, "workdir input output", "false_alarm_rate"),
    "export": (_export, "workdir output", "false_alarm_rate"),
    "analyze": (_analyze, "", "workdir model logits input ood mixes output"),
    "drift": (_drift, "workdir input", "output"),
    "sweep": (_sweep, "config", f"workdir jobs index {_HOSTS}"),
    "prepare": (_prepare, "config", "workdir"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def _parse(arguments: Sequence[str]) -> Flags:
    parser = _Parser(
        prog="vpc-jax",
        description="Train and use a classifier that detects out-of-distribution images.",
        epilog="Start with --config=demo. --config.KEY=VALUE overrides any key of a config.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (function, required, optional) in _COMMANDS.items():
        command = commands.add_parser(name, help=function.__doc__, allow_abbrev=False)
        for flag in f"{required} {optional}".split():
            command.add_argument(f"--{flag}", required=flag in required.split(), **_FLAGS[flag])
    plain, overrides = [], []
    for argument in (rest := iter(arguments)):
        if not argument.startswith(_OVERRIDE):
            plain.append(argument)
        elif "=" in argument or (value := next(rest, "--")).startswith("--"):
            overrides.append(argument.removeprefix(_OVERRIDE))
        else:
            overrides.append(f"{argument.removeprefix(_OVERRIDE)}={value}")
    named = plain and (plain[0] in ("-h", "--help") or not plain[0].startswith("-"))
    flags = parser.parse_args(plain if named else ["train", *plain])
    flags.overrides = _pairs(overrides, "--config.KEY=VALUE")
    require(
        "config" in flags or not overrides,
        f"{flags.command} takes no config. To change eval settings, repeat the training command.",
    )
    return flags


def _join_hosts(flags: Flags) -> None:
    manual = [getattr(flags, name, None) for name in ("coordinator", "num_processes", "process_id")]
    require(
        manual.count(None) == 3
        or (None not in manual and 0 <= flags.process_id < flags.num_processes),
        "Give --coordinator, --num_processes and a --process_id below it, or none of them.",
    )
    if manual[0] or getattr(flags, "distributed", False):
        runtime.join(*manual)


def _fail(message: str, status: int) -> int:
    print(f"error: {message}", file=sys.stderr)
    runtime.limit_exit_wait(status)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0; 1 if a part failed; 2 after a user's mistake; or 128 + a stopping signal."""
    try:
        flags = _parse(sys.argv[1:] if argv is None else argv)
        _join_hosts(flags)
        runtime.configure()
        return _COMMANDS[flags.command][0](flags) or 0
    except UserError as error:
        return _fail(str(error), 2)
    except OSError as error:
        # Among hosts, a launcher restarts after 1. A network or a mount may work again by then.
        may_pass = jax.distributed.is_initialized() and not isinstance(error, _WRONG_PATH)
        return _fail(f"{error}. Mend that and repeat the command.", 1 if may_pass else 2)
    except Stopped as stop:
        if mesh.is_leader():
            print(stop, file=sys.stderr)
        return stop.exit_status
    except jax.errors.JaxRuntimeError as error:
        if jax.process_count() == 1:
            raise
        hint = "If another host was lost, the same command resumes from the last checkpoint."
        print(f"error: {error}\n{hint}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait minutes for that host.
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
