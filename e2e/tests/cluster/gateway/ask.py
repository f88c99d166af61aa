"""Sends each request on standard input, and prints a list of the answers as `STATUS BODY`."""

import json
import sys
from http.client import HTTPConnection

answers = []
for address, token, method, path, body, headers in json.load(sys.stdin):
    if token:
        headers["authorization"] = f"Bearer {token}"
    connection = HTTPConnection(address, timeout=60)
    connection.request(
        method, path, b"x" * body if isinstance(body, int) else body.encode(), headers
    )
    response = connection.getresponse()
    answers.append(f"{response.status} {response.read().decode(errors='replace')}")
    connection.close()
print(json.dumps(answers))
