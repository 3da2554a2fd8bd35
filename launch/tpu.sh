#!/usr/bin/env bash
# Runs vpc_jax on a Cloud TPU VM slice and brings it back after preemption.
#
#   launch/tpu.sh COMMAND --name=NAME --zone=ZONE [OPTION ...] [-- PROGRAM_ARGUMENT ...]
#
#   create    request the TPU and wait for it
#   install   copy this checkout to every worker and install it
#   run       create, install and train, again and again until the run ends
#   stop      save a checkpoint and end the run
#   delete    release the TPU
#
#   --accelerator=TYPE   such as v6e-16 (required by create and run)
#   --runtime=VERSION    default: the one for the accelerator
#   --spot               request Spot capacity
#   --project=ID         default: gcloud's
#   --extra=FLAG         passed to queued-resources create; may be repeated
#   --setup=COMMAND      run on every worker after each install, such as a mount
#   --max-restarts=N     after crashes; preemptions are not counted (default: 3)
#   --poll=SECONDS       between looks at the TPU's state (default: 30)
#   --dry-run            print the commands and run nothing

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

root=$(dirname "$0")/..
sources=(pyproject.toml constraints.txt README.md LICENSE configs vpc_jax)

# A config that the workers lack would show only once the TPU is billed.
need_shipped_config() {
  local pattern=' --config[= ]([^ ]+)' file
  [[ " ${program_args[*]}" =~ $pattern ]] || return 0
  file=${BASH_REMATCH[1]#./}
  file=${file#configs/}
  [[ $file != *..* && -f $root/configs/${file%.py}.py ]] ||
    die "workers get only the configs in configs/, and ${BASH_REMATCH[1]} is not among them"
}

tpus() { run gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet; }

# Without keep-alives ssh would wait for ever on a worker that has vanished.
on_workers() {
  tpus tpu-vm ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=30 "--command=$1"
}

worker() { on_workers "$(quote bash tpu_worker.sh "$@")"; }

# Sets $state, to nothing if there is no such TPU. Unlike describe, list tells that from an error.
read_state() {
  local listing
  until listing=$(tpus queued-resources list '--format=value(name.basename(),state.state)'); do
    [[ $seen ]] || die "cannot list TPUs; check --zone, --project and gcloud's login"
    sleep "$poll"
  done
  state=$(awk -v name="$name" '$1 == name { print $2 }' <<<"$listing")
  [[ $state || -z $seen ]] || die "$name has been deleted; run the same command to resume"
  [[ -z $state ]] || seen=yes
}

request() {
  tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$accelerator" \
    "--runtime-version=$runtime" ${spot:+--spot} ${extra[@]+"${extra[@]}"}
}

delete() { tpus queued-resources delete "$name" --force; }

# Returns once the TPU is active. A preempted request stays SUSPENDED until it is replaced.
create() {
  local requested='' shown=''
  if [[ $dry_run ]]; then
    request
    return
  fi
  while read_state; [[ $state != ACTIVE ]]; do
    [[ $state == "$shown" ]] || say "$name is $state"
    shown=$state
    if [[ $state == FAILED && $requested ]]; then
      die "the request failed; 'gcloud compute tpus queued-resources describe $name' says why"
    elif [[ -z $state || $state == SUSPENDED || $state == FAILED ]]; then
      [[ -z $state ]] || delete
      request
      requested=yes
    fi
    sleep "$poll"
  done
}

# Packs once, so that every restart runs the same code whatever happens to the checkout.
pack() {
  staging=STAGING
  if [[ -z $dry_run ]]; then
    staging=$(mktemp -d)
    trap 'rm -rf "$staging"' EXIT
  fi
  run tar -czf "$staging/vpc_jax.tar.gz" --exclude=__pycache__ -C "$root" "${sources[@]}"
  run cp "$root/launch/tpu_worker.sh" "$staging"
}

# Any failure is 1: from pip or the setup command, 2 does not mean what it does from the program.
install() {
  tpus tpu-vm scp "$staging/vpc_jax.tar.gz" "$staging/tpu_worker.sh" "$name:" --worker=all &&
    worker install &&
    { [[ -z $setup ]] || on_workers "$setup"; } ||
    return 1
}

train() {
  local crashes=0 starts=0 token status verdict
  while true; do
    create
    token=$$-$RANDOM-$((++starts)) status=0 verdict=0
    install && worker run "$token" "${program_args[@]}" --distributed || status=$?
    ((status != 0 && status != 2)) || return "$status"

    # gcloud reports only the first worker that failed, and the cause may lie with another.
    worker verdict "$token" || verdict=$?
    ((verdict != 2 && verdict != 130)) || return "$verdict"

    sleep "$poll"
    read_state
    if [[ $state == ACTIVE ]] && ((status != 143 && ++crashes > max_restarts)); then
      say "status $status, and --max-restarts=$max_restarts is used up"
      return "$status"
    fi
    say "status $status; starting again"
  done
}

name='' zone='' accelerator='' runtime='' spot='' project='' setup='' max_restarts=3 poll=30
seen= # Whether the TPU has been found at any time.
check_command "${1-}" create install run stop delete
parse_options "name zone accelerator runtime spot? project extra setup max-restarts poll" "${@:2}"
check_name
check zone '[a-z0-9-]+' 'a zone such as us-east5-b'
check_count max-restarts
check_count poll
if [[ $1 == create || $1 == run ]]; then
  check accelerator '[a-z0-9]+-[0-9]+' 'a TPU type such as v6e-16'
  case $accelerator in
    v6e-*) : "${runtime:=v2-alpha-tpuv6e}" ;;
    v5p-*) : "${runtime:=v2-alpha-tpuv5}" ;;
    v5litepod-*) : "${runtime:=v2-alpha-tpuv5-lite}" ;;
    v[234]-*) : "${runtime:=tpu-ubuntu2204-base}" ;;
  esac
  [[ $runtime ]] || die "no runtime is known for $accelerator (v5e is v5litepod-N); set --runtime"
fi
if [[ $1 == run ]]; then
  need_program_args
  need_bucket
  need_shipped_config
fi
need_tool gcloud "install the Google Cloud CLI"

case $1 in
  create) create ;;
  install)
    pack
    install
    ;;
  run)
    pack
    if [[ -z $dry_run ]]; then
      trap 'rm -rf "$staging"; say "a TPU is billed until you run: $0 delete ..."' EXIT
      # Without this, Ctrl-C would end only gcloud, and count as a crash.
      trap 'say "a run that has started goes on; end it with: $0 stop ..."; exit 130' INT
    fi
    train
    ;;
  stop) worker stop ;;
  delete) delete ;;
esac
