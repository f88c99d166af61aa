# shellcheck shell=bash
# A model server on loopback that outlives the script which starts it. Its state is in $SERVER_DIR.

# shellcheck source=../cluster/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../cluster/lib.sh"

# A pid can be reused, so the process must also carry the mark that start_server gave it.
running() {
  [[ -s $SERVER_DIR/pid ]] && grep -qsxzF "AGENTRUN_LLAMA=$SERVER_DIR" "/proc/$(<"$SERVER_DIR/pid")/environ"
}

stopped() { ! running; }

stop() {
  if running; then
    kill "$(<"$SERVER_DIR/pid")"
    wait_for 10 stopped || kill -KILL -- "-$(<"$SERVER_DIR/pid")"
  fi
  rm -f "$SERVER_DIR"/{pid,port,settings}
}

# Chooses the server's port, and prints it.
new_port() {
  mkdir -p "$SERVER_DIR"
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])' | tee "$SERVER_DIR/port"
}

address() { echo "127.0.0.1:$(<"$SERVER_DIR/port")"; }

# start_server COMMAND...
start_server() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  AGENTRUN_LLAMA=$SERVER_DIR setsid --fork sh -c 'echo $$ >"$AGENTRUN_LLAMA/pid" && exec "$@"' sh "$@" \
    >"$SERVER_DIR/log" 2>&1 </dev/null
  wait_for 10 test -s "$SERVER_DIR/pid"
}

healthy() { curl --fail --silent --noproxy '*' --max-time 5 "http://$(address)$1"; }

settled() { stopped || healthy "$1"; }

# await_server NAME PATH: waits until it answers on that path.
await_server() {
  if ! wait_for 300 settled "$2" || ! healthy "$2" >/dev/null; then
    tail -n 20 "$SERVER_DIR/log" >&2
    stop
    die "$1 didn't start. See $SERVER_DIR/log."
  fi
}

# Prints the base URL that pods use.
base_url() {
  local exposed
  exposed=$("$(dirname "${BASH_SOURCE[0]}")/../cluster/cluster" expose "$(address)")
  echo "http://$exposed/v1"
}
