"""Serves the current directory on ADDRESS: HTTP on PORT, HTTPS on 443, a UDP echo on 7 and a CONNECT proxy on 3128.

With a PORT other than 80 it serves only that, also as a proxy. The proxy prints each target and leads only to SITE.
It refuses port 81.
"""
import http.server, socket, ssl, sys, threading

address, port, site_address = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def spawn(job, *arguments):
    threading.Thread(target=job, args=arguments).start()


def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_CONNECT(self):
        print("CONNECT", self.path, flush=True)
        if self.path.endswith(":81"):
            return self.send_error(403)
        site = socket.create_connection((site_address, int(self.path.rsplit(":", 1)[1])))
        self.send_response(200)
        self.end_headers()
        spawn(copy, self.connection, site)
        copy(site, self.connection)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        self.socket.bind(self.server_address)


if port == 80:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    secure = Server((address, 443), Handler)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    spawn(secure.serve_forever)
    spawn(Server((address, 3128), Handler).serve_forever)
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((address, 7))
    spawn(lambda: [udp.sendto(*udp.recvfrom(99)) for _ in iter(int, 1)])
Server((address, port), Handler).serve_forever()
