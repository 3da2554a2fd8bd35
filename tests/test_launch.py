"""The launchers, run against stand-ins for gcloud, kubectl, Slurm and Python.

PATH holds only the stand-ins and a few basic tools, so no test can reach a real service.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

LAUNCH = Path(__file__).parents[1] / "launch"
BASIC_TOOLS = (
    "awk bash cat cp dirname env flock gzip mkdir mktemp mv rm sed setsid sh sleep tail tar touch "
    "true"
)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers' half needs Linux")

ARGS = [
    "--workdir=gs://bucket/run",
    "--config.data.train=a b  c",
    '--config.note=it\'s "$HOME" $(HOME) $$ `true` \\n & * ; #, {x: [1]} %j é',
    "two\nlines\t\n",
    "",
    "--dry-run",
]
PROGRAM = ["-m", "vpc_jax.main", *ARGS]
TPU = ["--name=pod", "--zone=us-east5-b", "--accelerator=v6e-16", "--spot", "--poll=0"]
GKE = ["--name=pod", "--image=vpc:1", "--accelerator=tpu-v6e-slice", "--topology=4x8"]

# Records the call as one file of NUL-terminated words.
PROLOGUE = r"""#!/usr/bin/env bash
printf '%s\0' "$@" >"$WORLD/calls/${0##*/}.${EPOCHREALTIME/[.,]/}.$$"
"""
FAKES = {
    # Process I takes the next line of plan.I, or succeeds.
    "python": r"""
        id=${WORKER:-0}
        [[ ${*: -1} != --process_id=* ]] || { id=${*: -1}; id=${id#*=}; }
        echo "${CUDA_VISIBLE_DEVICES-}|${JAX_PLATFORMS-}|${JAX_NUM_CPU_DEVICES-}" >"$WORLD/env.$id"
        echo "output of $id"
        plan=$WORLD/plan.$id
        [[ -s $plan ]] || exit 0
        read -r step <"$plan"
        sed -i 1d "$plan"
        case $step in
          preempt) echo SUSPENDING SUSPENDED >"$WORLD/states"; exit 1 ;;
          deleted) : >"$WORLD/states"; exit 1 ;;
          train) trap 'touch "$WORLD/saved.$id"; exit 143' TERM ;;
          hang) trap '' TERM ;;
          after-0) until [[ -e $WORLD/ready.0 ]]; do sleep 0.02; done; exit 7 ;;
          *) exit "$step" ;;
        esac
        touch "$WORLD/ready.$id"
        while [[ ! -e $WORLD/finish ]] && ((SECONDS < 30)); do sleep 0.02; done
    """,
    "python3": 'mkdir -p tools/bin; cp "$WORLD/bin/uv" tools/bin',
    "uv": r"""
        if [[ $1 == venv ]]; then mkdir -p venv/bin; cp "$WORLD/bin/python" venv/bin
        else [[ -e constraints.txt && -e pyproject.toml && ! -e $WORLD/offline ]] || exit 2; fi
    """,
    # Two workers. The TPU moves on through the words of the file `states` at each look.
    "gcloud": r"""
        cd "$WORLD"
        case "$3 $4" in
          "queued-resources list")
            read -r now later <states
            printf 'pod-2\tACTIVE\n'
            [[ -z $now ]] || printf 'pod\t%s\n' "$now"
            [[ -z $later ]] || echo "$later" >states ;;
          "queued-resources create")
            [[ ! -s states ]] || exit 1
            echo "${NEW_STATES:-WAITING_FOR_RESOURCES ACTIVE}" >states
            mkdir vm0 vm1 ;;
          "queued-resources delete") : >states; rm -rf vm0 vm1 ;;
          "tpu-vm scp") cp "$5" "$6" vm0 && cp "$5" "$6" vm1 ;;
          "tpu-vm ssh")
            for word; do [[ $word != --command=* ]] || command=${word#*=}; done
            for id in 0 1; do
              (cd "vm$id" || exit; export WORKER=$id
               [[ -z ${RECONNECT-} ]] || sh -c "$command"
               exec sh -c "$command") &
              pids[id]=$!
            done
            wait "${pids[0]}"; first=$?
            wait "${pids[1]}"; exit $((first ? first : $?)) ;;
          *) exit 1 ;;
        esac
    """,
    "kubectl": '[[ ${*: -1} != - ]] || cat >"$WORLD/manifest"',
    "sbatch": r"""
        while [[ $1 == --* ]]; do shift; done
        cp "$1" "$WORLD/spooled"
        SLURM_JOB_ID=41 SLURM_CPUS_PER_TASK=8 bash "$WORLD/spooled" "${@:2}"
    """,
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "squeue": 'echo "${JOB_STATE:-RUNNING}"',
    "scontrol": "",
}


class World:
    """A small checkout with the launchers, and the stand-ins they call."""

    def __init__(self, path):
        self.path = path
        self.checkout = path / "check out"
        self.started = []
        shutil.copytree(LAUNCH, self.checkout / "launch")
        for folder in (path / "bin", path / "calls", path / "tmp"):
            folder.mkdir()
        for name in ("configs", "vpc_jax"):
            (self.checkout / name).mkdir()
        for name in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
            (self.checkout / name).touch()
        (path / "states").touch()
        for tool in BASIC_TOOLS.split():
            (path / "bin" / tool).symlink_to(shutil.which(tool))
        for tool, body in FAKES.items():
            (path / "bin" / tool).write_text(PROLOGUE + body + "\n")
            (path / "bin" / tool).chmod(0o755)

    def plan(self, *steps_by_process):
        for process, steps in enumerate(steps_by_process):
            (self.path / f"plan.{process}").write_text("".join(f"{s}\n" for s in steps.split()))

    def start(self, script, *args, **env):
        base = {"PATH": self.path / "bin", "WORLD": self.path, "TMPDIR": self.path / "tmp"}
        process = subprocess.Popen(
            [self.checkout / "launch" / script, *args],
            env=base | env,
            cwd=self.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, script, *args, **env):
        return finish(self.start(script, *args, **env))

    def calls(self, tool, *containing):
        files = sorted((self.path / "calls").glob(f"{tool}.*"))
        calls = [file.read_bytes().decode().split("\0")[:-1] for file in files]
        return [call for call in calls if set(containing) <= set(call)]

    def count(self, pattern):
        return len(list(self.path.glob(pattern)))


def finish(process):
    out, err = process.communicate(timeout=20)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def world(tmp_path):
    # Under nohup or &, these are ignored. Children inherit that, but not a handler.
    ignored = [n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    world = World(tmp_path)
    yield world
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
    (tmp_path / "finish").touch()
    for process in world.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def test_shellcheck_finds_nothing():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("shellcheck", path=path) or "shellcheck", "-x", *LAUNCH.glob("*.sh")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", ["local.sh", "slurm.sh", "gke.sh", "tpu.sh"])
def test_help_lists_every_option(world, script):
    options = re.search(r'parse_options "([^"]+)"', (LAUNCH / script).read_text())[1]
    result = world.run(script, "--help")
    assert result.returncode == 0
    for option in [*re.findall(r"[a-z-]+", options), "dry-run"]:
        assert f"--{option}" in result.stdout


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["local.sh"], "--num_processes=2 --process_id=1"),
        (["slurm.sh", "--nodes=3"], "sbatch --job-name=vpc-jax --nodes=3"),
        (["gke.sh", "run", *GKE], "kind: JobSet"),
        (["gke.sh", "delete", "--name=pod"], "kubectl delete jobset pod"),
        (["tpu.sh", "create", *TPU], "--runtime-version=v2-alpha-tpuv6e --spot"),
        (["tpu.sh", "install", *TPU], "tpu_worker.sh install"),
        (["tpu.sh", "run", *TPU], "tpu_worker.sh run"),
        (["tpu.sh", "stop", *TPU], "tpu_worker.sh stop"),
        (["tpu.sh", "delete", *TPU], "queued-resources delete pod --force"),
    ],
)
def test_dry_run_prints_and_runs_nothing(world, command, expected):
    result = world.run(*command, "--dry-run", "--", *ARGS)
    assert (result.returncode, result.stderr) == (0, "")
    assert expected in result.stdout
    assert world.count("calls/*") == world.count("tmp/*") == 0


def test_dry_run_prints_the_command_that_would_run(world):
    printed = world.run("slurm.sh", "--dry-run", "--", *ARGS).stdout
    world.run("slurm.sh", "--", *ARGS)
    assert shlex.split(printed) == ["sbatch", *world.calls("sbatch")[0]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["local.sh"], "arguments after --"),
        (["local.sh", "--config=demo"], "unknown option '--config=demo'"),
        (["local.sh", "--processes", "2"], "--processes=VALUE"),
        (["local.sh", "--processes=0"], "positive integer, not '0'"),
        (["local.sh", "--dry-run=no"], "takes no value"),
        (["local.sh", "--port=70000"], "below 65536"),
        (["local.sh", "--gpus=0,1,2", "--processes=2"], "do not divide"),
        (["slurm.sh", "--nodes=two"], "--nodes must be"),
        (["gke.sh"], "one of: run delete"),
        (["gke.sh", "run", "--name=My_Run"], "--name must be"),
        (["gke.sh", "run", *GKE, "--topology=1x1"], "--chips-per-host"),
        (["gke.sh", "run", *GKE, "--", "--config=demo"], "--workdir=gs://"),
        (["tpu.sh", "run", *TPU, "--", *ARGS, "--config=configs/dmeo.py"], "not among them"),
        (["tpu.sh", "run", "--name=pod"], "--zone is required"),
        (["tpu.sh", "create", *TPU, "--accelerator=v9-8"], "set --runtime"),
        (["tpu.sh", "run", *TPU, "--", "--workdir=runs/a"], "--workdir=gs://"),
    ],
)
def test_bad_usage_gets_one_message(world, command, message):
    result = world.run(*command)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert message in line
    assert world.count("calls/*") == 0


def test_missing_interpreter_is_named(world):
    result = world.run("local.sh", "--", *ARGS, PYTHON="python9")
    assert result.returncode == 2
    assert "cannot find 'python9'; set PYTHON" in result.stderr


def test_local_starts_every_process(world):
    python = shutil.copy(world.path / "bin/python", world.path / "my python")
    options = ["--processes=3", "--cpu-devices=2", "--port=23456"]
    assert world.run("local.sh", *options, "--", *ARGS, PYTHON=python).returncode == 0
    assert sorted(world.calls("my python")) == [
        [*PROGRAM, "--coordinator=127.0.0.1:23456", "--num_processes=3", f"--process_id={i}"]
        for i in range(3)
    ]
    assert (world.path / "env.2").read_text() == "|cpu|2\n"


def test_local_shares_out_gpus(world):
    world.run("local.sh", "--gpus=4,5,6,7", "--processes=2", "--", *ARGS)
    assert [(world.path / f"env.{i}").read_text() for i in (0, 1)] == ["4,5||\n", "6,7||\n"]


@pytest.mark.parametrize(("send", "number"), [(os.kill, "SIGTERM"), (os.killpg, "SIGINT")])
def test_local_lets_every_process_save(world, send, number):
    world.plan("train", "train")
    process = world.start("local.sh", "--", *ARGS)
    wait_until(lambda: world.count("ready.*") == 2)
    send(process.pid, signal.Signals[number])
    assert finish(process).returncode == 143
    assert world.count("saved.*") == 2


@pytest.mark.parametrize(("other", "grace", "saved"), [("train", 30, 1), ("hang", 0, 0)])
def test_local_stops_the_rest_when_one_dies(world, other, grace, saved):
    world.plan(other, "after-0")
    assert world.run("local.sh", f"--grace={grace}", "--", *ARGS).returncode == 7
    assert world.count("saved.*") == saved


def test_slurm_runs_one_task_per_gpu(world):
    options = ["--gpus-per-node=4", "--time=4:00:00", "--extra=--comment=a b"]
    assert world.run("slurm.sh", *options, "--", *ARGS).returncode == 0
    assert world.calls("python") == [[*PROGRAM, "--distributed"]]
    flags = ["--ntasks-per-node=4", "--gpus-per-node=4", "--time=4:00:00", "--comment=a b"]
    assert world.calls("sbatch", *flags, "--signal=TERM@300", "--requeue")
    assert not world.calls("scontrol")


@pytest.mark.parametrize(
    ("status", "env", "requeued"),
    [
        (143, {}, True),
        (143, {"SLURM_RESTART_COUNT": "20"}, False),
        (143, {"JOB_STATE": "COMPLETING"}, False),
        (2, {}, False),
        (1, {}, False),
    ],
)
def test_slurm_requeues_only_an_interrupted_job(world, status, env, requeued):
    world.plan(str(status))
    assert world.run("slurm.sh", "--", *ARGS, **env).returncode == status
    assert world.calls("scontrol") == [["requeue", "41"]] * requeued


def test_gke_manifest(world):
    assert world.run("gke.sh", "run", *GKE, "--spot", "--namespace=ml", "--", *ARGS).returncode == 0
    assert world.calls("kubectl") == [["--namespace=ml", "create", "-f", "-"]]
    jobset = yaml.safe_load((world.path / "manifest").read_bytes())["spec"]
    job = jobset["replicatedJobs"][0]["template"]["spec"]
    pod = job["template"]["spec"]
    (container,) = pod["containers"]

    def expand(word):  # As the kubelet does.
        return re.sub(r"\$\$|\$\(\w+\)", lambda m: "$" if m[0] == "$$" else "expanded", word)

    assert [expand(word) for word in container["command"]] == ["python", *PROGRAM, "--distributed"]
    assert (job["completions"], job["parallelism"], job["backoffLimit"]) == (8, 8, 0)
    assert pod["nodeSelector"]["cloud.google.com/gke-spot"] == "true"
    assert jobset["failurePolicy"]["maxRestarts"] == 20
    (pod_rule,) = job["podFailurePolicy"]["rules"]
    (set_rule,) = jobset["failurePolicy"]["rules"]
    assert (pod_rule["action"], pod_rule["onExitCodes"]["values"]) == ("FailJob", [2])
    assert pod_rule["onExitCodes"]["containerName"] == container["name"]
    assert set_rule["action"] == "FailJobSet"
    assert set_rule["onJobFailureReasons"] == ["PodFailurePolicy"]


def test_tpu_comes_back_after_preemption(world):
    world.plan("preempt")
    options = ["--max-restarts=0", "--project=p", "--setup=touch 'is mounted'"]
    result = world.run("tpu.sh", "run", *TPU, *options, "--", *ARGS)
    assert result.returncode == 0, result.stderr
    assert world.calls("python") == [[*PROGRAM, "--distributed"]] * 4
    assert [len(world.calls("gcloud", verb)) for verb in ("create", "delete")] == [2, 1]
    assert world.calls("gcloud", "--zone=us-east5-b", "--project=p") == world.calls("gcloud")
    assert result.stdout.count("output of 1") == 2
    assert world.count("vm?/is mounted") == 2
    assert world.count("tmp/*") == 0


@pytest.mark.parametrize(
    ("plans", "status", "starts"),
    [
        (["2", "2"], 2, 1),
        (["1", "2"], 2, 1),  # The mistake shows on one worker and takes down the other.
        (["143 143", "143 143"], 0, 3),
        (["1 1 1"], 1, 2),
        (["deleted"], 2, 1),
    ],
)
def test_tpu_restart_policy(world, plans, status, starts):
    world.plan(*plans)
    assert world.run("tpu.sh", "run", *TPU, "--max-restarts=1", "--", *ARGS).returncode == status
    assert len(world.calls("python")) == 2 * starts
    assert len(world.calls("gcloud", "create")) == 1


def test_tpu_does_not_start_twice_when_gcloud_reconnects(world):
    assert world.run("tpu.sh", "run", *TPU, "--", *ARGS, RECONNECT="yes").returncode == 0
    assert len(world.calls("python")) == 2


def test_tpu_reports_a_failed_request(world):
    result = world.run("tpu.sh", "create", *TPU, NEW_STATES="FAILED")
    assert result.returncode == 2
    assert "the request failed" in result.stderr
    assert len(world.calls("gcloud", "create")) == 1


def test_tpu_does_not_train_after_a_failed_install(world):
    (world.path / "offline").touch()
    assert world.run("tpu.sh", "run", *TPU, "--max-restarts=0", "--", *ARGS).returncode == 1
    assert not world.calls("python")


def test_tpu_run_outlives_the_launcher_until_stopped(world):
    world.plan("train", "train")
    first = world.start("tpu.sh", "run", *TPU, "--", *ARGS)
    wait_until(lambda: world.count("ready.*") == 2)
    os.killpg(first.pid, signal.SIGHUP)
    finish(first)

    other = world.run("tpu.sh", "run", *TPU, "--", *ARGS, "--config.seed=1")
    assert other.returncode == 2
    assert "other arguments" in other.stderr

    tokens = list(world.path.glob("vm?/*/token"))
    old = tokens[0].read_text()
    second = world.start("tpu.sh", "run", *TPU, "--", *ARGS)
    wait_until(lambda: all(token.read_text() not in (old, "") for token in tokens))
    assert world.count("saved.*") == 0
    assert world.run("tpu.sh", "stop", *TPU).returncode == 0
    assert finish(second).returncode == 130
    assert world.count("saved.*") == len(world.calls("python")) == 2
