"""Both ends of the network row: `serve ADDRESS`, or `hold HOST`, which keeps 1,000 connections until its input ends."""
import asyncio, resource, socket, sys

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
role, host = sys.argv[1:]
if role == "hold":
    held = []
    for _ in range(1000):
        held.append(socket.create_connection((host, 80)))
        held[-1].sendall(f"GET /0 HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        assert b" 200 " in held[-1].recv(999)
    print(flush=True)
    sys.stdin.read()
    sys.exit()


async def answer(reader, writer):
    """`GET /N` is answered with N megabytes. After a path with a query, the client is told to close."""
    try:
        while True:
            path, is_last, _ = (await reader.readuntil(b"\r\n\r\n")).split()[1].partition(b"?")
            megabytes, close = int(path[1:]), "Connection: close\r\n" if is_last else ""
            writer.write(f"HTTP/1.1 200 OK\r\n{close}Content-Length: {megabytes * len(BLOCK)}\r\n\r\n".encode())
            for _ in range(megabytes):
                writer.write(BLOCK)
                await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def serve():
    await (await asyncio.start_server(answer, host, 80, backlog=1024)).serve_forever()


BLOCK = bytes(1_000_000)
asyncio.run(serve())
