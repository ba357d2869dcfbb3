"""Registries of each kind, with real packages. Usage: registry_server.py ADDRESS NAME MANAGERS_DIRECTORY

A file is a year old, unless `ages.json` gives its age in seconds, or null for no date. With a file `token`,
the host NAME wants that. Python's and Cargo's files are on files.NAME. Each request is noted in the file `seen`.
"""
import base64, gzip, hashlib, http.server, io, json, ssl, sys, tarfile, threading, time, urllib.parse, zipfile
from pathlib import Path
from typing import Any

ADDRESS, NAME, SOURCE = sys.argv[1], sys.argv[2], Path(sys.argv[3])
MODULE = "example.test/Semver"
Reply = tuple[str, bytes]


def date(file: str) -> str | None:
    ages = json.loads(Path("ages.json").read_text()) if Path("ages.json").exists() else {}
    age = ages.get(file, 365 * 86400)
    return None if age is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))


def as_json(value: Any, kind: str = "application/json") -> Reply:
    return kind, json.dumps(value).encode()


def manifest(tarball: Path) -> dict[str, Any]:
    with tarfile.open(tarball) as archive:
        return json.load(archive.extractfile(next(it for it in archive if it.name.endswith("/package.json"))))


NPM = {tarball: manifest(tarball) for tarball in sorted(SOURCE.glob("npm/*.tgz"))}


def npm(path: str, accept: str) -> Reply | None:
    name, _, file = path.partition("/-/")
    versions, times = {}, {}
    for tarball, found in NPM.items():
        if found["name"] == name:
            own, data = f"{name.split('/')[-1]}-{found['version']}.tgz", tarball.read_bytes()
            if file == own:
                return "application/octet-stream", data
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
            versions[found["version"]] = {**found, "dist": {"tarball": f"https://{NAME}/npm/{name}/-/{own}", "integrity": integrity}}
            times[found["version"]] = date(tarball.name)
    if file or not versions:
        return None
    padding = int(Path("padding").read_text()) if Path("padding").exists() else 0
    short = {"name": name, "dist-tags": {"latest": max(versions)}, "versions": versions, "readme": "x" * padding}
    return as_json(short if "npm.install-v1" in accept else {**short, "time": {k: v for k, v in times.items() if v}})


def pypi(name: str, accept: str) -> Reply | None:
    files = [{"filename": wheel.name, "url": f"https://files.{NAME}/packages/{wheel.name}", "upload-time": date(wheel.name),
              "hashes": {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}} for wheel in SOURCE.glob(f"pypi/{name}-*")]
    if not files:
        return None
    if "v1+json" not in accept:
        return "text/html", "".join(f'<a href="{it["url"]}">{it["filename"]}</a>' for it in files).encode()
    return as_json({"meta": {"api-version": "1.1"}, "name": name, "files": files}, "application/vnd.pypi.simple.v1+json")


def cargo(name: str) -> Reply | None:
    if name == "config.json":
        return as_json({"dl": f"https://files.{NAME}/crates", "api": f"https://{NAME}"})
    lines = [json.dumps({"name": name, "vers": crate.stem.split("-")[-1], "deps": [], "features": {}, "yanked": False,
                         "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(), "pubtime": date(crate.name)})
             for crate in sorted(SOURCE.glob(f"cargo/{name}-*"))]
    return ("text/plain", "\n".join(lines).encode()) if lines else None


def go(file: str) -> Reply | None:
    """One of the packages that come with Go, as a module of its own."""
    version, _, kind = file.rpartition(".")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        source = SOURCE / "tools/go/src/cmd/vendor/golang.org/x/mod/semver/semver.go"
        archive.writestr(zipfile.ZipInfo(f"{MODULE}@{version}/semver.go"), source.read_bytes())
    return {"list": ("text/plain", b"v1.9.0\nv1.10.0\n"), "info": as_json({"Version": version, "Time": date(version)}),
            "mod": ("text/plain", f"module {MODULE}\n".encode()), "zip": ("application/zip", packed.getvalue())}.get(kind)


def find(path: str, accept: str) -> Reply | None:
    match path.strip("/").split("/"):
        case ["npm", "-", "package", _, "dist-tags"]:
            return as_json({"latest": "2.1.3"})
        case ["npm", *rest]:
            return npm("/".join(rest), accept)
        case ["simple"]:
            return "text/html", b'<a href="six/">six</a>'
        case ["simple", "pip"] if Path("no-pip").exists():
            return None
        case ["simple", name]:
            return pypi(name, accept)
        case ["packages", file]:
            return "application/octet-stream", (SOURCE / "pypi" / file).read_bytes()
        case ["cargo", *_, name]:
            return cargo(name)
        case ["crates", name, version, "download"]:
            return "application/octet-stream", (SOURCE / f"cargo/{name}-{version}.crate").read_bytes()
        case ["go", "example.test", "!semver", "@v", file]:
            return go(file)
    return None


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("seen", "a") as seen:
            print(self.command, self.path, file=seen)
        token = Path("token").read_text() if Path("token").exists() and self.headers["Host"] == NAME else ""
        if token not in self.headers.get("Authorization", ""):
            status, (kind, body) = 401, as_json({})
        elif self.command in ("GET", "HEAD"):
            found = find(urllib.parse.unquote(self.path.partition("?")[0]), self.headers.get("Accept", ""))
            status, (kind, body) = (200, found) if found else (404, as_json({}))
        else:
            status, (kind, body) = 200, as_json({})
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        is_fresh = status == 200 and self.headers["If-None-Match"] == tag
        self.send_response(304 if is_fresh else status)
        if "json" in kind and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        for header in [("Content-Type", kind), ("Content-Length", len(body)), ("ETag", tag)]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if is_fresh or self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_: Any) -> None:
        pass


http.server.ThreadingHTTPServer.request_queue_size = 128
threading.Thread(target=http.server.ThreadingHTTPServer((ADDRESS, 80), Handler).serve_forever, daemon=True).start()
server = http.server.ThreadingHTTPServer((ADDRESS, 443), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
