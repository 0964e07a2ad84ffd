"""What a pod asks for, and what that comes to in physical cards on a given node."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuhour.model import hardware, vgpu
from gpuhour.model import resources as res
from gpuhour.model.facts import ClaimedDevice, Container, Demand
from gpuhour.model.layout import MOST_CARDS, Layout, Unit
from gpuhour.model.names import Labels, plain, positive_number

GROUP_LABEL = "runai-gpu-group"
RESERVATION_NAMESPACES = ("kai-resource-reservation", "runai-reservation")
RESERVED_CARD = "run.ai/reserve_for_gpu_index"
_DEVICE_LISTS = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
ASSIGNED = (*_DEVICE_LISTS, vgpu.CARD)  # the cards that a scheduler chose
SHARED_BY_ANNOTATION = ("gpu-fraction", "gpu-memory")  # KAI's and Run:ai's pods request no resource
_ASKING = (*SHARED_BY_ANNOTATION, "runai-mig-device", *_DEVICE_LISTS)
DEMAND_ANNOTATIONS = (*_ASKING, "gpu-fraction-num-devices", "runai-allocated-gpus", RESERVED_CARD, vgpu.CARD)
_MOST_DEVICES = 64


@dataclass(frozen=True)
class Share:
    """A part of a node's cards that a pod holds."""

    cards: float
    reach: float  # the size in cards of the devices it sits on
    card: str = ""  # which card, when known
    shared: bool = False  # others may be on the same device, so its activity is not this pod's
    mig: bool = False
    guessed: bool = False  # asked in MiB of a card whose memory is unknown
    unseen: bool = False  # stands for holders that the source cannot show
    elastic: bool = False  # a virtual GPU, whose card's work is set against the shares held of it


def effective(containers: Sequence[Container], amount: Callable[[Mapping[str, float]], float]) -> float:
    """The scheduler's rule: sidecars add, and an init container counts with the sidecars before it."""
    sidecars = running = start_up = 0.0
    for container in containers:
        asked = amount(container.resources)
        if container.role == "init":
            start_up = max(start_up, sidecars + asked)
        else:
            running += asked
            sidecars += asked if container.role == "sidecar" else 0
    return max(running, start_up)


def effective_requests(containers: Sequence[Container], overhead: Mapping[str, float]) -> dict[str, float]:
    def request(name: str) -> float:
        return effective(containers, lambda resources: resources.get(name, 0)) + overhead.get(name, 0)

    names = {name for container in containers for name in container.resources} | overhead.keys()
    return {name: request(name) for name in sorted(names)}


def read_demand(
    namespace: str,
    labels: Mapping[str, str] | None,
    annotations: Mapping[str, str] | None,
    containers: Sequence[Container],
    overhead: Mapping[str, float] | None = None,
    devices: Sequence[ClaimedDevice] = (),
    unseen: bool = False,
) -> Demand | None:
    """None for a pod that asks for no accelerator."""
    asking = [Container(c.role, resources) for c in containers if (resources := res.extended(c.resources))]
    noted = Labels(annotations)
    if not (asking or devices or unseen or noted.get(*_ASKING)):
        return None
    return Demand(
        containers=asking,
        overhead=res.extended(overhead or {}),
        annotations={key: value for key in DEMAND_ANNOTATIONS if (value := noted.get(key))},
        devices=list(devices),
        group=Labels(labels).get(GROUP_LABEL),
        reservation=namespace in RESERVATION_NAMESPACES,
        unseen=unseen,
    )


def shares(demand: Demand, layout: Layout) -> list[Share]:
    """Each mechanism replaces those after it: a pod that shows two holds its cards once."""
    if demand.reservation:
        # Its sharers pay. Where the source hides them, the card is neither theirs nor idle.
        return [Share(1, 1, unseen=True)] if demand.unseen else []
    found = (
        _claimed(demand, layout)
        or _annotated(demand, layout)
        or _assigned(demand, layout)
        or _on_one_card(demand, layout)
        or _virtual(demand, layout)
        or _advertised(demand, layout)
    )
    if not found and demand.unseen and layout.devices:
        return [Share(layout.cards, layout.cards, unseen=True)]
    return [
        replace(share, cards=min(share.cards, MOST_CARDS), reach=min(share.reach, MOST_CARDS))
        for share in found
        if share.cards > 0
    ]


def _claimed(demand: Demand, layout: Layout) -> list[Share]:
    published = {device.name: device for device in layout.devices}
    found = []
    for claimed in demand.devices:
        device = published.get(claimed.name)
        profile = device.profile if device else hardware.find_profile(claimed.name)
        size = hardware.profile_share(profile, layout.model) if profile else 1.0
        memory = (device.memory_mib if device else 0) or layout.memory_mib
        part = min(1, claimed.memory_mib / memory) if claimed.memory_mib and memory else 1
        card = claimed.name if profile or not device else device.card
        found.append(Share(size * part, size, card, shared=claimed.shared or part < 1, mig=bool(profile)))
    return found


def _annotated(demand: Demand, layout: Layout) -> list[Share]:
    """KAI and Run:ai pods request no resource: the claim is in an annotation."""
    noted = demand.annotations
    if profile := _runai_profile(noted.get("runai-mig-device", "")):
        size = hardware.profile_share(profile, layout.model)
        return [Share(size, size, mig=True)]
    fraction = positive_number(noted.get("gpu-fraction"))
    memory = positive_number(noted.get("gpu-memory"))
    if not (fraction or memory):
        return []
    if memory and not fraction:
        granted = positive_number(noted.get("runai-allocated-gpus"))
        fraction = memory / layout.memory_mib if layout.memory_mib else granted
    count = min(_MOST_DEVICES, Labels(noted).count("gpu-fraction-num-devices") or 1)
    card = demand.group if count == 1 else ""
    return [Share(count * min(1, fraction or 1), count, card, shared=True, guessed=fraction is None)]


