#!/usr/bin/env bash
# The half of tpu.sh that runs on each worker, in the home folder:
#   tpu_worker.sh install | run TOKEN PROGRAM_ARGUMENT... | verdict TOKEN | stop
#
# When a connection drops, gcloud sends the same command again. So the program runs detached and
# holds a lock, and `run` follows it instead of starting a second copy. TOKEN names one start.
set -euo pipefail

home=$PWD
mkdir -p vpc_jax_worker
cd vpc_jax_worker
touch lock token status
here=$PWD

is_running() { ! flock --shared --nonblock lock true; }

# uv fetches a Python of its own where the image has no 3.13.
install() {
  if is_running; then
    echo "a run is in progress on this worker; its code is left as it is" >&2
    return
  fi
  [[ -x tools/bin/uv ]] || python3 -m pip install --quiet --upgrade --target tools uv
  [[ -x venv/bin/python ]] || tools/bin/uv venv --clear --python 3.13 venv
  rm -rf source
  mkdir source
  cd source
  tar -xzf "$home/vpc_jax.tar.gz"
  "$here/tools/bin/uv" pip install --python "$here/venv/bin/python" -c constraints.txt \
    -e '.[tpu,tfds]'
}

supervise() {
  local status=0
  cd source
  PYTHONUNBUFFERED=1 "$here/venv/bin/python" -m vpc_jax.main "$@" 9>&- &
  echo $! >"$here/pid"
  wait $! || status=$?
  echo "$status" >"$here/status"
}

run() {
  local token=$1 arguments status
  shift
  printf -v arguments '%q ' "$@"
  exec 9>lock
  if ! flock --nonblock 9; then
    if [[ $(<arguments) != "$arguments" ]]; then
      echo "a run with other arguments is in progress; end it with: launch/tpu.sh stop ..." >&2
      exit 2
    fi
  elif [[ $(<token) != "$token" ]]; then
    rm -f stopped pid
    [[ ! -e log ]] || mv log log.previous
    : >status
    : >log
    printf %s "$arguments" >arguments
    # The supervisor inherits the lock and holds it until the program has ended.
    (cd "$home" && exec setsid bash "$0" supervise "$@") </dev/null >>log 2>&1 &
  fi
  echo "$token" >token
  exec 9>&-

  flock --shared lock true </dev/null >/dev/null 2>&1 &
  tail --pid=$! --sleep-interval=0.1 --lines=+1 --follow log
  status=$(<status)
  exit "${status:-1}"
}

# Fails if this start must not be repeated: 2 after a user's mistake, 130 after `stop`.
verdict() {
  [[ $(<token) == "$1" ]] || exit 0
  [[ $(<status) != 2 ]] || exit 2
  [[ ! -e stopped ]] || exit 130
}

stop() {
  touch stopped
  if is_running; then kill -TERM "$(<pid)" || true; fi
  flock --shared lock true
}

# Bash reads all of this before it runs any, so a new copy of the file cannot disturb a run.
case $1 in
  install) install ;;
  run) run "${@:2}" ;;
  supervise) supervise "${@:2}" ;;
  verdict) verdict "$2" ;;
  stop) stop ;;
esac; exit
