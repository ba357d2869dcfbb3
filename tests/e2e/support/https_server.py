"""An HTTPS server that echoes credentials in many ways and serves git. It notes them in the file `seen`."""
import base64, gzip, hashlib, http.server, os, ssl, subprocess, sys, threading

released = threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, body, status=200, headers=()):
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def chunks(self, pieces):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def part(self, whole: bytes) -> None:
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else len(whole) - int(last)
        part = whole[start:int(last) + 1 if first and last else None]
        self.reply(part, 206 if self.path == "/file" else 200, [("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(whole)}")])

    def events(self):
        yield b"data: first\n\n"
        released.wait()
        yield b"data: last\n\n"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def git(self, body):
        path, _, query = self.path.partition("?")
        env = dict(os.environ, GIT_PROJECT_ROOT=".", GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="u", PATH_INFO=path,
                   QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("Content-Type", ""))
        output = subprocess.run(["git", "http-backend"], input=body, env=env, stdout=subprocess.PIPE).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(body, headers=[line.split(": ", 1) for line in head.decode().split("\r\n")])

    def do_GET(self):
        body, login = self.read_body(), self.headers.get("Authorization", "")
        plain = base64.b64decode(login[6:]).decode() if login.startswith("Basic ") else login
        said = f"{plain}|{self.headers['X-Key']}|{self.headers['X-Other']}|{self.headers['Range']}"
        with open("seen", "a") as seen:
            print(self.path, said, file=seen)
        echo = f"{said} {login}\n".encode()
        if ".git/" in self.path and plain != f"u:{sys.argv[2]}":
            self.reply(b"", 401, [("WWW-Authenticate", 'Basic realm="git"')])
        elif self.path.startswith("/api/"):
            with open("api", "a") as api:
                print(self.command, self.path, plain == f"token {sys.argv[2]}", b"mutation" in body, file=api)
            self.reply(b'{"data": {}}', headers=[("Content-Type", "application/json")])
        elif "/info/lfs/" in self.path:
            self.reply(b"{}")
        elif ".git/" in self.path:
            self.git(body)
        elif self.path in ("/file", "/file-with-status-200"):
            self.part(open("file", "rb").read())
        elif self.path == "/file-without-ranges":
            self.reply(open("file", "rb").read())
        elif self.path == "/gzip":
            self.reply(gzip.compress(echo), headers=[("Content-Encoding", "gzip")])
        elif self.path == "/brotli":
            self.reply(echo, headers=[("Content-Encoding", "br")])
        elif self.path == "/split":
            self.chunks(bytes([byte]) for byte in echo)
        elif self.path == "/events":
            self.chunks(self.events())
        elif self.path == "/release":
            released.set()
            self.reply(b"")
        elif self.path == "/unframed":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + echo)
            self.close_connection = True
        elif self.path == "/socket":
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            self.reply(b"", 101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept)])
            self.wfile.write(bytes([1, 12]) + echo[:12] + bytes([0x80, len(echo) - 12]) + echo[12:])
            self.close_connection = True
        else:
            self.reply(echo, headers=[("X-Echo", login)])

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


server = http.server.ThreadingHTTPServer((sys.argv[1], 443), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
