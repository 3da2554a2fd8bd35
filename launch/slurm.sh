#!/usr/bin/env bash
# Submits vpc_jax to Slurm with one task per GPU. The job requeues itself at its time limit.
#
#   launch/slurm.sh [OPTION ...] -- PROGRAM_ARGUMENT ...
#
#   --nodes=N           default: 1
#   --gpus-per-node=N   default: 1
#   --cpus-per-gpu=N    default: 8
#   --time=LIMIT        for each start, in sbatch's format (default: the partition's)
#   --grace=SECONDS     how long before the limit to ask for a checkpoint (default: 300)
#   --max-restarts=N    default: 20
#   --extra=FLAG        passed to sbatch, such as --extra=--partition=gpu; may be repeated
#   --dry-run           print the command and run nothing
#
# $PYTHON names the interpreter (default: python). All nodes must see it and the run folder.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

nodes=1 gpus_per_node=1 cpus_per_gpu=8 time='' grace=300 max_restarts=20
python=${PYTHON:-python}
parse_options "nodes gpus-per-node cpus-per-gpu time grace max-restarts extra" "$@"
for option in nodes gpus-per-node cpus-per-gpu grace; do check_positive "$option"; done
check_count max-restarts
need_program_args
need_tool sbatch "run this on the cluster's login node"
need_tool "$python" "set PYTHON to the interpreter that has vpc_jax"

# JAX takes GPU number SLURM_LOCALID, so a task must see all of its node's GPUs, which
# --gpus-per-task would hide. --signal without "B:" reaches the tasks and spares the batch script.
run sbatch --job-name=vpc-jax "--nodes=$nodes" "--ntasks-per-node=$gpus_per_node" \
  "--gpus-per-node=$gpus_per_node" "--cpus-per-task=$cpus_per_gpu" ${time:+"--time=$time"} \
  "--signal=TERM@$grace" --requeue --open-mode=append ${extra[@]+"${extra[@]}"} \
  "$(dirname "$0")/slurm_job.sh" "$max_restarts" \
  "$python" -m vpc_jax.main "${program_args[@]}" --distributed
