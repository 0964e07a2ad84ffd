"""Four days of a small cluster, read in memory, for the placement rules."""

from dataclasses import replace

from gpuhour.diagnosis.case import Case
from gpuhour.model.classes import Signs, classify
from gpuhour.model.cluster import History, Owned, State, workload_of
from gpuhour.model.footprints import Footprints
from gpuhour.model.names import Labels
from gpuhour.model.platform import read_platform
from gpuhour.model.settings import Settings
from gpuhour.model.telemetry import Telemetry
from gpuhour.model.times import Span
from gpuhour.placement.engine import Engine
from gpuhour.proposals.dossier import Dossier, gather_work
from gpuhour.proposals.pools import read_pools
from gpuhour.proposals.rules import placement
from gpuhour.sources.objects.snapshot import Snapshot
from tests.builders import at, node, pod, seconds
from tests.placement.states import host_of
from tests.proposals.support import drafted

END = 96
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
TOLERANT = {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
KARPENTER = {"karpenter.sh/nodepool": "train"}


def host(name, gpus=8, pool="train", *, labels=None, taints=(), **options):
    own = {"gpuhour.io/pool": pool, "kubernetes.io/hostname": name, **(labels or {})}
    made = node(name, gpus, labels=own, **options)
    made["spec"]["taints"] = list(taints)
    return made


def service(name, gpus=1, *, replica=0, created=None, labels=None, **options):
    """A Deployment's pod."""
    own = {"app": name, "pod-template-hash": "abc", **(labels or {})}
    made = pod(f"{name}-abc-{replica}", gpus, labels=own, owner=("ReplicaSet", f"{name}-abc"), **options)
    return made if created is None else since(created, made)


def since(hour, made):
    made["metadata"]["creationTimestamp"] = at(hour)
    return made


def owner_of(made, kind="Deployment"):
    """The object behind a pod from `service`, or a DaemonSet's, to dry-run against."""
    name = made["metadata"]["ownerReferences"][0]["name"].removesuffix("-abc")
    spec = {key: value for key, value in made["spec"].items() if key != "nodeName"}
    spec["containers"] = [{**one, "image": "none"} for one in spec["containers"]]
    meta = {"labels": {"app": name}, "annotations": made["metadata"]["annotations"]}
    body = {"selector": {"matchLabels": {"app": name}}, "template": {"metadata": meta, "spec": spec}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": made["metadata"]["namespace"]},
        "spec": body | ({"replicas": 0} if kind == "Deployment" else {}),
    }


def node_pool(**disruption):
    template = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "gpu"}}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "train"},
        "spec": {
            "template": {"spec": {**template, "requirements": []}},
            "disruption": {"consolidateAfter": "10m", **disruption},
        },
    }


def dossier(*objects, end=END, **settings):
    """Every GPU costs 2 an hour."""
    window, snapshot = Span(seconds(0), seconds(end)), Snapshot()
    for item in objects:
        snapshot.add(item, "test")
    batch = snapshot.batch(window, complete=True)
    hosts = [
        replace(
            host_of(one),
            platform=read_platform(Labels(one.labels), Labels(one.annotations), one.provider_id, ()),
            cost_per_gpu_hour=2.0,
        )
        for one in sorted(batch.nodes, key=lambda one: one.name)
    ]
    owned = {
        one.uid: Owned(workload_of(one), work_class=classify(Signs(one.workload_kind, False))[0])
        for one in batch.pods
        if one.demand
    }
    shared = {"cluster": "lab", "pods": batch.pods, "owned": owned, "objects": batch.objects}
    state = State(hosts=hosts, at=window.end, **shared)
    gpu_hosts = [one for one in hosts if one.layout.cards]
    history = History(hosts=gpu_hosts, window=window, observed=[window], **shared)
    case = Case(state, Engine(state), history, Telemetry(), Settings(**settings))
    return Dossier(
        case=case,
        currency="USD",
        pools=read_pools(case, {}),
        work=gather_work(state, history),
        footprints=Footprints(),
    )


def advice(*objects, **options):
    return drafted(placement.propose, dossier(*objects, **options))


def only(kind, *objects, **options):
    drafts, reasons = advice(*objects, **options)
    assert [one.kind for one in drafts] == [kind], reasons
    return drafts[0]


def refusal(*objects, **options):
    drafts, reasons = advice(*objects, **options)
    assert (drafts, len(reasons)) == ([], 1), reasons
    return next(iter(reasons.values()))
