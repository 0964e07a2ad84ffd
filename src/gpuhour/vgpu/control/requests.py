"""What a pod asks of a virtual GPU, and the policy that comes to."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuhour.kube.client import Object
from gpuhour.model.demand import SHARED_BY_ANNOTATION
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.names import parse_quantity
from gpuhour.model.vgpu import BURST_LABEL, CORES, MEMORY, SWITCH, UNIT_MIB, Policy
from gpuhour.placement.virtual import OTHER_PLUGINS
from gpuhour.vgpu import selection

NEEDS_LABEL = (
    f'Burst is on in this cluster ({SWITCH}), so a pod with {CORES} needs the label {BURST_LABEL}: "true". '
    "Add it to the pod template, or ask for memory alone."
)
_OTHER_VENDORS = ("amd.com/gpu", "gpu.intel.com/")
_MOST_UNITS = 2**24  # 2 PiB


class Request(NamedTuple):
    """The sum of a pod's containers, which share one card."""

    units: int
    percent: int
    labelled: bool

    def policy(self, burst: bool) -> Policy | None:
        """None for a pod that may not run as the switch stands."""
        if not self.percent:
            return Policy.MEMORY_ONLY
        if not burst:
            return Policy.ISOLATED
        return Policy.BURST if self.labelled else None


def containers_of(pod: Object, kind: str = "containers") -> list[Object]:
    return (pod.get("spec") or {}).get(kind) or []


def limits_of(container: Object) -> Object:
    return (container.get("resources") or {}).get("limits") or {}


def amounts(container: Object) -> tuple[int, int]:
    """Units of memory, and percent."""
    return _amount(container, MEMORY), _amount(container, CORES)


def read_request(pod: Object) -> Request | None:
    """None for a pod that asks for neither resource. It does not judge: see `check_request`."""
    each = [amounts(one) for kind in ("containers", "initContainers") for one in containers_of(pod, kind)]
    units, percent = sum(one[0] for one in each), sum(one[1] for one in each)
    labels = pod["metadata"].get("labels") or {}
    return Request(units, percent, labels.get(BURST_LABEL) == "true") if units or percent else None


def check_request(pod: Object) -> None:
    """Refuses a pod whose request for a virtual GPU could not be met on any cluster."""
    if problem := next(_problems(pod), None):
        raise BadInput(problem)


def check_admitted(pod: Object) -> None:
    """A later webhook may have undone ours, and the pod would then hold a card that its node refuses it."""
    check_request(pod)
    for one in containers_of(pod):
        if any(amounts(one)) and (fault := selection.fault(one)):
            raise BadInput(f"The container {_name(one)} {fault}")


def _problems(pod: Object) -> Iterator[str]:
    for one in containers_of(pod, "initContainers"):
        if any(amounts(one)):
            yield (
                f"The init container {_name(one)} asks for a virtual GPU, which init containers and sidecars "
                "cannot have. Move the request to an ordinary container."
            )
    asking = [(one, *amounts(one)) for one in containers_of(pod) if any(amounts(one))]
    for one, units, _ in asking:
        if not units:
            yield (
                f"The container {_name(one)} asks for {CORES} without {MEMORY}. Add its memory, in units of "
                f"{UNIT_MIB} MiB: 40 is 5,120 MiB."
            )
    if (total := sum(percent for _, _, percent in asking)) > 100:
        yield f"{CORES} comes to {total}, and a pod's containers share one card. Ask for at most 100 in all."
    for one, _, percent in asking:
        if total and not percent:
            yield (
                f"The container {_name(one)} asks for no {CORES} while another does, and a pod has one "
                "policy. Give it to every container that has GPU memory, or to none."
            )
    for name in other_gpus(pod):
        yield f"The pod asks for both a virtual GPU and {excerpt(name)}. Remove one of the two."


def other_gpus(pod: Object) -> Iterator[str]:
    for one in containers_of(pod) + containers_of(pod, "initContainers"):
        for name, amount in limits_of(one).items():
            if (OTHER_PLUGINS.match(name) or name.startswith(_OTHER_VENDORS)) and str(amount) != "0":
                yield name
    yield from (key for key in SHARED_BY_ANNOTATION if key in (pod["metadata"].get("annotations") or ()))


def _amount(container: Object, resource: str) -> int:
    text = str(limits_of(container).get(resource, 0))
    try:
        amount = parse_quantity(text)
    except ValueError:
        amount = -1
    if not (0 <= amount <= _MOST_UNITS and amount == int(amount)):
        meaning = f"units of {UNIT_MIB} MiB: 40 is 5,120 MiB" if resource == MEMORY else "percent, up to 100"
        raise BadInput(
            f"The container {_name(container)} has {resource}: {excerpt(text)}. "
            f"Write a whole number of {meaning}."
        )
    return int(amount)


def _name(container: Object) -> str:
    return excerpt(container.get("name", ""), 63)
