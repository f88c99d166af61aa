"""Holds idle connections to the gateway at argv[1] and sends it the forged token argv[2], until it
is killed.

It creates the file `limited` once it has been both disconnected and throttled.
"""

import contextlib
import pathlib
import socket
import sys
from http.client import HTTPConnection, HTTPException

idle = [socket.create_connection((sys.argv[1], 8080)) for _ in range(400)]
idle[0].settimeout(20)
assert idle[0].recv(1) == b""
while True:
    with (
        contextlib.suppress(OSError, HTTPException),
        contextlib.closing(HTTPConnection(sys.argv[1], 8080)) as gateway,
    ):
        gateway.request("GET", "/v1/journal", headers={"authorization": f"Bearer {sys.argv[2]}"})
        if b"too many unknown tokens" in gateway.getresponse().read():
            pathlib.Path("limited").touch()
