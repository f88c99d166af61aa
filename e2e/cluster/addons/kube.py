"""Just enough of a Kubernetes client for a level-triggered controller."""

import json
import logging
import os
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

Object = dict[str, Any]

RETRY_SECONDS = 0.25
WATCH_SECONDS = 300

log = logging.getLogger(__name__)


class Client:
    def __init__(self, server: str, pki: Path) -> None:
        self._server = server
        self._token = (pki / "admin.token").read_text().strip()
        self._tls = ssl.create_default_context(cafile=pki / "ca.crt")

    def request(self, method: str, path: str, body: Object | None = None) -> Object:
        with self._open(method, path, body, timeout=30) as response:
            reply: Object = json.load(response)
            return reply

    def watch(self, path: str, version: str) -> Iterator[Object]:
        query = f"watch=1&timeoutSeconds={WATCH_SECONDS}"
        url = f"{path}?{query}&resourceVersion={version}"
        with self._open("GET", url, None, timeout=WATCH_SECONDS + 30) as response:
            yield from map(json.loads, response)

    def _open(self, method: str, path: str, body: Object | None, timeout: float) -> HTTPResponse:
        request = urllib.request.Request(
            self._server + path,
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
        )
        response: HTTPResponse = urllib.request.urlopen(request, timeout=timeout, context=self._tls)
        return response


class Mirror:
    """A live copy of one collection, which sets `changed` after each change."""

    def __init__(self, client: Client, path: str, changed: threading.Event) -> None:
        self._client = client
        self._path = path
        self._changed = changed
        self._objects: dict[str, Object] = {}
        self._lock = threading.Lock()
        self._listed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def items(self) -> list[Object]:
        """Blocks until the first list has arrived."""
        self._listed.wait()
        with self._lock:
            return list(self._objects.values())

    def _run(self) -> None:
        while True:
            try:
                self._follow(self._list())
            except (OSError, HTTPException, ValueError) as error:
                log.warning("watching %s: %s", self._path, error)
                time.sleep(RETRY_SECONDS)

    def _list(self) -> str:
        reply = self._client.request("GET", self._path)
        with self._lock:
            self._objects = {item["metadata"]["uid"]: item for item in reply["items"]}
        self._listed.set()
        self._changed.set()
        return str(reply["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> None:
        """Returns when the watch ends or expires, which calls for a new list."""
        for event in self._client.watch(self._path, version):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                return
            with self._lock:
                if kind == "DELETED":
                    self._objects.pop(item["metadata"]["uid"], None)
                else:
                    self._objects[item["metadata"]["uid"]] = item
            self._changed.set()


def annotation(item: Object, name: str) -> str | None:
    value: str | None = item["metadata"].get("annotations", {}).get(name)
    return value


def start(argv: list[str]) -> Client:
    """Sets the process up from its arguments, SERVER and PKI_DIRECTORY."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    # A controller with a dead watch would look healthy, so let the supervisor restart it.
    def crash(failure: threading.ExceptHookArgs) -> None:
        log.critical("a thread failed", exc_info=failure.exc_value)
        os._exit(1)

    threading.excepthook = crash
    return Client(argv[1], Path(argv[2]))
