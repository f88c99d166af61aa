# shellcheck shell=bash
# The two ways from pods to anything outside the cluster. Both are user-space relays, so neither
# touches the host's firewall or forwarding settings. Needs lib.sh and node.sh.

# _relay NAME NETWORK COMMAND...: starts a daemon on the host's or the node's network. It joins the
# node's pid namespace, and so ends with the node.
_relay() {
  local namespaces=(--pid)
  [[ $2 == host ]] || namespaces+=(--net)
  # shellcheck disable=SC2016 # The inner shell expands these.
  as_root nsenter --target "$(node_pid)" "${namespaces[@]}" env --chdir "$STATE_DIR/relays" \
    setsid --fork sh -c 'echo $$ >"$0.pid" && exec "$@"' "$1" "${@:3}" >>"$STATE_DIR/logs/relays.log" 2>&1 </dev/null
}

# Each host gets an address on the node, and the port stays the same.
expose() {
  [[ $1 =~ ^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\]):([1-9][0-9]{0,4})$ && ${BASH_REMATCH[2]} -lt 65536 ]] ||
    die "expected HOST:PORT, not '$1'"
  local host=${BASH_REMATCH[1]} port=${BASH_REMATCH[2]} hosts=$STATE_DIR/relays/hosts address
  require_node
  mkdir -p "$STATE_DIR/relays"
  grep -qsxF -e "$host" "$hosts" || echo "$host" >>"$hosts"
  address=$EXPOSED_PREFIX.$(grep -nxF -e "$host" "$hosts" | cut -d: -f1)

  if ! _listening "$address:$port"; then
    local socket=$address-$port.sock
    in_node ip address replace "$address/32" dev lo
    # -t: a client that half-closes may still be waiting for a slow reply.
    _relay "$address-$port-host" host socat -t 600 "UNIX-LISTEN:$socket,fork,unlink-early,backlog=512" "TCP:$1,nodelay"
    wait_for 10 test -S "$STATE_DIR/relays/$socket" || die "can't relay to $1. See $STATE_DIR/logs/relays.log."
    _relay "$address-$port-node" node \
      socat -t 600 "TCP4-LISTEN:$port,bind=$address,fork,reuseaddr,nodelay,backlog=512" "UNIX-CONNECT:$socket"
    wait_for 10 _listening "$address:$port" || die "can't listen on $address:$port. See $STATE_DIR/logs/relays.log."
  fi
  echo "$address:$port"
}

_listening() { [[ $(in_node ss --no-header --listening --tcp src "$1") ]]; }

egress() {
  require_node
  case $1 in
    on) _has_egress || _start_egress ;;
    off) ! _has_egress || _stop_egress ;;
    *) die "expected 'on' or 'off', not '$1'" ;;
  esac
}

_has_egress() { [[ $(in_node ip route show default) ]]; }

_start_egress() {
  need_packages slirp4netns:slirp4netns
  [[ -c /dev/net/tun ]] || die "a route out needs /dev/net/tun. 'cluster expose' reaches one server without it."
  mkdir -p "$STATE_DIR/relays"
  _relay egress host slirp4netns --configure --disable-host-loopback --cidr "$EGRESS_RANGE" \
    --netns-type path "/proc/$(node_pid)/ns/net" egress
  wait_for 10 _has_egress || die "slirp4netns didn't start. See $STATE_DIR/logs/relays.log."
  cp "$STATE_DIR/node/public.Corefile" "$STATE_DIR/relays/"
  _restart_dns
  log "Pods can now reach whatever this machine can, unless a NetworkPolicy stops them"
}

_stop_egress() {
  in_node kill "$(<"$STATE_DIR/relays/egress.pid")"
  wait_for 10 in_node test ! -e /sys/class/net/egress || die "slirp4netns won't stop"
  rm -f "$STATE_DIR/relays/public.Corefile"
  _restart_dns
}

_restart_dns() {
  restart_component coredns
  await 30 CoreDNS _listening "$NODE_IP:53"
}
