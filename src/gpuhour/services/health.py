"""Probes and metrics for the programs that have no web server of their own."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer

from gpuhour.model.errors import BadInput


@contextmanager
def serving(
    port: int,
    probes: Mapping[str, Callable[[], bool]],
    metrics: Callable[[], bytes] | None = None,
    documents: Mapping[str, Callable[[], bytes]] | None = None,
    flag: str = "--health-port",
) -> Iterator[None]:
    """`documents` are JSON, by path."""
    pages = {path: ("application/json", write) for path, write in (documents or {}).items()}
    if metrics:
        pages["/metrics"] = ("text/plain; version=0.0.4; charset=utf-8", metrics)

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in pages:
                media, write = pages[path]
                body = write()
                self.send_response_only(200)
                self.send_header("Content-Type", media)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)
                return
            probe = probes.get(path)
            self.send_response_only(404 if probe is None else 200 if probe() else 503)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None: ...

    with listening(port, Probe, flag):
        yield


@contextmanager
def listening(port: int, handler: type[BaseRequestHandler], flag: str) -> Iterator[None]:
    """In a pod on every address, as the kubelet needs. Anywhere else on loopback."""
    api = os.environ.get("KUBERNETES_SERVICE_HOST", "")
    host = "::" if ":" in api else "0.0.0.0" if api else "127.0.0.1"

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True
        request_queue_size = 512

    try:
        server = Server((host, port), handler)
    except OSError as error:
        raise BadInput(f"Cannot listen on port {port}: {error.strerror}. Change {flag}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name=flag, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
