"""What kube-state-metrics, dcgm-exporter and OpenCost would have exported for a simulated cluster.

Most nodes run the pods of `fleet`. Each of the rest has one card, and shows one of the CASES.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bench import fleet
from bench.tsdb import Series, write_block
from gpuhour.model.names import plain
from gpuhour.model.times import day_span

GPU = "nvidia.com/gpu"
USD_PER_CARD_HOUR = 1
PODS_PER_GPU = 100  # in a month, as in the other benchmarks
_H100 = "NVIDIA-H100-80GB-HBM3"
_DAEMONS = ("kube-proxy", "cni", "device-plugin", "dcgm-exporter")
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


class Case(NamedTuple):
    title: str
    capacity: dict[str, int]
    labels: dict[str, object]  # after nvidia.com/
    pods: int = 1  # each asks for one unit of the first resource
    activity: float | None = 0.6
    profile: str = ""


_SLICED = {"gpu.replicas": 4, "gpu.sharing-strategy": "time-slicing"}
_SEVENTHS = {"mig.strategy": "single", "gpu.count": 7, "gpu.product": f"{_H100}-MIG-1g.10gb"}
_MIXED = {"nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-1g.10gb": 4}
CASES = {
    "whole": Case("One pod holds the card", {GPU: 1}, {}),
    "free": Case("Nobody asks for it", {GPU: 1}, {}, pods=0, activity=0),
    "dormant": Case("One pod holds it and does nothing", {GPU: 1}, {}, activity=0),
    "silent": Case("One pod holds it, and DCGM is missing", {GPU: 1}, {}, activity=None),
    "sliced": Case("Four pods time-slice it", {GPU: 4}, _SLICED | {"gpu.product": f"{_H100}-SHARED"}, pods=4),
    "renamed": Case("The same, as `nvidia.com/gpu.shared`", {f"{GPU}.shared": 4}, _SLICED, pods=4),
    "mig-single": Case("MIG, single: seven pods hold a `1g` each", {GPU: 7}, _SEVENTHS, 7, profile="1g.10gb"),
    "mig-mixed": Case(
        "MIG, mixed: one pod holds a `3g`", _MIXED, {"mig.strategy": "mixed"}, profile="3g.40gb"
    ),
}


def nodes(gpus):
    """The capacity and labels of each."""
    shapes = {name: (case.capacity, case.labels) for name, case in CASES.items()}
    for number in range((gpus - len(CASES)) // fleet.CARDS):
        sliced = _SLICED | {"gpu.product": f"{_H100}-SHARED"} if fleet.is_sliced(number) else {}
        units = fleet.CARDS * sliced.get("gpu.replicas", 1)
        shapes[f"node-{number}"] = {GPU: units}, {"gpu.count": fleet.CARDS} | sliced
    usual = {"gpu.product": _H100, "gpu.count": 1, "gpu.replicas": 1}
    return {
        name: (capacity, {f"nvidia.com/{key}": str(value) for key, value in (usual | labels).items()})
        for name, (capacity, labels) in shapes.items()
    }


def _series(job, name, life, values, **labels):
    target = {"__name__": name, "job": job, "instance": f"{job}:8080"}
    return Series(target | labels, *life, values if isinstance(values, tuple) else (values,))


def _resources(asked):
    for name, amount in asked.items():
        yield (
            amount,
            {"resource": plain(name), "unit": {"cpu": "core", "memory": "byte"}.get(name, "integer")},
        )


def _node(name, capacity, labels, life):
    def state(family, value, **more):
        return _series("kube-state-metrics", f"kube_node_{family}", life, value, node=name, **more)

    yield state("info", 1)
    yield state("created", life[0])
    yield state("labels", 1, **{f"label_{plain(key)}": value for key, value in labels.items()})
    for amount, resource in _resources({"cpu": 192, "memory": 2**41, "pods": 110} | capacity):
        yield from (state(f"status_{side}", amount, **resource) for side in ("capacity", "allocatable"))
    yield _series("opencost", "node_gpu_count", life, int(labels["nvidia.com/gpu.count"]), node=name)
    yield _series("opencost", "node_gpu_hourly_cost", life, USD_PER_CARD_HOUR, node=name)
    for daemon in _DAEMONS:
        yield from _pod("kube-system", f"{daemon}-{name}", ("DaemonSet", daemon), name, {}, life)


def _pod(namespace, name, owner, node, gpus, life):
    who = {"namespace": namespace, "pod": name, "uid": f"uid-{name}"}
    placed = {"container": "main", "node": node}

    def state(family, value, **more):
        return _series("kube-state-metrics", f"kube_pod_{family}", life, value, **who, **more)

    yield state("info", 1, node=node)
    yield state("created", life[0])
    yield state("status_scheduled_time", life[0])
    yield state("owner", 1, owner_kind=owner[0], owner_name=owner[1], owner_is_controller="true")
    yield state("labels", 1, label_team=namespace)
    yield state("container_status_running", 1, container="main")
    yield from (state("status_phase", int(phase == "Running"), phase=phase) for phase in _PHASES)
    for family, asked in (("requests", {"cpu": 1, "memory": 2**30} | gpus), ("limits", gpus)):
        for amount, resource in _resources(asked):
            yield state(f"container_resource_{family}", amount, **placed, **resource)
    if GPU in gpus:
        yield _series("opencost", "container_gpu_allocation", life, gpus[GPU], **who, **placed)


@cache
def _readings(level, noise):
    activity = np.clip(level + np.random.default_rng(7).normal(0, noise * bool(level), 120), 0, 1)
    used = round(level * 70_000)
    readings = {
        "PROF_GR_ENGINE_ACTIVE": activity.round(6),
        "DEV_GPU_UTIL": np.minimum(100, activity * 130).round(),
        "DEV_POWER_USAGE": (70 + activity * 600).round(3),
        "DEV_FB_USED": [used],
        "DEV_FB_FREE": [81_000 - used],
        "DEV_DEC_UTIL": [0],
    }
    return {f"DCGM_FI_{name}": tuple(map(float, values)) for name, values in readings.items()}


def _device(node, card, life, readings, holder=None, **more):
    labels = {"Hostname": node, "gpu": str(card), "UUID": f"GPU-{node}-{card}", "device": f"nvidia{card}"}
    labels |= {"modelName": _H100.replace("-", " "), **more}
    labels |= {"namespace": holder[0], "pod": holder[1], "container": "main"} if holder else {}
    return (_series("dcgm-exporter", name, life, values, **labels) for name, values in readings.items())


def _case(node, case, life):
    holders = [("cases", f"{node}-{number}") for number in range(case.pods)]
    for holder in holders:
        yield from _pod(*holder, ("Job", node), node, {next(iter(case.capacity)): 1}, life)
    if case.activity is None:
        return
    for number, holder in enumerate(holders or [None]):
        instance = {"GPU_I_ID": str(number), "GPU_I_PROFILE": case.profile} if case.profile else {}
        yield from _device(node, 0, life, _readings(case.activity, 0), holder, **instance)
    for number in range(case.capacity.get("nvidia.com/mig-1g.10gb", 0)):
        yield from _device(node, 0, life, _readings(0, 0), GPU_I_ID=str(number + 1), GPU_I_PROFILE="1g.10gb")


def _fleet(schedule, count, span):
    """A card has one series for each holder, and one more for the times between them."""
    found, held = [], {(number, card): [] for number in range(count) for card in range(fleet.CARDS)}
    for index in np.flatnonzero((schedule[:, 3] < span.end) & (schedule[:, 4] > span.start - 60)).tolist():
        number, first, units, *life = schedule[index].tolist()
        job, node = f"job-{index // 3}", f"node-{number}"
        holder = f"team-{index // 3 * 7 % fleet.TEAMS}", f"{job}-{index}"
        found += _pod(*holder, ("Job", job), node, {GPU: units}, life)
        for card in () if fleet.is_sliced(number) else range(first, first + units):
            found += _device(node, card, life, _readings(0.1 + index % 8 / 10, 0.05), holder)
            held[number, card] += life
    for (number, card), edges in held.items():
        edges = [span.start, *edges, span.end]
        readings = _readings(0.4 * fleet.is_sliced(number), 0.05)
        for gap in zip(edges[::2], edges[1::2], strict=True):
            found += _device(f"node-{number}", card, gap, readings)
    return found


def write(folder, gpus, span):
    """A block for each UTC day of the span, which is of whole minutes and at most 30 days."""
    lasting = [one for name, shape in nodes(gpus).items() for one in _node(name, *shape, span)]
    lasting += [one for name, case in CASES.items() for one in _case(name, case, span)]
    count, schedule = (gpus - len(CASES)) // fleet.CARDS, np.zeros((0, 5), int)
    if count:
        schedule = fleet.schedule(count, gpus * PODS_PER_GPU, np.random.default_rng(2026))
        schedule[:, 3:] += span.start - fleet.MONTH.start
    for day in span.days():
        part = span.within(day_span(day))
        write_block(folder, part, [*lasting, *_fleet(schedule, count, part)])
