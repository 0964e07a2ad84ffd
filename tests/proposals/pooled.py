"""A fortnight of one cluster, built in memory, for the rules about pools."""

from functools import cache
from itertools import count

from msgspec import structs

from gpuhour.diagnosis.case import Case
from gpuhour.model.cluster import History, Host, Owned, State, is_live
from gpuhour.model.demand import read_demand
from gpuhour.model.facts import Container, Node, Object, Pod
from gpuhour.model.footprints import Footprints
from gpuhour.model.hardware import Hardware
from gpuhour.model.layout import Evidence, read_layout
from gpuhour.model.names import Labels
from gpuhour.model.platform import read_platform
from gpuhour.model.settings import Settings
from gpuhour.model.telemetry import Telemetry
from gpuhour.model.times import Span
from gpuhour.placement.engine import Engine
from gpuhour.proposals.dossier import Dossier, gather_work
from gpuhour.proposals.pools import read_pools
from tests.builders import seconds
from tests.explain.queue_builders import autoscaler_status, group

END = 14 * 24
GIB = 2**30
KARPENTER = {"karpenter.sh/nodepool": "gpu"}
EKS = {"eks.amazonaws.com/nodegroup": "gpu"}
AKS = {"kubernetes.azure.com/agentpool": "gpu"}
GKE = {"cloud.google.com/gke-nodepool": "gpu"}
NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
_CLASSES = {"Deployment": "online-inference", "Notebook": "interactive"}
_numbers = count()


def host(name, gpus=8, labels=None, *, offers=None, cpu=64, memory=512, start=0, end=END, **node):
    """It costs 2 an hour for each card."""
    labels = {
        "pool": "gpu",
        "kubernetes.io/hostname": name,
        "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB",
        "nvidia.com/gpu.count": str(gpus),
        **(labels or {}),
    }
    has = {"cpu": cpu, "memory": memory * GIB, "pods": 110, **(offers or {"nvidia.com/gpu": gpus})}
    span = {"start": seconds(start), "end": seconds(end), "created": seconds(start)}
    fact = Node(name=name, labels=labels, capacity=has, allocatable=has, **span, **node)
    noted = Labels(labels), Labels(fact.annotations)
    devices = {key.replace(".", "_").replace("/", "_").replace("-", "_"): one for key, one in has.items()}
    layout = read_layout(Evidence(*noted, devices, (), Hardware(), Hardware()), {})
    return Host(fact, layout, read_platform(*noted, fact.provider_id, ()), 2.0)


def hosts(number, gpus=8, labels=None, **more):
    return [host(f"n{index}", gpus, labels, **more) for index in range(number)]


@cache
def _demand(resource, amount):
    return read_demand("", None, None, [Container("app", {resource: amount})])


def pod(
    node,
    start=0,
    end=None,
    gpus=1,
    *,
    of="Job",
    name="",
    cpu=0,
    asked=None,
    resource="nvidia.com/gpu",
    **more,
):
    """With no node, it waits from `start`. `asked` is when it was created, if that was earlier."""
    uid = f"p{next(_numbers)}"
    return Pod(
        uid=uid,
        name=name or uid,
        created=seconds(start if asked is None else asked),
        bound=seconds(start) if node else None,
        finished=None if end is None else seconds(end),
        last_seen=seconds(END if end is None else end),
        node=node,
        workload_kind=of,
        workload_name=name or uid,
        requests={**({resource: gpus} if gpus else {}), **({"cpu": cpu} if cpu else {})},
        demand=_demand(resource, gpus) if gpus else None,
        **{"namespace": "ml", **more},
    )


def spread(number, nodes, start=100, end=110, **more):
    return [pod(f"n{index % nodes}", start, end, **more) for index in range(number)]


def node_pool(requirements=(), taints=None, **spec):
    template = {"nodeClassRef": NODE_CLASS, "requirements": list(requirements)} | (
        {"taints": taints} if taints else {}
    )
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "gpu"},
        "spec": {"template": {"spec": template}, **spec},
    }


def bounds(least, most, *names):
    return autoscaler_status(*(group(name, least, least, most) for name in names or ["gpu"]), hour=END)


def dossier(nodes, pods=(), *objects, observed=((0, END),), terms=None, uses=None, **settings):
    """Pods of a namespace that starts with `dev` are not production, and their team is their namespace."""
    end = seconds(END)
    owned = {
        one.uid: Owned(
            f"{one.namespace}/{one.workload_kind}/{one.workload_name}",
            one.namespace,
            environment="non-production" if one.namespace.startswith("dev") else "production",
            work_class=_CLASSES.get(one.workload_kind, "single-gpu-batch"),
        )
        for one in pods
        if one.demand
    }
    kept = [
        Object(
            kind=one["kind"],
            group=one["apiVersion"].rpartition("/")[0],
            namespace=one["metadata"].get("namespace", ""),
            name=one["metadata"]["name"],
            seen=end,
            body=one,
        )
        for one in objects
    ]
    now = [
        Host(structs.replace(one.node, start=end), one.layout, one.platform)
        for one in nodes
        if one.node.end == end
    ]
    shared = {"cluster": "c", "owned": owned, "objects": kept}
    state = State(
        at=end, hosts=sorted(now, key=lambda one: one.name), pods=list(filter(is_live, pods)), **shared
    )
    spans = [Span(seconds(first), seconds(last)) for first, last in observed]
    history = History(
        window=Span(spans[0].start, end), observed=spans, hosts=nodes, pods=list(pods), **shared
    )
    case = Case(state, Engine(state), history, Telemetry(), Settings(**settings))
    return Dossier(
        case=case,
        currency="USD",
        pools=read_pools(case, terms or {}),
        work=gather_work(state, history),
        footprints=Footprints(pods=uses or {}),
    )
