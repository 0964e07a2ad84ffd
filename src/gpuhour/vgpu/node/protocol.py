"""The fields that we use of the kubelet's device plugin (v1beta1) and PodResources (v1) APIs.

They are described here and not compiled, so that installing needs no protoc. Only numbers and types travel.
"""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
PLUGIN = "v1beta1.DevicePlugin"
REGISTER = "/v1beta1.Registration/Register"
LIST_PODS = "/v1.PodResourcesLister/List"

_TIMEOUT = 5
_LARGEST_REPLY = 64 << 20  # PodResources repeats the resource's name for every ID
# Each field has its number and type. A type in brackets is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Empty": {},
    "Options": {"pre_start_required": (1, "bool")},
    "Registration": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource_name": (3, "string"),
        "options": (4, "Options"),
    },
    "Device": {"id": (1, "string"), "health": (2, "string")},
    "Devices": {"devices": (1, "[Device]")},
    "Ids": {"ids": (1, "[string]")},
    "AllocateRequest": {"containers": (1, "[Ids]")},
    "Mount": {"container_path": (1, "string"), "host_path": (2, "string"), "read_only": (3, "bool")},
    "Allocation": {"mounts": (2, "[Mount]")},
    "AllocateResponse": {"containers": (1, "[Allocation]")},
    "HeldDevices": {"resource_name": (1, "string"), "ids": (2, "[string]")},
    "Container": {"name": (1, "string"), "devices": (2, "[HeldDevices]")},
    "Pod": {"name": (1, "string"), "namespace": (2, "string"), "containers": (3, "[Container]")},
    "Pods": {"pods": (1, "[Pod]")},
}


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": kinds.TYPE_STRING, "bool": kinds.TYPE_BOOL}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, (number, written) in fields.items():
            kind = written.strip("[]")
            described.field.add(
                name=field,
                number=number,
                label=kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED,
                type=scalars.get(kind, kinds.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _build()


def encode(message: str, /, **fields: object) -> bytes:
    """A nested message is given as a dictionary."""
    return bytes(_CLASSES[message](**fields).SerializeToString())


def decode(message: str, data: bytes) -> Any:
    return _CLASSES[message].FromString(data)


def call(socket: Path, method: str, request: bytes) -> bytes:
    """Raises grpc.RpcError. Each call connects anew, as the kubelet may have been replaced."""
    options = [
        ("grpc.default_authority", "localhost"),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),  # or an earlier failure's back-off would be inherited
        ("grpc.max_receive_message_length", _LARGEST_REPLY),
    ]
    with grpc.insecure_channel(f"unix:{socket}", options) as channel:
        return bytes(channel.unary_unary(method)(request, timeout=_TIMEOUT))
