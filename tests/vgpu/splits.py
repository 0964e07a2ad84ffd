"""Ways to share a card, and the split that each must give. The tests and the benchmark both run them."""

from dataclasses import dataclass

from gpuhour.model.vgpu import Policy
from tests.vgpu.rig import MS, US, Container, Rig, until


@dataclass(frozen=True)
class Load:
    percent: int
    gets: float
    how: str | None = "kernels"  # None is idle
    ns: int = 2 * MS
    program: str = "bindings"
    processes: int = 1


def _against_20(**small):
    """Ungated, the small one would take half or more."""
    return Policy.BURST, [Load(20, 80, program="linked"), Load(5, 20, **small)]


OF_THE_RULES = {
    "5, 5 and an idle 10": (Policy.BURST, [Load(5, 50), Load(5, 50), Load(10, 0, how=None)]),
    "5, 5 and 10": (Policy.BURST, [Load(5, 25), Load(5, 25), Load(10, 50)]),
    "a lone 20": (Policy.BURST, [Load(20, 100)]),
    "20 and 5": (Policy.BURST, [Load(20, 80), Load(5, 20)]),
    "10 and 90": (Policy.BURST, [Load(10, 10), Load(90, 90)]),
    "5 has 100 ms kernels": (Policy.BURST, [Load(20, 80, ns=500 * US), Load(5, 20, ns=100 * MS)]),
    "20 has 100 ms kernels": (Policy.BURST, [Load(20, 80, ns=100 * MS), Load(5, 20, ns=500 * US)]),
    "policy 1, a lone 20": (Policy.ISOLATED, [Load(20, 20)]),
    "policy 1, 30 and 50": (Policy.ISOLATED, [Load(30, 30), Load(50, 50, ns=10 * MS)]),
    "policy 0, alone": (Policy.MEMORY_ONLY, [Load(0, 100)]),
    "policy 0, two": (Policy.MEMORY_ONLY, [Load(0, 50), Load(0, 50)]),
}
OF_LAUNCHING = {
    "graphs": _against_20(how="graphs", ns=5 * MS),
    "graphs, per-thread stream": _against_20(how="graphs", ns=5 * MS, program="bindings-per-thread"),
    "per-thread stream": _against_20(program="bindings-per-thread"),
    "linked, per-thread stream": _against_20(program="linked-per-thread"),
    "two streams": _against_20(how="streams"),
    "cuLaunchKernelEx": _against_20(how="extended"),
    "cooperative kernels": _against_20(how="cooperative"),
    "fills": _against_20(how="fills"),
    "copies": _against_20(how="copies"),
    "three processes": _against_20(program="linked", processes=3),
    "a wait after each kernel": _against_20(program="linked", how="one_by_one", ns=3 * MS),
    "short and long kernels mixed": _against_20(program="linked", how="mixed", ns=5 * MS),
}


def start(rig: Rig, splits) -> dict[str, list[Container]]:
    """Set them all to work side by side, each on a card of its own."""
    running = {}
    for name, (policy, loads) in splits.items():
        card = rig.machine.add()
        running[name] = [rig.add(card, load.percent, policy, wait=False) for load in loads]
    until(lambda: all(one.served() for each in running.values() for one in each), "every share to be served")
    set_to_work(running, splits)
    return running


def set_to_work(running, splits):
    clients = [
        (container.spawn(load.program), load)
        for name, containers in running.items()
        for container, load in zip(containers, splits[name][1], strict=True)
        for _ in range(load.processes)
    ]
    for client, _ in clients:
        client.send("start")
    for client, _ in clients:
        client.receive()
    for client, load in clients:
        if load.how:
            client("work", load.how, load.ns)
