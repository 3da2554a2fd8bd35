#!/usr/bin/env bash
# Runs several processes of vpc_jax on this machine.
#
#   launch/local.sh [OPTION ...] -- PROGRAM_ARGUMENT ...
#
#   --processes=N     default: one per GPU, or 2 on the CPU
#   --gpus=0,1,2,3    shared out evenly; without it the processes use the CPU
#   --cpu-devices=N   CPU devices per process (default: $JAX_NUM_CPU_DEVICES, or 1)
#   --port=N          the coordinator's port on 127.0.0.1 (default: random)
#   --grace=SECONDS   from the first failure until the rest are killed (default: 30)
#   --dry-run         print the commands and run nothing
#
# $PYTHON names the interpreter (default: python).

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

processes='' gpus='' cpu_devices=${JAX_NUM_CPU_DEVICES:-1} grace=30
port=$((20000 + RANDOM % 10000)) # Below the range that the kernel hands out.
python=${PYTHON:-python}
parse_options "processes gpus cpu-devices port grace" "$@"

if [[ $gpus ]]; then
  check gpus '[A-Za-z0-9-]+(,[A-Za-z0-9-]+)*' 'a list such as 0,1'
  IFS=, read -ra gpu_ids <<<"$gpus"
  processes=${processes:-${#gpu_ids[@]}}
fi
processes=${processes:-2}
check_positive processes
check_positive cpu-devices
check_positive port
check_count grace
((port < 65536)) || die "--port must be below 65536, not $port"
if [[ $gpus ]] && ((${#gpu_ids[@]} % processes)); then
  die "${#gpu_ids[@]} GPUs do not divide among $processes processes; change --gpus or --processes"
fi
need_program_args
need_tool "$python" "set PYTHON to the interpreter that has vpc_jax"

pids=() # Of the processes still running, by process id.
stopping=

signal_all() { kill "-$1" ${pids[@]+"${pids[@]}"} 2>/dev/null || true; }

stop() {
  [[ $stopping ]] || signal_all TERM
  stopping=yes
}

start() {
  local id=$1 devices=(JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=$cpu_devices") command share own
  if [[ $gpus ]]; then
    share=$((${#gpu_ids[@]} / processes))
    printf -v own %s, "${gpu_ids[@]:id*share:share}"
    devices=("CUDA_VISIBLE_DEVICES=${own%,}")
  fi
  command=(env "${devices[@]}" "$python" -m vpc_jax.main "${program_args[@]}"
    "--coordinator=127.0.0.1:$port" "--num_processes=$processes" "--process_id=$id")
  if [[ $dry_run ]]; then
    quote "${command[@]}"
  else
    "${command[@]}" &
    pids[id]=$!
  fi
}

# A signal only sets a flag, so that a process being started at that moment is not missed.
interrupted=
trap 'interrupted=yes' TERM INT
for ((id = 0; id < processes; id++)); do start "$id"; done

result=0 deadline=
while ((${#pids[@]})); do
  sleep 0.1 || true # Ctrl-C reaches sleep too.
  [[ -z $interrupted ]] || stop
  for id in "${!pids[@]}"; do
    kill -0 "${pids[id]}" 2>/dev/null && continue
    status=0
    wait "${pids[id]}" || status=$?
    unset "pids[id]"
    # Status 2 outranks the failures that it causes in the other processes.
    if ((status != 0 && (result == 0 || (status == 2 && result != 2)))); then
      say "process $id exited with $status"
      result=$status deadline=${deadline:-$((SECONDS + grace))}
      stop
    fi
  done
  if [[ $deadline ]] && ((SECONDS >= deadline)); then signal_all KILL; fi
done
exit "$result"
