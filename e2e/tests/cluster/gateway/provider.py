"""A model server that takes its key in one header only. A model's name is the key that it wants."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        model = json.loads(self.rfile.read(int(self.headers["content-length"])))["model"]
        if "authorization" in self.headers and "x-api-key" in self.headers:
            self.answer(
                401, {"error": {"message": "must not include both 'authorization' and 'x-api-key'"}}
            )
        elif model == "limited":
            self.answer(429, {"error": {"message": "slow down"}})
        elif self.headers["x-api-key"] != model:
            self.answer(401, {"error": {"message": "revoked"}})
        else:
            self.answer(
                200,
                {
                    "type": "message",
                    "content": [{"type": "text", "text": "hi"}],
                    "stop_reason": "end_turn",
                },
            )

    def answer(self, status: int, body: object) -> None:
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text)))
        self.send_header("retry-after", "300")
        self.end_headers()
        self.wfile.write(text)


ThreadingHTTPServer(("", 8000), Provider).serve_forever()
