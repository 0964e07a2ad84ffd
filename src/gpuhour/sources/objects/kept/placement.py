"""What is kept of the objects that the scheduler's filters read: devices, volumes and priorities."""

from collections.abc import Callable

import msgspec

from gpuhour.kube.resource import Resource
from gpuhour.model import allocation
from gpuhour.sources.objects.kept.pruning import Json, Kept, below

_NO_DEVICES = "device claims of waiting pods are taken to fit"
_NO_VOLUMES = "volumes are taken to be reachable from every node"
_REQUEST = "name deviceClassName selectors allocationMode count adminAccess tolerations capacity"
_RESULT = "request driver pool device adminAccess consumedCapacity"
_WHERE = "nodeName nodeSelector allNodes"
_DEVICE = f"name attributes capacity consumesCounters allowMultipleAllocations taints {_WHERE}"


def _requests(spec: str) -> str:
    """Never `config`, whose parameters are a driver's own and may hold anything."""
    at = f"{spec}.devices.requests"
    return f"{below(f'{at} {at}.exactly {at}.firstAvailable', _REQUEST)} {spec}.devices.constraints"


def _shaped(shape: type) -> Callable[[Json], object]:
    return lambda body: msgspec.convert(body, shape, strict=False)


def _dra(kind: str, plural: str) -> Resource:
    return Resource(kind, plural, "resource.k8s.io", ("v1", "v1beta2", "v1beta1"))


KEPT: tuple[Kept, ...] = (
    Kept(
        _dra("DeviceClass", "deviceclasses"),
        _NO_DEVICES,
        "spec.selectors spec.extendedResourceName",
        check=_shaped(allocation.DeviceClass),
    ),
    Kept(
        _dra("ResourceSlice", "resourceslices"),
        _NO_DEVICES,
        f"""{below("spec", f"driver pool sharedCounters {_WHERE}")}
        {below("spec.devices spec.devices.basic", _DEVICE)}""",
        check=_shaped(allocation.ResourceSlice),
    ),
    Kept(
        _dra("ResourceClaim", "resourceclaims"),
        _NO_DEVICES,
        f"""{_requests("spec")} status.reservedFor status.allocation.nodeSelector
        {below("status.allocation.devices.results", _RESULT)}""",
        check=_shaped(allocation.ResourceClaim),
    ),
    Kept(
        _dra("ResourceClaimTemplate", "resourceclaimtemplates"),
        _NO_DEVICES,
        _requests("spec.spec"),
        check=_shaped(allocation.ResourceClaimTemplate),
    ),
    Kept(
        Resource("PersistentVolumeClaim", "persistentvolumeclaims"),
        _NO_VOLUMES,
        "metadata.deletionTimestamp spec.volumeName spec.storageClassName spec.accessModes status.phase",
        annotations=("volume.kubernetes.io/selected-node",),
    ),
    Kept(
        Resource("PersistentVolume", "persistentvolumes"),
        _NO_VOLUMES,
        "spec.nodeAffinity",
        check=_shaped(allocation.PersistentVolume),
    ),
    Kept(
        Resource("StorageClass", "storageclasses", "storage.k8s.io"),
        _NO_VOLUMES,
        "provisioner volumeBindingMode allowedTopologies",
        check=_shaped(allocation.StorageClass),
    ),
    Kept(
        Resource("PriorityClass", "priorityclasses", "scheduling.k8s.io"),
        "the priority of a job without pods is not known",
        "value globalDefault preemptionPolicy",
    ),
)
