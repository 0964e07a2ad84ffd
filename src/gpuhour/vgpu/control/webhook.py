"""The admission webhook's server."""

import base64
import logging
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import msgspec

from gpuhour.kube.client import Object
from gpuhour.kube.write import Api
from gpuhour.model.errors import BadInput, GpuhourError
from gpuhour.services import health
from gpuhour.vgpu.control import admitting, switch
from gpuhour.vgpu.control.admitting import Changes

_MOST_BYTES = 8 * 2**20  # the API server takes 3 MiB, and a review has the object twice
_IDLE_SECONDS = 120  # longer than the API server keeps an idle connection

log = logging.getLogger(__name__)


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: Object | None = None
    old_object: Object | None = None


class _Review(msgspec.Struct):
    request: _Request


class Reviewer:
    def __init__(self, api: Api, namespace: str, has_volcano: Callable[[], bool]) -> None:
        self._api, self._namespace = api, namespace
        self._listing = threading.Lock()
        self.counts = Counter[tuple[str, ...]]()  # by hook and answer
        self.hooks: dict[str, Callable[[_Request], Changes]] = {
            "pods": lambda request: admitting.admit(request.object or {}, self._burst, has_volcano),
            "others": lambda request: admitting.mark_other(request.object or {}),
            "switch": self._switch,
        }

    def answer(self, hook: str, body: bytes) -> bytes:
        """Raises BadInput for what is not an AdmissionReview of the hook's kind."""
        try:
            request = msgspec.json.decode(body, type=_Review).request
            response = {"uid": request.uid, **self._judge(hook, request)}
        except (
            ValueError,
            msgspec.DecodeError,
            RecursionError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            raise BadInput(f"This is not an AdmissionReview for /{hook}.") from error
        self.counts[hook, "allowed" if response["allowed"] else "refused"] += 1
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return msgspec.json.encode(review)

    def _judge(self, hook: str, request: _Request) -> Object:
        try:
            patch, warnings = self.hooks[hook](request)
        except GpuhourError as error:
            code = 403 if isinstance(error, BadInput) else 503
            return {"allowed": False, "status": {"code": code, "message": str(error)}}
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        changes = {"patchType": "JSONPatch", "patch": encoded} if patch else {}
        return {"allowed": True, "warnings": warnings, **changes}

    def _burst(self) -> bool | None:
        with suppress(GpuhourError):
            return switch.read_switch(self._api, self._namespace).burst
        return None

    def _switch(self, request: _Request) -> Changes:
        with self._listing:  # one list of pods in memory at a time
            switch.review(self._api, request.old_object, request.object)
        return Changes([], [])


class _Certificate:
    """Read again when it changes, as a mounted Secret does."""

    def __init__(self, folder: Path) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        try:
            self._stamp, self._context = self._load()
        except OSError as error:
            raise BadInput(
                f"{folder} must hold a certificate and its key, as tls.crt and tls.key: {error.strerror}."
            ) from None

    def context(self) -> ssl.SSLContext:
        with suppress(OSError):  # the old pair serves until both files are new
            if self._stamps() != self._stamp:
                self._stamp, self._context = self._load()
        return self._context

    def _stamps(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._files]

    def _load(self) -> tuple[list[int], ssl.SSLContext]:
        stamp, context = self._stamps(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")
        return stamp, context


@contextmanager
def serving(port: int, tls: Path, reviewer: Reviewer) -> Iterator[None]:
    certificate, closed = _Certificate(tls), threading.Event()

    class Hook(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        timeout = _IDLE_SECONDS
        disable_nagle_algorithm = True

        def setup(self) -> None:
            # The handshake waits for the first read, so that it has this thread's timeout.
            plain: socket.socket = self.request
            self.request = certificate.context().wrap_socket(plain, True, do_handshake_on_connect=False)
            super().setup()

        def handle(self) -> None:
            with self.request, suppress(OSError):
                super().handle()

        def do_POST(self) -> None:
            hook, size = self.path.partition("?")[0][1:], self.headers.get("Content-Length", "")
            if closed.is_set():
                self.close_connection = True
            elif hook not in reviewer.hooks:
                self.send_error(404)
            elif not (size.isdecimal() and len(size) < 12 and int(size) <= _MOST_BYTES):
                self.send_error(413 if size else 411)
            else:
                self._answer(hook, self.rfile.read(int(size)))

        def _answer(self, hook: str, body: bytes) -> None:
            try:
                answer = reviewer.answer(hook, body)
            except BadInput as error:
                log.warning("%s (%r)", error, error.__cause__)
                self.send_error(400, explain=str(error))
                return
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_: object) -> None: ...

    try:
        with health.listening(port, Hook, "--port"):
            yield
    finally:
        closed.set()
