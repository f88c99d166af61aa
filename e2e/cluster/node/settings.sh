# shellcheck shell=bash disable=SC2034
# What the host and the node must agree on. The configuration files beside this one repeat the addresses.

NODE_NAME=node1
NODE_CGROUP=agentrun-node
HOST_LINK=agentrun0

HOST_RANGE=10.213.0.0/16 # Holds the next four.
NODE_IP=10.213.1.1
HOST_IP=10.213.1.2
EXPOSED_PREFIX=10.213.2
EGRESS_RANGE=10.213.3.0/24
SERVICE_RANGE=10.96.0.0/16

# Where the node sees the state directory.
NODE_STATE=/run/cluster
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
NODE_PATH=$NODE_STATE/gvisor:$NODE_STATE/runtime:$SYSTEM_PATH

# process_identity PID: its start time and the boot's ID, which a later owner of the pid won't share.
# Fails for a process that has exited.
process_identity() {
  local stat fields
  read -r stat 2>/dev/null <"/proc/$1/stat" || return
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "${fields[19]}@$(</proc/sys/kernel/random/boot_id)"
}

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }
