"""How many physical cards a node has, and how much of a card each advertised unit is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpuhour.model import hardware, nvidia, vendors
from gpuhour.model import resources as res
from gpuhour.model.evidence import CLOUD_COUNTS, GKE, Evidence, Unit
from gpuhour.model.facts import Device
from gpuhour.model.hardware import Hardware
from gpuhour.model.names import plain
from gpuhour.model.nvidia import REGISTER_ANNOTATIONS
from gpuhour.model.virtual_cards import Card, as_hardware, listed_cards

__all__ = [
    "HARDWARE_LABELS",
    "LAYOUT_LABELS",
    "MOST_CARDS",
    "REGISTER_ANNOTATIONS",
    "Evidence",
    "Layout",
    "Unit",
    "read_layout",
]

MOST_CARDS = 1024  # no machine has more, so a larger count is a mistake in a label or a resource
_MODELS = (
    GKE + "accelerator",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "alibabacloud.com/gpu-card-model",
)
_VAGUE_MODELS = (
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
)

# Labels that stop being true when a node is partitioned or shared differently.
LAYOUT_LABELS = (
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.replicas",
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/mig",
    GKE + "gpu-",
    GKE + "max-shared-clients-per-gpu",
    "amd.com/compute-memory-partition",
)
HARDWARE_LABELS = (
    *LAYOUT_LABELS,
    *CLOUD_COUNTS,
    *_MODELS,
    GKE + "gpu-partition-size",
    "gpu.intel.com/cards",
)


@dataclass(frozen=True)
class Layout:
    cards: int = 0
    model: str = ""
    memory_mib: float = 0
    units: tuple[tuple[str, Unit], ...] = ()
    per_card: tuple[tuple[str, float], ...] = ()  # of resources that measure a card, such as its memory
    devices: tuple[Device, ...] = ()
    hami: bool = False
    unknown: tuple[str, ...] = ()  # resources that may be accelerators, and are not counted
    counted_by_dcgm: bool = False
    uncounted: bool = False  # its labels name a card, and nothing says how many it has
    vgpu: bool = False  # gpuhour's device plugin shares out its cards
    # By UUID, each such card's memory in units of the resource. Only where they differ, so that
    # the nodes of a pool have equal layouts; otherwise `per_card` says it.
    card_units: tuple[tuple[str, float], ...] = ()


def read_layout(evidence: Evidence, custom: Mapping[str, float]) -> Layout:
    """`custom` gives cards per unit for further resource names; 0 means "not an accelerator"."""
    weights = {plain(name): cards for name, cards in custom.items()}
    advertised = res.extended(evidence.capacity)
    capacity = {name: amount for name, amount in advertised.items() if name not in weights}
    # The list outlives the plugin. It then counts only while no other plugin speaks for the cards.
    listed = listed_cards(evidence.annotations) if res.CCE_MEMORY in capacity or not capacity else ()
    virtual = listed if capacity else ()
    machine = nvidia.registered(evidence.annotations) or _machine(evidence, listed)
    evidence = replace(evidence, capacity=capacity, machine=machine)
    model = _model(evidence)

    counts = [
        nvidia.count_cards(evidence, model),
        *vendors.count_cards(evidence, model),
        vendors.count_custom(advertised, weights),
    ]
    units = {name: unit for count in counts for name, unit in count.units.items()}
    cards = _cards(evidence, max(len(virtual), sum(count.cards for count in counts)))
    known = units.keys() | res.MEASURES if cards else set()
    unit = units.get(res.NVIDIA, Unit()) if res.NVIDIA not in weights else Unit()
    return Layout(
        cards=cards,
        model=model,
        memory_mib=_memory_mib(evidence, model),
        units=tuple(sorted(units.items())),
        per_card=_per_card(capacity, cards, virtual),
        devices=tuple(evidence.devices),
        hami=nvidia.is_hami(evidence, unit),
        unknown=tuple(sorted(capacity.keys() - known)),
        counted_by_dcgm=nvidia.counted_by_dcgm(evidence, unit),
        uncounted=not cards and bool(evidence.labels.get(nvidia.PRODUCT, *_MODELS)),
        vgpu=bool(virtual),
        card_units=_unequal(virtual),
    )


def _machine(evidence: Evidence, listed: tuple[Card, ...]) -> Hardware:
    """The plugin may leave a card out, and keeps some of each one's memory back."""
    known, shared = evidence.machine, as_hardware(listed)
    if shared is None:
        return known
    memory_mib = evidence.measured.memory_mib or shared.memory_mib
    return Hardware(max(known.cards, shared.cards), shared.model or known.model, memory_mib)


def _per_card(
    capacity: Mapping[str, float], cards: int, virtual: tuple[Card, ...]
) -> tuple[tuple[str, float], ...]:
    amounts = {name: capacity[name] / cards for name in res.MEASURES & capacity.keys() if cards}
    if cards and virtual:
        amounts |= {res.CCE_MEMORY: max(card.units for card in virtual), res.CCE_CORES: 100}
    return tuple(sorted(amounts.items()))


def _unequal(cards: tuple[Card, ...]) -> tuple[tuple[str, float], ...]:
    differ = len({card.units for card in cards}) > 1
    return tuple((card.uuid, card.units) for card in cards if differ)


def _cards(evidence: Evidence, advertised: int) -> int:
    # Labels and DRA may describe the very cards that a device plugin advertises, so they never add.
    published = len({device.card for device in evidence.devices})
    labelled = 0 if advertised and evidence.capacity else nvidia.labelled_cards(evidence)
    cards = max(advertised, published, labelled) or evidence.machine_cards
    return cards if cards <= MOST_CARDS else 0


def _model(evidence: Evidence) -> str:
    candidates = (
        evidence.labels.get(nvidia.PRODUCT),
        next((device.model for device in evidence.devices if device.model), ""),
        evidence.labels.get(*_MODELS),
        evidence.machine.model,
        evidence.measured.model,
        evidence.labels.get(*_VAGUE_MODELS),
    )
    return hardware.model_label(next(filter(None, candidates), ""))


def _memory_mib(evidence: Evidence, model: str) -> float:
    labelled = evidence.labels.count("nvidia.com/gpu.memory")
    if labelled and "-MIG-" not in evidence.labels.get(nvidia.PRODUCT):
        return labelled / 2**20 if labelled > 2**24 else labelled  # some releases write bytes
    return (
        evidence.machine.memory_mib
        or next((device.memory_mib for device in evidence.devices if not device.profile), 0)
        or evidence.measured.memory_mib
        or hardware.nominal_memory_mib(model)
    )
