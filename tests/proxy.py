"""A proxy between two Unix sockets, which can truncate a reply or switch its target."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Proxy(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path, target):
        super().__init__(str(path), RelayHandler)
        self.url, self.target = f"unix://{path}", target
        self.should_truncate = lambda request, reply: False
        """If true, the proxy forwards half of the reply and closes the connection."""
        self.truncated_requests = []


class RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as redis:
            redis.connect(str(self.server.target))
            request = b""
            while True:
                source = select.select([self.request, redis], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is self.request:
                    request += data
                    redis.sendall(data)
                elif request and self.server.should_truncate(request, data):
                    self.server.truncated_requests.append(request)
                    self.request.sendall(data[: len(data) // 2])
                    return
                else:
                    request = b""
                    self.request.sendall(data)


@contextmanager
def start_proxy(target):
    with Proxy(target.with_name("proxy.sock"), target) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