def _runai_profile(text: str) -> str:
    try:
        return hardware.find_profile(str(json.loads(text)["name"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return ""


def _assigned(demand: Demand, layout: Layout) -> list[Share]:
    """HAMi and Volcano write down each device they gave: `UUID,type,memory,cores`."""
    if any(container.role == "init" for container in demand.containers):
        return []  # the list would add an init container's devices to the others'
    text = next((demand.annotations[key] for key in _DEVICE_LISTS if key in demand.annotations), "")
    rows = [row for entry in text.replace(";", ":").split(":") if len(row := entry.split(",")) >= 4]
    card_memory = dict(layout.per_card).get(res.VOLCANO_MEMORY) or layout.memory_mib
    if not card_memory:
        return []
    # Asked as a percentage, memory is written rounded to MiB; the request itself is exact.
    asked = {
        _fraction(container.resources, layout)
        for container in demand.containers
        if container.resources.keys() & {res.HAMI_MEMORY_PERCENT, res.VOLCANO_MEMORY_PERCENT}
    }
    found = []
    for uuid, _, memory, cores, *_ in rows:
        part = min(1, max((positive_number(memory) or 0) / card_memory, (positive_number(cores) or 0) / 100))
        part = next((exact for exact in asked if exact and abs(exact - part) < 0.001), part) or 1
        found.append(Share(part, 1, uuid.partition("[")[0], shared=part < 1))
    return found


def virtual_request(demand: Demand) -> tuple[float, float]:
    """A pod's units of memory and its percentage of compute, as a virtual GPU."""
    asked = effective_requests(demand.containers, {})
    return asked.get(res.CCE_MEMORY, 0), asked.get(res.CCE_CORES, 0)


def _on_one_card(demand: Demand, layout: Layout) -> list[Share]:
    """All the containers of a pod share one card of our own plugin's."""
    card = demand.annotations.get(vgpu.CARD, "")
    if not (card or layout.vgpu):
        return []
    units, percent = virtual_request(demand)
    whole = (
        dict(layout.card_units).get(card)
        or dict(layout.per_card).get(res.CCE_MEMORY)
        or layout.memory_mib / vgpu.UNIT_MIB
    )
    part = min(1, max(percent / 100, units / whole if whole else 0))
    return [Share(part, 1, card, shared=part < 1, guessed=not whole, elastic=True)] if part else []


VIRTUAL = res.MEASURES | {res.ALIBABA_MILLI}
_DEVICE_COUNTS = (res.NVIDIA, res.VOLCANO_COUNT, res.VOLCANO_OLD_COUNT, res.ALIBABA_COUNT, *res.INTEL)


def _virtual(demand: Demand, layout: Layout) -> list[Share]:
    """Requests for so much of a card's memory and compute."""
    names = {name for container in demand.containers for name in container.resources}
    if not (names & VIRTUAL or (layout.hami and res.NVIDIA in names)):
        return []

    def held(resources: Mapping[str, float]) -> float:
        return _devices(resources) * (_fraction(resources, layout) or 1)

    cards, reach = effective(demand.containers, held), effective(demand.containers, _devices)
    guessed = any(_fraction(container.resources, layout) is None for container in demand.containers)
    return [Share(cards, reach, shared=cards < reach, guessed=guessed)]


def _devices(resources: Mapping[str, float]) -> float:
    counted = next((resources[name] for name in _DEVICE_COUNTS if name in resources), 0)
    return counted or (1 if resources.keys() & VIRTUAL else 0)


def _fraction(asked: Mapping[str, float], layout: Layout) -> float | None:
    """The larger of a container's memory and compute shares of each card; None if it cannot be told."""
    per_card = dict(layout.per_card)
    if res.ALIBABA_MILLI in asked:
        return min(1, asked[res.ALIBABA_MILLI] / 1000)
    if asked.keys() & {res.INTEL_MILLICORES, res.INTEL_MEMORY}:
        # Intel's amounts are for the container, not for each of its cards.
        in_memory = asked.get(res.INTEL_MEMORY, 0) / per_card.get(res.INTEL_MEMORY, float("inf"))
        return min(1, max(asked.get(res.INTEL_MILLICORES, 0) / 1000, in_memory) / _devices(asked)) or None

    cores = max(asked.get(name, 0) for name in (res.HAMI_CORES, res.VOLCANO_CORES, res.CCE_CORES)) / 100
    for name, mib_each in (
        (res.HAMI_MEMORY, 1),
        (res.VOLCANO_MEMORY, 1),
        (res.VOLCANO_OLD_MEMORY, 1),
        (res.CCE_MEMORY, 128),
    ):
        if name in asked:
            # The node's own total is in the request's unit, whatever memory factor is configured.
            advertised = per_card.get(name) if name != res.HAMI_MEMORY else None
            whole = advertised or layout.memory_mib / mib_each
            return min(1, max(cores, asked[name] / whole)) if whole else min(1, cores) or None
    percent = asked.get(res.HAMI_MEMORY_PERCENT) or asked.get(res.VOLCANO_MEMORY_PERCENT)
    if res.CCE_CORES in asked and not percent:
        return min(1, cores)
    return min(1, max(cores, (percent or 100) / 100))  # with no memory request, the pod gets all of it


def _advertised(demand: Demand, layout: Layout) -> list[Share]:
    """Whole cards, time-sliced and MPS replicas, MIG instances and partitions."""
    units = dict(layout.units)
    found = []
    for name, amount in effective_requests(demand.containers, demand.overhead).items():
        unit = units.get(plain(name))
        if unit is None and name.startswith(res.MIG_PREFIX) and (profile := hardware.find_profile(name)):
            unit = Unit(hardware.profile_share(profile, layout.model), mig=True)
        if unit is None and name == res.NVIDIA:
            unit = Unit()  # served by a DRA driver, or by a plugin that is restarting
        if unit:
            reach = amount * unit.device
            found.append(Share(reach / unit.replicas, reach, shared=unit.replicas > 1, mig=unit.mig))
    return found
