"""One resource's device plugin: its socket, its registration, and the kubelet's calls."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from gpuhour.model.errors import GpuhourError, Unavailable
from gpuhour.vgpu.node import protocol

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5  # for the kubelet to ask for the list, once it has taken the registration
_WORKERS = 16


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool = True


class Plugin:
    """`mounts` must not fail, or the pod fails for good. What `prepare` refuses, the kubelet tries again."""

    def __init__(
        self,
        resource: str,
        socket: Path,
        mounts: Callable[[Sequence[str]], list[Mount]],
        prepare: Callable[[Sequence[str]], object],
    ) -> None:
        self.resource, self._socket, self._mounts, self._prepare = resource, socket, mounts, prepare
        self._kubelet = socket.with_name("kubelet.sock")
        self._changed = threading.Condition()
        self._devices = b""
        self._streams: set[object] = set()
        self._server: Any = None
        self._registered: tuple[object, object] | None = None
        self._registered_at = 0.0

    @property
    def is_heard(self) -> bool:
        return bool(self._streams)

    def offer(self, healthy: Mapping[str, bool]) -> None:
        devices = [{"id": one, "health": "Healthy" if ok else "Unhealthy"} for one, ok in healthy.items()]
        with self._changed:
            self._devices = protocol.encode("Devices", devices=devices)
            self._changed.notify_all()

    def keep_registered(self) -> bool:
        """Call it often. True if it registered. A new kubelet removes our socket, and has forgotten us."""
        expected = self.is_heard or time.monotonic() - self._registered_at < _CONNECT_SECONDS
        if expected and self._registered == (_identity(self._kubelet), _identity(self._socket)):
            return False
        self.close()
        if not (kubelet := _identity(self._kubelet)):
            raise Unavailable(f"There is no {self._kubelet}. Start the kubelet, or correct --kubelet.")
        self._listen()
        sockets = (kubelet, _identity(self._socket))
        request = protocol.encode(
            "Registration",
            version=protocol.VERSION,
            endpoint=self._socket.name,
            resource_name=self.resource,
            options={"pre_start_required": True},
        )
        try:
            protocol.call(self._kubelet, protocol.REGISTER, request)
        except grpc.RpcError as error:
            raise Unavailable(f"The kubelet did not register {self.resource}: {error.details()}") from error
        self._registered, self._registered_at = sockets, time.monotonic()
        log.info("Registered %s with the kubelet.", self.resource)
        return True

    def close(self) -> None:
        self._registered = None
        if self._server:
            self._server.stop(None).wait()  # it removes its socket as it ends, so not after the next is made
            self._server = None

    def _listen(self) -> None:
        unary = grpc.unary_unary_rpc_method_handler
        methods = {
            "GetDevicePluginOptions": unary(lambda *_: protocol.encode("Options", pre_start_required=True)),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "Allocate": unary(self._allocate),
            "PreStartContainer": unary(self._pre_start),
        }
        handler = grpc.method_handlers_generic_handler(protocol.PLUGIN, methods)
        server = grpc.server(ThreadPoolExecutor(_WORKERS), [handler])
        try:
            self._socket.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self._socket}")
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"Cannot listen on {self._socket}. Mount its folder writable.") from error
        server.start()
        self._server = server

    def _list_and_watch(self, _: bytes, context: Any) -> Iterator[bytes]:
        def end() -> None:
            with self._changed:
                self._streams.discard(context)
                self._changed.notify_all()

        self._streams.add(context)
        if not context.add_callback(end):
            end()
        sent = None
        while True:
            with self._changed:
                while context in self._streams and self._devices == sent:
                    self._changed.wait()
                if context not in self._streams:
                    return
                sent = self._devices
            yield sent

    def _allocate(self, request: bytes, _: Any) -> bytes:
        asked = protocol.decode("AllocateRequest", request).containers
        answers = [{"mounts": [mount._asdict() for mount in self._mounts(list(one.ids))]} for one in asked]
        return protocol.encode("AllocateResponse", containers=answers)

    def _pre_start(self, request: bytes, context: Any) -> bytes:
        try:
            self._prepare(list(protocol.decode("Ids", request).ids))
        except (GpuhourError, OSError) as error:
            log.warning("A container may not start: %s", error)
            # The kubelet puts this in the pod's status and in an event.
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return b""


def _identity(socket: Path) -> tuple[int, int] | None:
    """With the time, because a new file often gets the inode of the one just removed."""
    try:
        found = socket.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
