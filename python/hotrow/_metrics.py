"""A worker's caches and trainers, as Prometheus metrics."""

from __future__ import annotations

import http.server
import re
import socket
import socketserver
import threading
from collections.abc import Mapping
from typing import Any, Protocol

from hotrow import _native
from hotrow._errors import Error, FailedPreconditionError, InvalidArgumentError


class _HasStats(Protocol):
    def stats(self) -> dict[str, Any]: ...


def metrics_text(sources: Mapping[str, _HasStats]) -> str:
    """Returns Prometheus's text format, for an application that has an endpoint of its own.

    Args:
        sources: Caches, trainers or torch modules, by names that are as those of tables.
    """
    if not isinstance(sources, Mapping):
        raise InvalidArgumentError("give a dict of caches, trainers or torch modules by name")
    found = {}
    for name, source in list(sources.items()):
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name):
            raise InvalidArgumentError(f"{name!r:.200} is not 1 to 128 characters of A-Za-z0-9_.-")
        if not callable(getattr(source, "stats", None)):
            raise InvalidArgumentError(f'"{name}" is not a cache, a trainer or a torch module')
        if stats := source.stats():  # A module has none until it is used.
            found[name] = stats
    return _native.metrics_text(found)


class MetricsServer:
    """Serves `metrics_text(sources)` at /metrics, over plain HTTP and to anybody, until closed.

    Args:
        sources: As for `metrics_text`. Later changes to the dict show.
        listen: HOST:PORT, where port 0 takes a free one.

    Attributes:
        address: HOST:PORT, with the port that it took.
    """

    def __init__(self, sources: Mapping[str, _HasStats], listen: str = "127.0.0.1:9771") -> None:
        metrics_text(sources)
        parts = re.fullmatch(r"(\[.+\]|[^:]+):([0-9]{1,5})", str(listen))
        if parts is None or int(parts[2]) > 65535:
            raise InvalidArgumentError(f"listen is {listen!r:.200}, but must be HOST:PORT")
        try:
            self._server = _Server(parts[1].strip("[]"), int(parts[2]), sources)
        except OSError as error:
            raise FailedPreconditionError(f"cannot listen on {listen}: {error.strerror}") from None
        self.address = f"{parts[1]}:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __enter__(self) -> MetricsServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops serving, and frees the port."""
        self._server.shutdown()
        self._server.server_close()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, sources: Mapping[str, _HasStats]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.sources = sources
        super().__init__((host, port), _Handler)


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        status, text = 404, "the only path is /metrics\n"
        if self.path.partition("?")[0] == "/metrics":
            try:
                status, text = 200, metrics_text(self.server.sources)
            except Error as error:
                status, text = 503, f"{error}\n"
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
