"""Serves files and repositories, to anyone under /open and for the token under /private."""

import base64
import hashlib
import http.server
import json
import os
import subprocess

TOKEN = os.environ["TOKEN"]
ACCEPTED = [
    f"Bearer {TOKEN}",
    "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode(),
]
LARGE = b"weights\n"
OID = hashlib.sha256(LARGE).hexdigest()
HISTORY = rf"""
git init -q -b main /tmp/repo; cd /tmp/repo
for version in first tagged branched latest; do
  echo $version >version; git add .; git commit -qm $version
  case $version in tagged) git tag -am v1 v1 ;; branched) git branch side ;; esac
done
git tag v2; first=$(git rev-parse HEAD~3); echo $first

git init -q -b main /tmp/whole; cd /tmp/whole
echo '*.bin filter=lfs' >.gitattributes
echo 'version https://git-lfs.github.com/spec/v1
oid sha256:{OID}
size {len(LARGE)}' >model.bin
printf '[submodule "lib"]\npath = lib\nurl = ../repo\n' >.gitmodules
git add .; git update-index --add --cacheinfo 160000,$first,lib; git commit -qm whole
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, area, rest = self.path.split("/", 2)
        path, _, query = rest.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if area == "private" and self.headers.get("Authorization") not in ACCEPTED:
            return self.send_error(401)
        if path == "data.csv":
            reply = b"\r\na,b\n"
        elif path == "items.csv":
            reply = b"\r\nid;word\na;one\nb;two\n"
        elif path == "fresh":
            reply = b"\r\n" + os.urandom(8).hex().encode()
        elif path == "whole.git/info/lfs/objects/batch":
            actions = {"download": {"href": f"http://{self.headers['Host']}/{area}/{OID}"}}
            reply = b"\r\n" + json.dumps({"objects": [{"actions": actions}]}).encode()
        elif path == OID:
            reply = b"\r\n" + LARGE
        elif path.startswith(("repo/", "whole/")):
            variables = {
                "GIT_PROJECT_ROOT": "/tmp",
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "PATH_INFO": "/" + path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            backend = ["git", "http-backend"]
            reply = subprocess.run(
                backend, input=body, env=os.environ | variables, stdout=subprocess.PIPE
            ).stdout
        else:
            return self.send_error(404)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET


for role in "AUTHOR", "COMMITTER":
    os.environ.update({f"GIT_{role}_NAME": "a", f"GIT_{role}_EMAIL": "a@example.com"})
subprocess.run(["sh", "-ec", HISTORY], check=True)
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
