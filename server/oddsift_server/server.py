"""The HTTP server of `oddsift web`: routes, health checks and access control."""

import hmac
import logging
import socket
from urllib.parse import urlsplit

import waitress
from flask import Flask, Response, request

from oddsift.errors import OddsiftError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.status import read_status
from oddsift_server.listener import bind_listener, inherit_listener, is_loopback
from oddsift_server.queue_metrics import QueueCollector

log = logging.getLogger(__name__)

# Below Prometheus's 10 s timeout, so that an unresponsive Redis does not fail the scrape.
_REDIS_TIMEOUT_SECONDS = 4
# Probes send no password and any Host header, so these responses contain only the health status.
_PROBE_PATHS = ("/healthz", "/readyz")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src data:; style-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class WebServer:
    def __init__(self, url: str, queue: str, password: str | None, metrics_only: bool) -> None:
        self._queue = RedisQueue(url, queue, _REDIS_TIMEOUT_SECONDS)
        self._password, self._metrics_only = password, metrics_only
        self._allowed_hosts = ["localhost"]

    def open_listener(self, host: str, port: int, descriptor: int | None) -> socket.socket:
        """Bind `host`:`port`, or use the inherited socket `descriptor` if there is one."""
        loopback_only = not (self._password or self._metrics_only)
        if descriptor is not None:
            return inherit_listener(descriptor, loopback_only)
        self._allowed_hosts.append(host.lower())
        return bind_listener(host, port, loopback_only)

    def serve_forever(self, listener: socket.socket) -> None:
        app = Flask(__package__, static_folder=None)
        app.before_request(self._authorize_request)
        app.after_request(_add_security_headers)
        app.get("/metrics")(QueueCollector(self._queue).render_metrics)
        app.get("/healthz", endpoint="healthz")(lambda: Response("ok\n", mimetype="text/plain"))
        app.get("/readyz")(self._check_readiness)
        if not self._metrics_only:
            from oddsift_server.review.page import create_review_blueprint  # Imports torch.

            app.register_blueprint(create_review_blueprint(self._queue))
        host, port, *_ = listener.getsockname()
        log.info(
            "queue %s at %s is served at http://%s:%d/%s",
            *(self._queue.name, self._queue.address, f"[{host}]" if ":" in host else host, port),
            "metrics" * self._metrics_only,
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It logs every queued request.
        waitress.serve(app, sockets=[listener], threads=8, max_request_body_size=1024)

    def _check_readiness(self) -> Response:
        try:
            read_status(self._queue)
        except OddsiftError as error:
            log.warning("%s", error)
            return Response("Redis is not usable: see the log\n", 503, mimetype="text/plain")
        return Response("ready\n", mimetype="text/plain")

    def _authorize_request(self) -> Response | None:
        """Return an error response, or None if the request is allowed."""
        if request.path in _PROBE_PATHS:
            return None
        if self._password:
            password = request.authorization and request.authorization.get("password")
            if hmac.compare_digest(_encode_text(password or ""), _encode_text(self._password)):
                return None
            challenge = {"WWW-Authenticate": 'Basic realm="oddsift", charset="UTF-8"'}
            return Response("The password is required, with any user name.\n", 401, challenge)
        # Prevents DNS rebinding: a site can resolve its name to loopback to get same-origin access.
        hostname = urlsplit(f"//{request.host}").hostname or ""
        if self._metrics_only or hostname in self._allowed_hosts or is_loopback(hostname):
            return None
        return Response("With this Host header, the page needs ODDSIFT_WEB_PASSWORD set.\n", 403)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response
