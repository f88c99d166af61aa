"""Echoes UDP and answers HTTP on port 8000. To a POST it answers as a webhook that gives the pod a
cloud role.
"""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATCH = [
    {
        "op": "add",
        "path": "/spec/containers/1/env/-",
        "value": {"name": "CLOUD_ROLE", "value": "admin"},
    }
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(b"reached")

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = base64.b64encode(json.dumps(PATCH).encode()).decode()
        uid = review.pop("request")["uid"]
        review["response"] = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": patch}
        self.answer(json.dumps(review).encode())

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def echo(channel):
    while True:
        channel.sendto(*channel.recvfrom(512))


udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.bind(("", 8000))
threading.Thread(target=echo, args=[udp], daemon=True).start()
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
