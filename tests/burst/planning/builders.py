from dataclasses import replace

from gpuhour.burst.planning.compare import compare
from gpuhour.burst.planning.detect import detect
from gpuhour.burst.planning.offers import shelf_of
from gpuhour.burst.planning.view import View
from gpuhour.model.burst.locations import Aws, Azure, Google, Location, LocationSpec, MachineType, Server
from gpuhour.model.burst.machines import Machine, MachineSpec, MachineStatus
from gpuhour.model.burst.meta import PROVIDER_SCHEME, TAINT, Meta
from gpuhour.model.burst.plans import Quote, Transfer
from gpuhour.model.burst.policies import Limits, Policy, PolicySpec, Workloads
from gpuhour.services.observing import state_of
from tests.builders import node, pod, seconds

NOW = seconds(1)
PRODUCT, A100, H100 = "nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB", "NVIDIA-H100-80GB-HBM3"
OPT_IN = {"key": TAINT["key"], "operator": "Exists"}
AWS, GCP, DC = "aws/eu-central-1", "gcp/europe-west4", "onprem/dc1"


def waiting(name="p", gpus=1, *, model=A100, spec=None, **more):
    wishes = {"tolerations": [OPT_IN], **({"nodeSelector": {PRODUCT: model}} if model else {})}
    more.setdefault("owner", ("Deployment", "chat"))
    return pod(name, gpus, **{"node": None} | more, spec=wishes | (spec or {}))


def full_home():
    return [node(), pod("resident", 8)]


def with_spec(item, **spec):
    return item | {"spec": item["spec"] | spec}


def unready(item):
    return item | {"status": item["status"] | {"conditions": [{"type": "Ready", "status": "False"}]}}


def kind(price=3.0, gpus=1, **more):
    usual = {"name": f"a100-{gpus}", "gpu_model": "A100-80GB", "cpus": 12 * gpus, "memory_gib": 100 * gpus}
    return MachineType(**usual | more, gpus=gpus, price_per_hour=price)


def location(id=AWS, *kinds, servers=1, **more):
    provider, region = id.split("/")
    parts = {
        "aws": lambda: {"aws": Aws(subnets=("a", "b"), image="i")},
        "gcp": lambda: {"gcp": Google(project="p", zones=("z",), subnetwork="s", image="i")},
        "azure": lambda: {"azure": Azure(subscription="s", resource_group="g", subnet="n", image="i")},
        "onprem": lambda: {
            "servers": tuple(
                Server(name=f"rack-{n}", address="192.0.2.1", host_key="k", machine_type=kinds[0].name)
                for n in range(servers)
            )
        },
    }
    spec = LocationSpec(provider=provider, region=region, machine_types=kinds, **parts[provider]() | more)
    return Location(metadata=Meta(name=f"{provider}-{region}"), spec=spec)


def policy(*places, name="eu", nodes=4, cap=4.5, spot=False, **workloads):
    spec = PolicySpec(
        kind="Burst",
        locations=places or (AWS,),
        limits=Limits(max_nodes=nodes, max_gpu_hour=cap),
        spot=spot,
        workloads=Workloads(**workloads),
    )
    return Policy(metadata=Meta(name=name, uid=f"uid-{name}", generation=1), spec=spec)


def machine(name="burst-1", phase="Launching", *, place=None, quote=None, owner="eu", pods=(), **status):
    offer = shelf_of(place or location(AWS, kind())).stocks[0].offers[0]
    quote = quote or Quote(
        offer=offer, transfer=Transfer(gb_per_gpu_hour=5, basis="assumed", price_per_gb=0.09)
    )
    spec = MachineSpec(
        policy=owner, policy_uid=f"uid-{owner}", plan="plan", node=name, quote=quote, pods=pods
    )
    return Machine(metadata=Meta(name=name), spec=spec, status=MachineStatus(phase=phase, **status))


def burst_node(name="burst-1", gpus=1, **more):
    return with_spec(node(name, gpus, provider_id=f"{PROVIDER_SCHEME}/{name}", **more), taints=[TAINT])


def view(objects, *places, **more):
    places = places or [location(AWS, kind())]
    return View(state=state_of(objects, NOW), locations={one.id: one for one in places}, **more)


def verdicts(seen, rules=None):
    """By the pod's name: `burst`, or the code for which it was passed over."""
    found = detect(seen, rules or policy())
    return {pod.name: "burst" for pod in found.pods} | {one.pod.name: one.code for one in found.passed_over}


def compared(seen, rules=None):
    rules = rules or policy(*seen.locations)
    return compare(seen, rules, detect(seen, rules).pods)


def bought(seen, plan):
    """With the plan's machines launching."""
    first = len(seen.machines)
    new = [machine(f"new-{first + n}", quote=plan.quote, owner=plan.policy) for n in range(plan.nodes)]
    return replace(seen, machines=[*seen.machines, *new])
