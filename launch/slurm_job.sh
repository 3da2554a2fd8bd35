#!/usr/bin/env bash
# The batch script that slurm.sh submits: slurm_job.sh MAX_RESTARTS COMMAND...
# Slurm runs a copy of it from another folder, so it cannot source common.sh.
set -u
max_restarts=$1
shift

# srun returns the highest status of any task. If it sent SIGTERM to the others when one failed,
# a user's mistake (2) would come back as a preemption (143). JAX ends them itself.
srun --kill-on-bad-exit=0 --wait=0 --label "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$@"
status=$?

# scancel ends in 143 as well, but the job is then no longer RUNNING.
if ((status == 143)) &&
  [[ $(squeue --noheader "--jobs=$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < max_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "--max-restarts=$max_restarts is used up; submit the same command to resume" >&2
  fi
fi
exit "$status"
