"""A worker's HTTP server: /metrics, /healthz and /readyz."""

import errno
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler

from oddsift import defaults
from oddsift.errors import SetupError

CheckReadiness = Callable[[], str | None]
"""Returns why the worker can't score jobs, or None if it can."""


class _EndpointHandler(MetricsHandler):
    server: "_EndpointServer"

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self.registry = self.server.registry
                super().do_GET()
            case "/healthz":  # A hung or crashed worker exits, so any reply is healthy.
                self._send_text(HTTPStatus.OK, "ok")
            case "/readyz":
                cause = self.server.check_readiness()
                status = HTTPStatus.SERVICE_UNAVAILABLE if cause else HTTPStatus.OK
                self._send_text(status, cause or "ready")
            case _:
                self._send_text(HTTPStatus.NOT_FOUND, "expected /metrics, /healthz or /readyz")

    def _send_text(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class _EndpointServer(ThreadingHTTPServer):
    def __init__(
        self, host: str, port: int, registry: CollectorRegistry, check_readiness: CheckReadiness
    ) -> None:
        self.registry, self.check_readiness = registry, check_readiness
        self.address_family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__((host, port), _EndpointHandler)


def serve_endpoints(
    host: str, port: int | None, registry: CollectorRegistry, check_readiness: CheckReadiness
) -> str:
    """Start serving on a background thread, and return the URL of /metrics."""
    ports = defaults.METRICS_PORTS if port is None else [port]
    for candidate_port in ports:
        try:
            server = _EndpointServer(host, candidate_port, registry, check_readiness)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or candidate_port == ports[-1]:
                raise SetupError(
                    f"can't serve metrics on {host}:{candidate_port}: {error.strerror}; "
                    "choose another --metrics-host or --metrics-port; 0 is any free port"
                ) from error
        else:
            break
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
