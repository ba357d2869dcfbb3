"""What a coding agent talks to: an npm registry on port 80, and the APIs of Anthropic and OpenAI on port 443.

The model runs the command between the prompt's <run> tags in the agent's shell tool, and then says FINISHED.
Each request to an API is noted in the file `seen`.

Usage: agent_servers.py ADDRESS PACKAGE_DIRECTORY
"""
import base64, hashlib, http.server, json, re, shutil, ssl, sys, threading, urllib.parse
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ADDRESS, PACKAGES = sys.argv[1], Path(sys.argv[2])
FINISHED = "FINISHED"


class Server(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_head(self, status: int, kind: str, length: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def reply(self, status: int, body: str, kind: str = "application/json") -> None:
        self.send_head(status, kind, len(body.encode()))
        if self.command != "HEAD":
            self.wfile.write(body.encode())


class Registry(Server):
    def do_GET(self) -> None:
        name = urllib.parse.unquote(self.path[1:])
        if name.endswith(".tgz"):
            self.send_head(200, "application/octet-stream", (PACKAGES / name).stat().st_size)
            with open(PACKAGES / name, "rb") as tarball:
                return shutil.copyfileobj(tarball, self.wfile)
        versions = {}
        for file in PACKAGES.glob("*.json"):
            manifest = json.loads(file.read_text())
            if manifest["name"] == name:
                tarball_url = f"http://{self.headers['Host']}/{file.stem}.tgz"
                versions[manifest["version"]] = manifest | {"dist": {"tarball": tarball_url}}
        if not versions:
            return self.reply(404, "{}")
        # Codex's program is a version of the same package, with the platform as a suffix.
        self.reply(200, json.dumps({"name": name, "versions": versions, "dist-tags": {"latest": min(versions, key=len)}}))


def command_to_run(conversation: list[Json]) -> str | None:
    """The prompt's command, unless the agent has already run it."""
    text = json.dumps(conversation)
    found = re.search("<run>(.*?)</run>", text)
    if not found or re.search('"type": "(tool_result|function_call_output|custom_tool_call_output)"', text):
        return None
    return json.loads(f'"{found[1]}"')


def anthropic_events(request: Json) -> list[Json]:
    command = command_to_run(request["messages"])
    if command and any(tool["name"] == "Bash" for tool in request.get("tools", [])):
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta, stop_reason = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop_reason = {"type": "text_delta", "text": FINISHED}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{stop_reason}", "type": "message", "role": "assistant", "model": request["model"]}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_shell_call(request: Json, command: str) -> Json:
    call = {"id": "item_1", "call_id": "call_1"}
    if any(tool.get("name") == "bash" for tool in request.get("tools", [])):
        arguments = json.dumps({"command": command, "description": "Runs the command"})
        return call | {"type": "function_call", "name": "bash", "arguments": arguments}
    # Codex offers its model no shell, but JavaScript that can call one.
    script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
    return call | {"type": "custom_tool_call", "name": "exec", "input": script}


def openai_events(request: Json) -> list[Json]:
    command = command_to_run(request["input"])
    if command:
        item, deltas = openai_shell_call(request, command), []
    else:
        content = [{"type": "output_text", "text": FINISHED, "annotations": []}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        deltas = [{"type": "response.output_text.delta", "item_id": "msg_1", "delta": FINISHED}]
    response = {"id": "resp_1", "created_at": 1, "model": request["model"]}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"status": "completed"}},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


class Api(Server):
    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        key = self.headers["x-api-key"] or self.headers.get("Authorization", "").removeprefix("Bearer ")
        with open("seen", "a") as seen:
            print(json.dumps({"host": self.headers["Host"], "path": path, "key": key}), file=seen)
        if self.headers["Upgrade"] == "websocket":
            self.serve_websocket()
        elif path in ("/v1/messages", "/v1/responses"):
            events = (anthropic_events if path == "/v1/messages" else openai_events)(json.loads(body))
            stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            self.reply(200, stream, "text/event-stream")
        else:
            # Claude Code's first start ends unless each host answers its greeting.
            self.reply(200 if path.endswith("/hello") else 404, "{}")

    do_GET = do_HEAD = do_POST = answer

    def serve_websocket(self) -> None:
        """Codex tries this first. Each request holds only what is new in the conversation."""
        challenge = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(challenge.encode()).digest()).decode())
        self.end_headers()
        self.close_connection = True
        while message := self.read_message():
            for event in openai_events(json.loads(message)):
                payload = json.dumps(event).encode()
                length = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2, "big")
                self.wfile.write(b"\x81" + length + payload)

    def read_message(self) -> bytes | None:
        """One text frame, or None at the connection's end."""
        head = self.rfile.read(2)
        if head[:1] != b"\x81":
            return None
        length = head[1] & 0x7F
        if length >= 126:
            length = int.from_bytes(self.rfile.read(2 if length == 126 else 8), "big")
        mask = self.rfile.read(4)
        return bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length)))


threading.Thread(target=http.server.ThreadingHTTPServer((ADDRESS, 80), Registry).serve_forever).start()
api = http.server.ThreadingHTTPServer((ADDRESS, 443), Api)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
api.socket = tls.wrap_socket(api.socket, server_side=True)
api.serve_forever()
