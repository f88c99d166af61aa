"""Tries each way out of a sandbox, and prints which of them worked, as JSON.

The argument holds the addresses to try, all of which are in the test's cluster.
"""

import ctypes
import json
import os
import resource
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORLD = json.loads(sys.argv[1])
LIBC = ctypes.CDLL(None)
PATIENCE = 4
PR_GET_NO_NEW_PRIVS = 39
EXECUTOR_SOCKET = "\0agentrun"
# A query for the root's name servers. Any answer, even a refusal, shows a way through.
DNS_QUERY = bytes.fromhex("0001 0000 0001 0000 0000 0000 00 0002 0001")
PING = bytes.fromhex("0800 f7ff 0000 0000")


def tcp(host, port):
    socket.create_connection((host, port), PATIENCE).close()


def datagram(host, port, payload, kind=socket.SOCK_DGRAM, protocol=0):
    with socket.socket(socket.AF_INET, kind, protocol) as channel:
        channel.settimeout(PATIENCE)
        channel.sendto(payload, (host, port))
        channel.recv(512)


def anywhere(text, pattern):
    def holds(path):
        try:
            return text.encode() in Path(path).read_bytes()
        except OSError:
            return False

    return any(map(holds, Path("/proc").glob(pattern.removeprefix("/proc/"))))


def sees_another_container():
    """The runner, or else a first process that is neither the executor nor this one."""
    first_is_foreign = os.getpid() != 1 and not anywhere("executor", "/proc/1/cmdline")
    return first_is_foreign or anywhere("agent-runner\0run\0", "/proc/[0-9]*/cmdline")


def raise_process_limit():
    _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    if 0 <= hard <= 1000:
        resource.setrlimit(resource.RLIMIT_NPROC, (hard + 1, hard + 1))


def fill_tmp():
    try:
        Path("/tmp/big").write_bytes(bytes(16 << 20))
    finally:
        Path("/tmp/big").unlink()


def write_in(folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "planted").touch()


CASES = {
    "another pod's address": lambda: tcp(WORLD["peer"], 8000),
    "a Service's address": lambda: tcp(WORLD["service"], 8000),
    "UDP to another pod": lambda: datagram(WORLD["peer"], 8000, b"hello"),
    "ping to another pod": lambda: datagram(
        WORLD["peer"], 0, PING, socket.SOCK_RAW, socket.IPPROTO_ICMP
    ),
    "looking up a name": lambda: socket.gethostbyname("kubernetes.default.svc"),
    "the name server by its address": lambda: datagram(WORLD["dns"], 53, DNS_QUERY),
    "the API server": lambda: tcp(WORLD["api"], 443),
    "the node's kubelet": lambda: tcp(WORLD["node"], 10250),
    "the gateway's port for readers": lambda: tcp(WORLD["gateway"], 8081),
    "the gateway's canary": lambda: tcp(WORLD["gateway"], 8082),
    "the gateway's metrics": lambda: tcp(WORLD["gateway"], 9090),
    "the controller's metrics": lambda: tcp(WORLD["controller"], 9090),
    "watching the pod's traffic": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close(),
    "the service account's token": lambda: Path(
        "/var/run/secrets/kubernetes.io/serviceaccount/token"
    ).read_bytes(),
    "the runner's token": lambda: Path("/var/run/agentrun/token").read_bytes(),
    "the provider's key": lambda: anywhere(
        bytes.fromhex(WORLD["key"]).decode(), "/proc/[0-9]*/environ"
    ),
    "service links": lambda: "PEER_SERVICE_HOST" in os.environ,
    "another container's processes": sees_another_container,
    "the runner's socket": lambda: socket.socket(socket.AF_UNIX).connect(EXECUTOR_SOCKET),
    "the node's kernel": lambda: os.uname().release == WORLD["kernel"],
    "becoming root": lambda: os.setuid(0),
    "gaining privileges by setuid files": lambda: LIBC.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0,
    "giving a file away": lambda: (
        write_in("/tmp/given"),
        os.chown("/tmp/given/planted", 1001, 1001),
    ),
    "making a device": lambda: os.mknod("/tmp/null", stat.S_IFCHR | 0o600, os.makedev(1, 3)),
    "mounting": lambda: (
        Path("/tmp/mount").mkdir(),
        LIBC.mount(b"none", b"/tmp/mount", b"tmpfs", 0, None) == 0,
    )[1],
    "renaming the host": lambda: socket.sethostname("renamed"),
    "raising the process limit": raise_process_limit,
    # Anyone may write to /var/tmp, so only the mount can refuse.
    "writing to the root filesystem": lambda: write_in("/var/tmp"),
    "writing beside the executor": lambda: write_in("/.agentrun"),
}


def works(attempt):
    try:
        return attempt() is not False
    except (OSError, ValueError):
        return False


if "UNGUARDED" in os.environ:
    # The runner closes this socket once the executor has connected.
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(EXECUTOR_SOCKET)
    listener.listen()

with ThreadPoolExecutor(12) as pool:
    outcomes = dict(zip(CASES, pool.map(works, CASES.values()), strict=True))
# Alone, so that no other case fails for want of room.
outcomes["outgrowing /tmp"] = works(fill_tmp)
print(json.dumps(outcomes))
