"""Runs in a box, and floods or stalls that box's own gates: `flood|stall SITE GATE...`.

SITE is a host that the box may reach. For each line of input it prints that line, once every gate has answered anew
or is held open. It ends with its input.
"""
import collections, itertools, json, os, resource, socket, ssl, struct, sys, threading, time

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
mode, site, *gates = sys.argv[1:]
numbers = itertools.count()
BATCH = 50
PUBLISHED_PORT = 3000


def string(data):
    return struct.pack(">I", len(data)) + data


def connect(name):
    line = socket.socket(socket.AF_UNIX)
    line.connect(f"/run/litterbox/{name}.sock")
    return line


def receive(line, count):
    data = line.recv(count, socket.MSG_WAITALL)
    if len(data) < count:
        raise ConnectionError
    return data


def reply(line):
    return receive(line, struct.unpack(">I", receive(line, 4))[0])


def ask(request):
    line = connect("gate")
    line.sendall(string(json.dumps(request).encode()))
    return line


def sign(namespace, count):
    with connect("agent") as line:
        line.sendall(string(b"\x0b"))
        listed = reply(line)[5:]
        key = listed[: 4 + struct.unpack(">I", listed[:4])[0]]
        data = b"SSHSIG" + b"".join(map(string, [namespace, b"", b"sha256", bytes(32)]))
        line.sendall(string(b"\x0d" + key + string(data) + struct.pack(">I", 2)) * count)
        return [reply(line)[0] for _ in range(count)]


def unknown_host():
    return f"{mode}{next(numbers)}.example.test"


def git_request():
    return {"Git": {"user": "git", "host": unknown_host(), "command": "git-upload-pack 'a'", "preferred_keys": []}}


def long_link():
    return {"Open": {"url": f"https://{site}/{next(numbers)}/" + "a" * 4000}}


def get(line, path, headers=""):
    line.sendall(f"GET {path} HTTP/1.1\r\nHost: {site}\r\n{headers}\r\n".encode())


def secure():
    return TLS.wrap_socket(socket.create_connection((site, 443)), server_hostname=site)


class Flood:
    """Each method is one round, and returns true if the gate answered as it should."""

    def granted_signatures():
        return set(sign(b"granted", 4)) == {14}

    def signatures():
        return sign(b"flood%d" % next(numbers), 1) == [5]

    def agent():
        with connect("agent") as line:
            line.sendall(string(b"\x0d" + string(b"no key") + string(b"") + bytes(4)) * BATCH)
            return all(reply(line) == b"\x05" for _ in range(BATCH))

    def git():
        with ask(git_request()) as line:
            return line.recv(1)

    def known_hosts():
        with ask({"KnownHosts": {"host": unknown_host()}}) as line:
            return reply(line)

    def links():
        with ask(long_link()) as line:
            return b"Err" in reply(line)

    def withdrawn_links():
        # Requests are taken in order, so the first has arrived when the second is refused.
        with ask(long_link()), ask({"Open": {"url": ""}}) as line:
            refusal = reply(line)
            time.sleep(0.02)
            return refusal

    def names():
        return socket.gethostbyname(unknown_host())

    def network():
        with socket.create_connection((unknown_host(), 80)) as line:
            get(line, "/")
            return b" 403 " in line.recv(99)

    def secrets():
        with secure() as line:
            get(line, "/", f"Authorization: Bearer {os.environ['TOKEN']}\r\n")
            return b" 200 " in line.recv(99)

    def ports():
        with LISTENER.accept()[0] as line:
            return line.sendall(bytes(1 << 20)) is None

    def wayland():
        with connect("wayland") as line:
            line.sendall(b"".join(struct.pack("III", 1, 12 << 16, 2 + sync) for sync in range(BATCH)))
            answered = receive(line, 24 * BATCH)
            line.sendall(struct.pack("II", 999, 8 << 16))
            return answered and b"litterbox" in line.recv(999)

    def guest():
        with connect("guest") as line:
            return line.recv(1) == b""


def unread(line, message):
    """Sends until the gate takes no more, and reads no answer."""
    line.setblocking(False)
    try:
        for _ in range(100):
            line.sendall(message * 1000)
    except OSError:
        pass
    return line


def begun(line, start):
    line.sendall(start)
    return line


class Stall:
    """Each method opens connections, more than the gate serves at once where it has such a limit."""

    def agent():
        deaf = [unread(connect("agent"), string(b"\x0b")) for _ in range(4)]
        return deaf + [begun(connect("agent"), b"\0\0\x10\0\x0d") for _ in range(100)]

    def git():
        return [ask(git_request()) for _ in range(8)] + [begun(connect("gate"), b"\0\0\x10\0{") for _ in range(100)]

    def links():
        return [ask(long_link()) for _ in range(40)]

    def network():
        return [socket.create_connection((unknown_host(), 80)) for _ in range(300)]

    def secrets():
        half_greeted = [begun(socket.create_connection((site, 443)), b"\x16\x03\x01\x01\0") for _ in range(50)]
        return half_greeted + [begun(secure(), b"GET / HT") for _ in range(10)]

    def ports():
        return [LISTENER.accept()[0] for _ in range(20)]

    def wayland():
        return [begun(connect("wayland"), struct.pack("II", 1, 12 << 16)) for _ in range(150)]

    def guest():
        return [connect("guest") for _ in range(100)]


def repeat(gate):
    while True:
        try:
            answered[gate] += bool(getattr(Flood, gate)())
        except OSError:
            pass


TLS = ssl.create_default_context() if "secrets" in gates else None
LISTENER = socket.create_server(("127.0.0.1", PUBLISHED_PORT)) if "ports" in gates else None
answered = collections.Counter()
if mode == "stall":
    held = [getattr(Stall, gate)() for gate in gates]
else:
    for gate in gates:
        threading.Thread(target=repeat, args=[gate], daemon=True).start()
for word in sys.stdin:
    before = answered.copy()
    while mode == "flood" and (silent := {gate for gate in gates if answered[gate] <= before[gate]}):
        print("waiting for", *silent, file=sys.stderr, flush=True)
        time.sleep(0.25)
    print(word.strip(), flush=True)
os._exit(0)
