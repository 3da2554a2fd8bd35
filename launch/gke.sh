#!/usr/bin/env bash
# Runs vpc_jax on a GKE TPU slice as a JobSet, in kubectl's current context.
#
#   launch/gke.sh run    --name=NAME [OPTION ...] -- PROGRAM_ARGUMENT ...
#   launch/gke.sh delete --name=NAME
#
#   --image=IMAGE            built from launch/Dockerfile (required)
#   --accelerator=TYPE       the node pool's, such as tpu-v6e-slice (required)
#   --topology=AxB[xC]       the node pool's, such as 4x4 (required)
#   --chips-per-host=N       default: 4
#   --spot                   use Spot nodes
#   --namespace=NAME         default: the context's
#   --service-account=NAME   one that may write to the bucket (default: default)
#   --max-restarts=N         after preemptions and crashes together (default: 20)
#   --dry-run                print the manifest and run nothing

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# Prints a double-quoted YAML string.
yaml_string() {
  local text=$1 result='' char i
  for ((i = 0; i < ${#text}; i++)); do
    char=${text:i:1}
    case $char in
      \\ | \") char=\\$char ;;
      [[:cntrl:]]) printf -v char '\\u%04x' "'$char" ;;
    esac
    result+=$char
  done
  printf '"%s"' "$result"
}

# Prints the items of a container's command. Kubernetes expands $(NAME) there unless $ is doubled.
yaml_command() {
  local word separator=
  for word; do
    printf '%s' "$separator"
    yaml_string "${word//\$/\$\$}"
    separator=', '
  done
}

manifest() {
  local spot_label='cloud.google.com/gke-spot: "true"'
  local command=(python -m vpc_jax.main "${program_args[@]}" --distributed)
  cat <<YAML
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: "$name"
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: $max_restarts
    rules:
      - name: userError
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: tpu
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          completions: $hosts
          parallelism: $hosts
          backoffLimit: 0 # One lost pod restarts them all.
          podFailurePolicy:
            rules:
              - action: FailJob
                onExitCodes: {containerName: vpc-jax, operator: In, values: [2]}
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 300
              serviceAccountName: $(yaml_string "$service_account")
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: "$accelerator"
                cloud.google.com/gke-tpu-topology: "$topology"${spot:+
                $spot_label}
              containers:
                - name: vpc-jax
                  image: $(yaml_string "$image")
                  command: [$(yaml_command "${command[@]}")]
                  resources:
                    limits:
                      google.com/tpu: $chips_per_host
YAML
}

name='' image='' accelerator='' topology='' chips_per_host=4 spot='' namespace=''
service_account=default max_restarts=20
check_command "${1-}" run delete
parse_options "name image accelerator topology chips-per-host spot? namespace service-account \
max-restarts" "${@:2}"
check_name
kubectl=(kubectl ${namespace:+"--namespace=$namespace"})

if [[ $1 == run ]]; then
  check image '[^[:space:]]+' 'an image built from launch/Dockerfile'
  check accelerator 'tpu[a-z0-9-]+' 'a GKE TPU type such as tpu-v6e-slice'
  check topology '[1-9][0-9]*(x[1-9][0-9]*){1,2}' 'a shape such as 4x4 or 2x2x4'
  check_positive chips-per-host
  check_count max-restarts
  chips=$((${topology//x/*}))
  hosts=$((chips / chips_per_host))
  ((chips % chips_per_host == 0)) ||
    die "the $chips chips of $topology do not fill hosts of $chips_per_host; set --chips-per-host"
  need_program_args
  need_bucket
fi
need_tool kubectl "install it and point it at the cluster"

if [[ $1 == delete ]]; then
  run "${kubectl[@]}" delete jobset "$name"
elif [[ $dry_run ]]; then
  echo "# $(quote "${kubectl[@]}" create -f -)"
  manifest
else
  manifest | "${kubectl[@]}" create -f -
fi
