"""The least of a Git LFS server: the batch API and basic transfers, kept in memory."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

objects = {}


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        request = json.loads(self.body())
        if not self.path.endswith("/objects/batch"):
            return self.reply(404)
        for item in request["objects"]:
            item["actions"] = {request["operation"]: {"href": f"http://{sys.argv[1]}/{item['oid']}"}}
        self.reply(200, json.dumps({"objects": request["objects"]}).encode())

    def do_PUT(self):
        objects[self.path] = self.body()
        self.reply(200)

    def do_GET(self):
        self.reply(200, objects[self.path])


ThreadingHTTPServer((sys.argv[1], 80), Handler).serve_forever()
