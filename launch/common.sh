# shellcheck shell=bash
# Options, messages, quoting and dry runs for every launcher. Sourced, not run.
set -euo pipefail

dry_run=
program_args=() # Everything after --.
extra=()        # The values of --extra=FLAG.

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$*"
  exit 2
}

# Prints the launcher's opening comment.
show_help() {
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
  exit 0
}

# parse_options "OPTION ..." ARG...
# --some-option=VALUE sets $some_option. An option listed as "some-option?" takes no value.
parse_options() {
  local known=" $1 dry-run? " key
  shift
  while (($#)) && [[ $1 != -- ]]; do
    [[ $1 != -h && $1 != --help ]] || show_help
    key=${1%%=*}
    key=${key#--}
    if [[ $1 == --* && $key != *" "* && $known == *" $key? "* ]]; then
      [[ $1 != *=* ]] || die "--$key takes no value"
      printf -v "${key//-/_}" yes
    elif [[ $1 != --* || $key == *[!a-z-]* || $known != *" $key "* ]]; then
      die "unknown option '$1'; the program's arguments go after --, and --help lists the options"
    elif [[ $1 != *=* || -z ${1#*=} ]]; then
      die "--$key needs a value: write --$key=VALUE"
    elif [[ $key == extra ]]; then
      extra+=("${1#*=}")
    else
      printf -v "${key//-/_}" %s "${1#*=}"
    fi
    shift
  done
  if (($#)); then program_args=("${@:2}"); fi
}

# check_command WORD COMMAND...
check_command() {
  local word=$1 command
  shift
  [[ $word != -h && $word != --help ]] || show_help
  for command; do [[ $word != "$command" ]] || return 0; done
  die "the first argument must be one of: $*"
}

# check OPTION PATTERN DESCRIPTION: the option is set and all of it matches PATTERN.
check() {
  local variable=${1//-/_} pattern="^($2)\$"
  [[ -n ${!variable} ]] || die "--$1 is required: $3"
  [[ ${!variable} =~ $pattern ]] || die "--$1 must be $3, not '${!variable}'"
}

check_positive() { check "$1" '[1-9][0-9]{0,8}' 'a positive integer'; }
check_count() { check "$1" '0|[1-9][0-9]{0,8}' 'an integer of 0 or more'; }

# Short enough for the pod names that a JobSet derives from it.
check_name() {
  check name '[a-z]([a-z0-9-]{0,38}[a-z0-9])?' 'up to 40 of a-z, 0-9 and -, first a letter'
}

need_program_args() {
  ((${#program_args[@]})) || die "give the program's arguments after --, as in: -- --config=demo"
}

need_bucket() {
  [[ " ${program_args[*]}" == *" --workdir"[=\ ]gs://?* ]] ||
    die "add --workdir=gs://BUCKET/RUN after --: a worker's own disk is lost on preemption"
}

need_tool() {
  [[ $dry_run ]] || command -v "$1" >/dev/null || die "cannot find '$1'; $2"
}

# Prints the arguments as one line that any POSIX shell splits back into the same words.
quote() {
  local word line='' escaped="'\\''"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@+-]+$ ]] || word="'${word//\'/$escaped}'"
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# Runs a command or, in a dry run, prints it.
run() {
  if [[ $dry_run ]]; then quote "$@"; else "$@"; fi
}
