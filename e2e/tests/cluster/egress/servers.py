"""Serves the current directory on 8080 and, with TLS, on 8443, and passes POSTs to the model at
MODEL.

Port 3128 is a corporate proxy for which every host is this server. Like most, it allows CONNECT
only to port 443.
"""

import base64
import os
import socket
import ssl
import threading
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Site(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        model = HTTPConnection(os.environ["MODEL"])
        model.request(
            "POST",
            self.path,
            self.rfile.read(int(self.headers["content-length"])),
            dict(self.headers),
        )
        reply = model.getresponse()
        body = reply.read()
        self.send_response(reply.status)
        self.send_header("content-type", reply.headers["content-type"])
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Proxy(Site):
    def admits(self):
        if (
            self.headers["proxy-authorization"]
            == "Basic " + base64.b64encode(b"user:p@ss/word").decode()
        ):
            print("proxied", self.command, self.path)
            return True
        self.send_error(407)
        return False

    def do_GET(self):
        if self.admits():
            self.path = urlsplit(self.path).path
            super().do_GET()

    def do_CONNECT(self):
        if not self.path.endswith(":443"):
            self.send_error(403)
        elif self.admits():
            far = socket.create_connection(("127.0.0.1", 8443))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(far, self.connection)).start()
            copy(self.connection, far)


def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/certificate", "/tmp/key")
secure = ThreadingHTTPServer(("", 8443), Site)
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
for server in [
    secure,
    ThreadingHTTPServer(("", 3128), Proxy),
    ThreadingHTTPServer(("", 8080), Site),
]:
    threading.Thread(target=server.serve_forever).start()
