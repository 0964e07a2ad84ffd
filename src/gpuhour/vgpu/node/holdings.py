"""Which container holds which device IDs, from the kubelet's PodResources API."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import grpc

from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import Holder
from gpuhour.vgpu.node import protocol


@dataclass(frozen=True)
class Holding:
    holder: Holder  # with no UID, which this API does not give
    ids: Mapping[str, set[str]]  # by resource


def list_holdings(kubelet: Path) -> list[Holding]:
    """A kubelet that has just started lists nothing, so this never proves that a pod has gone."""
    socket = kubelet / "pod-resources" / "kubelet.sock"
    try:
        reply = protocol.decode("Pods", protocol.call(socket, protocol.LIST_PODS, b""))
    except grpc.RpcError as error:
        raise Unavailable(f"The kubelet does not answer on {socket} ({error.code().name}).") from error
    found = []
    for pod in reply.pods:
        for container in pod.containers:
            ids: dict[str, set[str]] = {}
            for devices in container.devices:
                ids.setdefault(devices.resource_name, set()).update(devices.ids)
            if ids:
                found.append(Holding(Holder(pod.namespace, pod.name, container.name), ids))
    return found
