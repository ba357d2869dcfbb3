"""Pushes a directory to a registry as a Dev Container feature, and prints its layer's digest.

Usage: publish_feature.py DIRECTORY HOST:PORT REPOSITORY TAG
"""

import hashlib
import io
import json
import sys
import tarfile
import urllib.request

directory, registry, repository, tag = sys.argv[1:]
api = f"http://{registry}/v2/{repository}"
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def send(method, url, data, kind="application/octet-stream"):
    return opener.open(urllib.request.Request(url, data, {"Content-Type": kind}, method=method))


def blob(data, kind):
    digest = "sha256:" + hashlib.sha256(data).hexdigest()
    upload = send("POST", f"{api}/blobs/uploads/", b"").headers["Location"]
    send("PUT", f"{upload}&digest={digest}", data)
    return {"mediaType": kind, "digest": digest, "size": len(data)}


packed = io.BytesIO()
with tarfile.open(fileobj=packed, mode="w") as archive:
    archive.add(directory, ".")
layer = blob(packed.getvalue(), "application/vnd.devcontainers.layer.v1+tar")
kind = "application/vnd.oci.image.manifest.v1+json"
config = blob(b"{}", "application/vnd.devcontainers")
manifest = {"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]}
send("PUT", f"{api}/manifests/{tag}", json.dumps(manifest).encode(), kind)
print(layer["digest"])
