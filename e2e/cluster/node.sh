# shellcheck shell=bash
# The host's handle on the node: starting it, reaching into it and removing every trace. Needs lib.sh.

# shellcheck source=node/settings.sh
source "$(dirname "${BASH_SOURCE[0]}")/node/settings.sh"

# Prints the host's pid for the node's init. Fails if the node isn't running.
node_pid() {
  local pid identity
  read -r pid identity 2>/dev/null <"$STATE_DIR/node.pid" || return
  [[ $(process_identity "$pid") == "$identity" ]] && echo "$pid"
}

require_node() { node_pid >/dev/null || die "the cluster isn't running. Start it with 'make up'."; }

# in_node COMMAND...
in_node() {
  as_root nsenter --target "$(node_pid)" --mount --net --pid --uts --cgroup env "PATH=$NODE_PATH" "$@"
}

node_ctr() { in_node timeout 600 ctr --namespace k8s.io "$@"; }

kube() {
  timeout 120 "$STATE_DIR/kubernetes/bin/kubectl" --kubeconfig "$STATE_DIR/kubeconfig" --cache-dir "$STATE_DIR/kubectl" "$@"
}

api_ready() { kube get --raw /readyz --request-timeout 2s >/dev/null; }

node_ready() {
  [[ $(kube get node "$NODE_NAME" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

# await SECONDS WHAT COMMAND...: like wait_for, but explains a failure.
await() {
  local name
  wait_for "$1" _succeeds_or_node_died "${@:3}" && node_pid >/dev/null && return
  tail -n 20 "$STATE_DIR/logs/init.log" >&2
  awk '$2 == "exited" && !seen[$1]++ { print $1 }' "$STATE_DIR/logs/init.log" | while read -r name; do
    tail --verbose -n 10 "$STATE_DIR/logs/$name.log" >&2
  done
  die "$2 didn't become ready. The logs are in $STATE_DIR/logs."
}

_succeeds_or_node_died() { "$@" || ! node_pid; }

# Archives are named REPOSITORY@TAG.tar.
image_name() {
  local name=${1##*/}
  name=${name%.tar}
  echo "localhost/${name/@/:}"
}

import_image() {
  log "Loading $(image_name "$1")"
  node_ctr images import - <"$1" >/dev/null
}

# The CRI plugin gives each image a second name, its ID, which would keep the layers.
remove_image() {
  local names
  mapfile -t names < <(node_ctr images list | awk -v image="$1" '
    $1 == image { wanted = $3 }
    $1 ~ /^sha256:/ { id[$3] = $1 }
    END { print image; if (wanted in id) print id[wanted] }')
  node_ctr images remove "${names[@]}" >/dev/null
}

start_node() {
  # While the node is gone, packets for it must not take the host's default route.
  as_root ip route replace unreachable "$HOST_RANGE"
  as_root env -i "PATH=$SYSTEM_PATH" "AGENTRUN_CACHE=$CACHE_DIR" \
    setsid --fork "$STATE_DIR/node/launch" >"$STATE_DIR/logs/init.log" 2>&1 </dev/null
  wait_for 10 node_pid || die "the node didn't start: $(<"$STATE_DIR/logs/init.log")"
  as_root ip link add "$HOST_LINK" type veth peer name uplink netns "$(node_pid)"
  as_root ip address add "$HOST_IP/30" dev "$HOST_LINK"
  as_root ip link set "$HOST_LINK" up
}

# The kernel ends every process in a pid namespace with its init, and the mounts go with the last one.
stop_node() {
  local pid
  if pid=$(node_pid); then
    as_root kill -KILL "$pid"
    wait_for 60 _node_gone || die "the node's init, pid $pid, won't exit"
  fi
  # The kernel would remove the link too, but only some time after the namespace's last process.
  [[ ! -e /sys/class/net/$HOST_LINK ]] || as_root ip link delete "$HOST_LINK" 2>/dev/null ||
    wait_for 10 test ! -e "/sys/class/net/$HOST_LINK"
  wait_for 30 _remove_cgroups || _remove_cgroups || die "can't remove the cgroups named $NODE_CGROUP"
  [[ ! $(ip route show type unreachable "$HOST_RANGE") ]] || as_root ip route delete unreachable "$HOST_RANGE"
}

_node_gone() { ! node_pid; }

_remove_cgroups() {
  local cgroup
  [[ -e $STATE_DIR/cgroups ]] || return 0
  while read -r cgroup; do
    [[ ! -d $cgroup ]] || as_root find "$cgroup" -depth -type d -delete || return
  done <"$STATE_DIR/cgroups"
}

remove_node() {
  if [[ -e /sys/class/net/$HOST_LINK ]] && ! node_pid >/dev/null; then
    wait_for 10 test ! -e "/sys/class/net/$HOST_LINK" ||
      die "a cluster with another cache directory holds the link $HOST_LINK. Stop it first, with its AGENTRUN_CACHE."
  fi
  stop_node
  [[ ! -e $STATE_DIR ]] || as_root rm -rf --one-file-system "$STATE_DIR"
}

_require_component() {
  require_node
  [[ -f $STATE_DIR/pids/$1 ]] || die "no component is named '$1'. 'cluster status' lists them."
}

# Kills it, as a crash would, and keeps the supervisor from starting it again.
stop_component() {
  _require_component "$1"
  touch "$STATE_DIR/stopped/$1"
  wait_for 10 _killed "$1" || die "$1 won't stop"
}

_killed() { ! in_node kill -KILL "$(<"$STATE_DIR/pids/$1")"; }

start_component() {
  _require_component "$1"
  rm -f "$STATE_DIR/stopped/$1"
  await 10 "$1" _alive "$1"
  [[ $1 != kube-apiserver ]] || await 120 "the API server" api_ready
}

_alive() { in_node kill -0 "$(<"$STATE_DIR/pids/$1")"; }

restart_component() {
  stop_component "$1"
  start_component "$1"
}
